import io

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from tfcyto.audit.run import audit_data
from tfcyto.config.schema import Preprocessing
from tfcyto.data import images
from tfcyto.data.cache import ImageCache
from tfcyto.data.images import to_8_bit
from tfcyto.data.value_range import contrast_caution, find_value_range, shared_value_range
from tfcyto.errors import UserError


def scene(seed, channels=()):
    """Values from 0 to 1."""
    coarse = np.random.default_rng(seed).random((12, 12, *channels))
    return cv2.resize(coarse, (48, 48), interpolation=cv2.INTER_CUBIC).clip(0, 1)


def write(folder, pictures, suffix=".png"):
    folder.mkdir(exist_ok=True)
    files = [folder / f"{number:02}{suffix}" for number in range(len(pictures))]
    for file, picture in zip(files, pictures, strict=True):
        imagecodecs.imwrite(file, picture.round().astype(np.uint16, order="C"))
    return files


def loaded(files, value_range):
    form = Preprocessing(image_size=48, value_range=value_range)
    with ImageCache() as cache:
        facts, pixels = cache.load(files, [form])
        return facts, pixels[form][np.arange(len(files))]


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("channels", [(), (3,)])
def test_a_12_bit_camera_gives_the_8_bit_picture(tmp_path, suffix, channels):
    scenes = np.stack([scene(seed, channels) * (1 if seed % 2 else 0.3) for seed in range(6)])
    files = write(tmp_path, scenes * 4095, suffix)
    assert find_value_range(files) == (0, 4095)
    _, pixels = loaded(files, (0, 4095))
    assert np.abs(pixels - 255 * scenes.reshape(6, 48, 48, -1)).max() < 0.6


def test_padding_hot_pixels_and_a_stray_file_take_no_contrast(tmp_path):
    slices = [32000 + 1200 * scene(seed) for seed in range(30)]
    for number, each in enumerate(slices):
        each[:, :8], each[20, 20] = 0, 50000 + number
    files = write(tmp_path, [*slices, scene(99) * 65535])
    low, high = find_value_range(files)
    assert 31900 < low <= 32000 and 33200 <= high < 33300
    with pytest.raises(UserError, match=r"30\.png: its values, .* lie far outside"):
        loaded(files, (low, high))


def test_images_that_round_to_one_grey_stay_apart_and_their_copies_are_found(tmp_path):
    pictures = [1000 + 60 * scene(seed) for seed in range(10)]
    write(tmp_path, [*pictures, pictures[2], np.rot90(pictures[5])])
    findings = audit_data([tmp_path]).findings
    assert sorted(findings.duplicates) == [["02.png", "10.png"], ["05.png", "11.png"]]
    assert findings.blank == []


def test_8_bit_pictures_and_full_ranges_need_no_range(tmp_path):
    assert find_value_range(write(tmp_path / "full", [scene(0) * 60000])) is None
    assert find_value_range(write(tmp_path / "widened", [(scene(0) * 20).round() * 257])) is None
    assert find_value_range([tmp_path / "missing.png"]) is None


def test_data_sets_on_different_scales_are_refused(tmp_path):
    spans = {"a": (0, 3000), "b": (200, 2000), "c": (32000, 3000)}
    sets = {name: write(tmp_path / name, [low + span * scene(0)]) for name, (low, span) in spans.items()}
    assert shared_value_range({name: sets[name] for name in "ab"}) == (0, 4095)
    with pytest.raises(UserError, match="One model cannot read both"):
        shared_value_range(sets)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_without_a_range_16_bit_colour_is_what_pillow_gives(orientation):
    """Stored studies and models were made with Pillow's pixels and their hashes."""
    values, file = (scene(0, (3,))[:40] * 65535).astype(np.uint16), io.BytesIO()
    tifffile.imwrite(file, values, photometric="rgb", extratags=[(274, "H", 1, orientation)])
    ours, pillows = (
        images.decode(file.getvalue()).pixels,
        np.asarray(ImageOps.exif_transpose(Image.open(file))),
    )
    assert ours.dtype == np.uint16 and np.array_equal(to_8_bit(ours), pillows)
    assert images.pixel_hash(ours) == images.pixel_hash(ours, (0, 4095)) == images.pixel_hash(pillows)


def test_a_model_with_a_far_wider_range_is_pointed_out(tmp_path):
    files = write(tmp_path, [scene(0) * 4000])
    assert contrast_caution(files, [Preprocessing(image_size=16, value_range=(0, 4095))]) == ""
    assert "from 0 to 4,000" in contrast_caution(files, [Preprocessing(image_size=16)])
