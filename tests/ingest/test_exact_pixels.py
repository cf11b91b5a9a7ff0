import numpy as np
import openslide
import pytest
import tifffile

from tests.ingest.builders import smear, unscan, write_tiff
from tfcyto.ingest.tiling.readers.formats import BadSlideError
from tfcyto.ingest.tiling.readers.slide import open_slide
from tfcyto.synthetic.slides import write_slide

NOISY = smear(704, 520) - np.random.default_rng(0).integers(0, 40, (520, 704, 3), np.uint8)


def assert_as_openslide(path):
    rng, theirs = np.random.default_rng(0), openslide.OpenSlide(path)
    with open_slide(path) as ours:
        for level, downsample in enumerate(theirs.level_downsamples):
            for _ in range(6):
                corner = (
                    rng.integers(-50, theirs.level_dimensions[level]) if downsample.is_integer() else [0, 0]
                )
                (x, y), size = (round(each * downsample) for each in corner), rng.integers(1, 400, 2).tolist()
                assert np.array_equal(ours.read(level, x, y, *size), theirs.read_region((x, y), level, size))


@pytest.mark.parametrize(
    "options",
    [
        {"subsampling": (2, 2)},
        {"subsampling": (2, 1), "tile": (240, 128)},
        {"subsampling": (1, 1)},
        {"compressionargs": {"outcolorspace": "RGB"}, "photometric": "rgb"},
    ],
)
def test_jpeg_tiles_give_openslides_pixels(tmp_path, options):
    tifffile.imwrite(tmp_path / "s.tif", NOISY, **{"tile": (256, 256), "compression": "jpeg"} | options)
    assert_as_openslide(tmp_path / "s.tif")


def test_levels_and_missing_tiles_give_openslides_pixels(tmp_path):
    write_slide(tmp_path / "s.svs", 0, 3, 1, (1280, 768))
    assert_as_openslide(tmp_path / "s.svs")
    assert_as_openslide(path := write_tiff(tmp_path / "s.tif", NOISY, smaller=[(352, 260), (175, 129)]))
    unscan(path, 1)
    assert_as_openslide(path)


def test_a_real_slide_gives_openslides_pixels(shared):
    assert_as_openslide(shared / "data/formats/slides/cmu_small_region.svs")


def test_damage_in_the_middle_of_a_jpeg_is_refused(tmp_path):
    path = write_tiff(tmp_path / "s.tif", NOISY)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[1] + 3000)
        file.write(b"\xff\xd9")  # the mark that ends a JPEG
    with pytest.raises(BadSlideError, match="is damaged"), open_slide(path) as slide:
        slide.read(0, 0, 0, 400, 50)
