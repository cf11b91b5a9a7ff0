"""Pixels to an image file: at the right size, quickly and with no metadata."""

import cv2
import imagecodecs
import numpy as np

JPEG_QUALITY = 95


def encode_png(pixels: np.ndarray) -> bytes:
    # Run lengths over the difference from the row above: several times as fast as the usual search for
    # repeats, which finds few in a photograph.
    png = imagecodecs.PNG
    return bytes(imagecodecs.png_encode(pixels, level=1, strategy=png.STRATEGY.RLE, filter=png.FILTER.UP))


def encode_jpeg(pixels: np.ndarray, quality: int = JPEG_QUALITY) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(pixels, level=quality, subsampling="444"))


def resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    method = cv2.INTER_AREA if width <= pixels.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(pixels, (width, height), interpolation=method)
