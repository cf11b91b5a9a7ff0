"""Laying one thumbnail on another, for many pairs at once: OpenCV's alignment takes one pair, and is slower.

A warp is a 2 × 3 matrix from places in one picture to places in the other, in thumbnail pixels from the centre.
"""

import functools

import cv2
import numpy as np

from tfcyto.audit.likeness import CENTRE, SIZE

HALF = SIZE // 2
RIM = 4  # in half-size pixels. What lies inside it is clear of a turned picture's corners.
STEPS = 5

_SIDE = HALF - 2 * RIM
_Y, _X = (2 * np.indices((_SIDE, _SIDE), np.float32) - (_SIDE - 1)).reshape(2, -1)
_GRID = np.stack([_X, _Y, np.ones_like(_X)])


@functools.cache
def blur_matrix(side: int, sigma: float) -> np.ndarray:
    """It blurs a picture's columns. On a batch, multiplying by it is faster than filtering each picture."""
    return cv2.GaussianBlur(np.eye(side, dtype=np.float32), (1, 0), 0, sigmaY=sigma)


def filtered(pictures: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """A batch of square pictures, with one matrix applied to their columns and another to their rows."""
    side = pictures.shape[-1]
    return down @ (pictures.reshape(-1, side) @ across.T).reshape(len(pictures), side, -1)


def halved(pictures: np.ndarray) -> np.ndarray:
    """A batch of grey thumbnails at half their size."""
    blur = blur_matrix(SIZE, 0.9)
    halve = (blur[::2] + blur[1::2]) / 2
    return filtered(pictures, halve, halve)


def sampled(halves: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each halved picture's values at its own row of places."""
    x, y = (np.clip((each + (CENTRE - 0.5)) / 2, 0, HALF - 1) for each in (x, y))
    y += HALF * np.arange(len(halves), dtype=np.float32)[:, None]
    return cv2.remap(halves.reshape(-1, HALF), x, y, cv2.INTER_LINEAR)


def inverted(warps: np.ndarray) -> np.ndarray:
    back = np.linalg.inv(warps[:, :, :2])
    return np.concatenate([back, -back @ warps[:, :, 2:]], axis=2)


def refine(first: np.ndarray, second: np.ndarray, warps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Better warps between halved pictures, by Gauss-Newton steps; and the share of detail that still differs."""
    design = _design(first.astype(np.float32))
    normal = (design @ design.swapaxes(1, 2)).astype(np.float64)
    # The small ridge is for a picture that is flat in the middle.
    solver = np.linalg.inv(normal + 1e-3 * np.eye(design.shape[1])).astype(np.float32)
    second = second.astype(np.float32)
    for _ in range(STEPS):
        laid = sampled(second, *(warps @ _GRID).swapaxes(0, 1))
        fit = solver @ (design @ laid[..., None])
        contrast = np.maximum(fit[:, 6:7], 0.1)
        step = np.clip(fit[:, :6].reshape(-1, 2, 3) / contrast, -SIZE, SIZE)
        warps = warps - warps[:, :, :2] @ step
    left_over = laid - (fit.swapaxes(1, 2) @ design)[:, 0]
    return warps, (_roughness(left_over) + 1e-6) / (_roughness(laid) + 1e-6)


def _design(pictures: np.ndarray) -> np.ndarray:
    """What a picture gains by each of six small motions, by contrast, by brightness, and by blur each way."""
    own, left, right, above, below = (
        pictures[:, RIM + down : HALF - RIM + down, RIM + across : HALF - RIM + across].reshape(
            len(pictures), -1
        )
        for down, across in ((0, 0), (0, -1), (0, 1), (-1, 0), (1, 0))
    )
    slopes = np.stack([right - left, below - above], axis=1) / 4
    tones = [own - own.mean(axis=1, keepdims=True), np.ones_like(own)]
    blurs = [left + right - 2 * own, above + below - 2 * own]
    motions = (slopes[:, :, None] * _GRID).reshape(len(pictures), 6, -1)
    return np.concatenate([motions, np.stack(tones + blurs, axis=1)], axis=1)


def _roughness(grids: np.ndarray) -> np.ndarray:
    grids = grids.reshape(-1, _SIDE, _SIDE)
    return np.sum([np.square(np.diff(grids, axis=axis)).sum(axis=(1, 2)) for axis in (1, 2)], axis=0)
