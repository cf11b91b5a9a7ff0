import io
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from tfcyto.config.schema import Preprocessing
from tfcyto.data import cache, images
from tfcyto.data.cache import ImageCache, cache_entries, prune_cache
from tfcyto.data.feature_cache import FeatureCache
from tfcyto.errors import UserError

RGB = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
FORM = Preprocessing(image_size=16)


def decoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return images.decode(file.getvalue()).pixels


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("TFCYTO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "SHARD_BYTES", 4 * RGB.nbytes)
    for number in range(10):
        Image.fromarray(RGB + np.uint8(number)).save(tmp_path / f"{number}.png")
    return sorted(tmp_path.glob("*.png"))


def load(files):
    with ImageCache() as opened:
        return opened.load(files, [FORM])[1][FORM][np.arange(len(files))]


def test_every_colour_mode_gives_the_picture():
    grey = RGB[..., 0]
    for format in ("PNG", "BMP", "TIFF"):
        assert (decoded(Image.fromarray(RGB), format) == RGB).all()
    for same in (
        Image.fromarray(grey),
        Image.fromarray(grey).convert("P"),
        Image.fromarray(grey.astype(np.uint16) * 257),
    ):
        assert (decoded(same) == grey[..., None]).all()
    assert (decoded(Image.new("RGBA", (4, 4), (0, 0, 0, 0))) == 255).all()


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert (decoded(Image.fromarray(RGB), exif=exif) == np.rot90(RGB, -1)).all()
    assert (decoded(Image.fromarray(RGB), "TIFF", exif=exif) == np.rot90(RGB, -1)).all()


def tiff_of(*pages):
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as tiff:
        for pixels, options in pages:
            tiff.write(pixels, metadata=None, **options)
    return file.getvalue()


def test_a_tiffs_thumbnail_is_passed_over_and_no_other_page_is():
    picture = cv2.resize(RGB[:8, :8], (128, 128))
    main, small = (picture, {}), cv2.resize(picture, (32, 32), interpolation=cv2.INTER_AREA)
    marked = (small, {"subfiletype": 1})
    for pages in (
        [main, marked],
        [marked, main],
        [main, (cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), {}), marked],
    ):
        assert (images.decode(tiff_of(*pages)).pixels == picture).all()
    for pages in ([main, main], [main, (small[::-1], {})], [(picture, {"tile": (64, 64)}), marked]):
        with pytest.raises(UserError, match="several pages"):
            images.decode(tiff_of(*pages))


def test_clahe_is_opencvs():
    grey = cv2.resize(RGB[..., 0], (64, 64)) // 2
    ours = images.preprocess(np.dstack([grey] * 3), Preprocessing(image_size=64, equalize="clahe"))
    assert (ours == cv2.createCLAHE(2.0, (8, 8)).apply(grey)[..., None]).all()


def test_all_bad_images_are_listed_at_once(files, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 1000)
    files[0].write_bytes(files[0].read_bytes()[:200])
    files[1].write_text("text")
    files[2].unlink()
    Image.new("RGB", (40, 40)).save(files[3])
    Image.new("L", (4, 4)).save(files[4], "TIFF", save_all=True, append_images=[Image.new("L", (4, 4))])
    with pytest.raises(UserError) as raised:
        load([*files, tmp_path / "slide.svs"])
    lines = str(raised.value).splitlines()
    assert lines[0] == "6 of 11 images cannot be used:"
    causes = ["damaged", "not a PNG", "no such file", "tfcyto tile", "several pages", "whole slide"]
    assert all(cause in line for cause, line in zip(causes, lines[1:], strict=False))


def test_images_are_decoded_once_and_found_by_content(files, monkeypatch):
    expected = np.stack([RGB + np.uint8(number) for number in range(10)])
    assert (load(files) == expected).all()
    Image.fromarray(RGB[::-1]).save(files[3])
    expected[3], decodes, decode = RGB[::-1], [], images.decode
    monkeypatch.setattr(images, "decode", lambda content: decodes.append(1) or decode(content))
    files[0] = files[0].rename(files[0].with_name("moved.png"))
    assert (load(files[::-1]) == expected[::-1]).all()
    assert len(decodes) == 1


def test_two_studies_fill_one_cache_at_once(files):
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(load, [files, files[::-1]])
    assert (one == other[::-1]).all()
    assert list(cache_entries()["images"]) == [10]


def test_a_shard_cut_short_is_made_again(files):
    expected = load(files)
    next(cache.cache_root().rglob("*.u8")).write_bytes(b"\0" * 10)
    assert (load(files) == expected).all()


def test_pruning_spares_what_is_recent_or_in_use(files, tfcyto):
    with ImageCache() as opened:
        opened.load(files, [FORM])
        assert prune_cache(0) == 0
        assert "in use" in tfcyto("cache").stdout
    assert prune_cache(idle_days=1) == prune_cache() == 0
    assert prune_cache(0) == 10 * RGB.nbytes
    assert cache_entries().empty


def test_a_file_of_features_is_not_taken_for_a_damaged_image(tmp_path):
    with pytest.raises(UserError, match=r"a\.h5: this is a file of features"):
        load([tmp_path / "a.h5"])


def test_entries_say_what_they_hold(files):
    with ImageCache() as opened, FeatureCache("key", 1024) as features:
        other = Preprocessing(image_size=20, equalize="clahe", value_range=(0, 4095))
        pixels = opened.load(files, [Preprocessing(image_size=16), other])[1]
        features.load(pixels[other], lambda rows: [np.zeros((len(rows), 1024))])
    assert list(cache_entries()["contents"]) == [
        "Images at 16 px",
        "Images at 20 px, CLAHE, 16-bit values 0 to 4095",
        "Features from a frozen network, 1,024 for each image",
    ]


def test_disk_space_is_checked_before_filling(files, monkeypatch):
    monkeypatch.setattr(cache, "free_bytes", lambda _: 100)
    with pytest.raises(UserError, match="TFCYTO_CACHE"):
        load(files)
    assert cache_entries().empty
