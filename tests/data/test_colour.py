import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from tfcyto.data.colour import reinhard

RNG = np.random.default_rng(0)
CELLS = RNG.normal((170, 130, 180), 18, (48, 48, 3)) + RNG.normal(0, 15, (48, 48, 1))


def as_image(values):
    return np.clip(values, 0, 255).astype(np.uint8)


def lightness(pixels):
    to_lab = ImageCms.buildTransform(*map(ImageCms.createProfile, ("sRGB", "LAB")), "RGB", "LAB")
    return np.asarray(ImageCms.applyTransform(Image.fromarray(pixels), to_lab))[..., 0]


def test_two_stainings_of_one_picture_come_out_alike():
    one, other = as_image(CELLS), as_image(CELLS * (0.6, 0.8, 0.7) + 10)
    assert cv2.absdiff(one, other).mean() > 30
    assert cv2.absdiff(reinhard(one), reinhard(other)).mean() < 6
    assert (lightness(reinhard(other)).mean(), lightness(reinhard(other)).std()) == pytest.approx(
        (166, 38), abs=2
    )


@pytest.mark.parametrize("level", [0, 240, 255])
def test_empty_glass_is_left_as_it_is(level):
    glass = as_image(RNG.normal(level, 1, (32, 32, 3)))
    assert np.array_equal(reinhard(glass), glass)


def test_faint_noise_is_not_stretched_into_structure():
    faint = as_image(RNG.normal(230, 5, (32, 32, 3)))
    assert lightness(reinhard(faint)).std() < 3.2 * lightness(faint).std()


def test_a_grey_image_stays_grey():
    grey = as_image(CELLS[..., [0, 0, 0]] / 2)
    assert np.ptp(reinhard(grey), axis=2).max() <= 1
    assert lightness(reinhard(grey)).mean() == pytest.approx(166, abs=2)
