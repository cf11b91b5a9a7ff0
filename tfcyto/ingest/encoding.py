"""Pixels to an image file: at the right size, quickly and with no metadata."""

from pathlib import Path

import cv2
import imagecodecs
import numpy as np
from PIL import Image

from tfcyto.files import atomic

JPEG_QUALITY, PICTURE_QUALITY = 95, 88


def encode_png(pixels: np.ndarray) -> bytes:
    # Run lengths over the difference from the row above: several times as fast as the usual search for
    # repeats, which finds few in a photograph.
    png = imagecodecs.PNG
    return bytes(imagecodecs.png_encode(pixels, level=1, strategy=png.STRATEGY.RLE, filter=png.FILTER.UP))


def encode_jpeg(pixels: np.ndarray, quality: int = JPEG_QUALITY) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(pixels, level=quality, subsampling="444"))


def save_picture(picture: Image.Image, path: Path) -> None:
    """A picture for people to look at, as PNG or JPEG by the path's suffix."""
    pixels = np.asarray(picture)
    with atomic(path) as partial:
        partial.write_bytes(
            encode_png(pixels) if path.suffix == ".png" else encode_jpeg(pixels, PICTURE_QUALITY)
        )


def resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    method = cv2.INTER_AREA if width <= pixels.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(pixels, (width, height), interpolation=method)
