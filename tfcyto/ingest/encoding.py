"""Pixels to an image file: at the right size, quickly and with no metadata."""

import struct

import cv2
import imagecodecs
import numpy as np

JPEG_QUALITY = 95
_PNG_START = b"\x89PNG\r\n\x1a\n"
_PNG_FILTER_UP = 2  # each byte is stored as its difference from the one above
_PNG_COLOUR_TYPES: dict[tuple[int, ...], int] = {(): 0, (3,): 2}


def encode_png(pixels: np.ndarray) -> bytes:
    """Grey or RGB, of 8 or 16 bits.

    The file is put together here because libdeflate compresses in half the time that libpng takes at its fastest.
    """
    height, width = pixels.shape[:2]
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).view(np.uint8).reshape(height, -1)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = _PNG_FILTER_UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    colours = _PNG_COLOUR_TYPES[pixels.shape[2:]]
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 8 * pixels.itemsize, colours, 0, 0, 0),
        b"IDAT" + imagecodecs.deflate_encode(filtered, level=1),
        b"IEND",
    ]
    return _PNG_START + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", imagecodecs.deflate_crc32(chunk))
        for chunk in chunks
    )


def encode_jpeg(pixels: np.ndarray, quality: int = JPEG_QUALITY) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(pixels, level=quality, subsampling="444"))


def resized(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    method = cv2.INTER_AREA if width <= pixels.shape[1] else cv2.INTER_CUBIC
    return cv2.resize(pixels, (width, height), interpolation=method)
