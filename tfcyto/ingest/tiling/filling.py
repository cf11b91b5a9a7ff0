"""Black filling, which converters put where a slide was not scanned. It is neither tissue nor glass."""

import math

import cv2
import numpy as np

BLACK = 12  # in all three colours; the darkest nucleus lets more light through
DARK = 96
LEAST_SIDE = 32.0  # µm: filling is wider than any nucleus, or reaches the edge of the scan
JPEG_BLOCK = 16  # pixels over which compression spreads an edge
BLEND = 2  # pixels over which a pyramid's averaging does


def has_black(rgba: np.ndarray) -> bool:
    return bool(cv2.countNonZero(cv2.inRange(rgba, (0, 0, 0, 1), (BLACK, BLACK, BLACK, 255))))


def context_needed(mpp: float) -> int:
    """How many pixels around a region tell whether black at its edge is filling."""
    return _least_pixels(mpp) + 2 * JPEG_BLOCK


def filling_core(rgba: np.ndarray, mpp: float) -> np.ndarray:
    """1 where a pixel is surely filling: it lies in a large square of black or unscanned pixels."""
    opaque = rgba[..., 3] > 0
    black = (cv2.inRange(rgba[..., :3], (0, 0, 0), (BLACK,) * 3) > 0) | ~opaque
    square = np.ones((_least_pixels(mpp),) * 2, np.uint8)
    return cv2.morphologyEx(black.astype(np.uint8), cv2.MORPH_OPEN, square) & opaque


def filling_and_fringe(rgba: np.ndarray, mpp: float) -> tuple[np.ndarray, np.ndarray]:
    """Where the filling is, and a wider mask that takes in the ripples which JPEG leaves beside it."""
    dark = cv2.inRange(rgba, (0, 0, 0, 1), (DARK, DARK, DARK, 255)) > 0
    filling = _grown(filling_core(rgba, mpp), JPEG_BLOCK) & dark
    return _grown(filling, BLEND) > 0, _grown(filling, JPEG_BLOCK // 2) > 0


def cleared(rgba: np.ndarray, where: np.ndarray) -> np.ndarray:
    """As if those pixels had not been scanned."""
    return np.where(where[..., None], np.uint8(0), rgba)


def _least_pixels(mpp: float) -> int:
    return max(math.ceil(LEAST_SIDE / mpp), 5) | 1


def _grown(mask: np.ndarray, pixels: int) -> np.ndarray:
    return cv2.dilate(mask, np.ones((2 * pixels + 1,) * 2, np.uint8))
