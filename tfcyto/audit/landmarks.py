"""Small round patches of a thumbnail, described so that a cropped, turned or flipped copy has the same ones.

A patch lies on the picture's centre or on a spot near it, such as a nucleus or a vessel. Patches are taken at
three sizes, because a crop is enlarged, and each is turned so that its brighter side points the same way.
"""

from typing import NamedTuple

import cv2
import numpy as np

from tfcyto.audit.alignment import HALF, blur_matrix, filtered, sampled

# The number of spots at each size. A crop of 15% on every side is enlarged 1.43 times.
SPOTS_AT_ZOOM = {1.0: 5, 1.18: 5, 1.39: 4}
# A crop of two opposite sides is enlarged one way only, so the centre is also taken wide and tall.
CENTRE_STRETCHES = {1.18: [1.0, 1.16, 1 / 1.16]}
# Lengths are in thumbnail pixels, at a zoom of 1.
SPOT_RADIUS, CENTRE_RADIUS = 9.0, 15.0
SPOT_BLUR, FINE_BLUR, COARSE_BLUR = 1.6, 1.0, 3.3
# Every crop keeps the middle, so a spot there is preferred. None lies in the margin.
MIDDLE, MARGIN = 11.0, 10
RINGS, ANGLES = 5, 16

_RADII = np.arange(1, RINGS + 1, dtype=np.float32) / RINGS
_ANGLES = np.arange(ANGLES, dtype=np.float32) * (2 * np.pi / ANGLES)
_OFFSETS = np.outer(_RADII, np.exp(1j * _ANGLES)).ravel()
_ORDERS = np.arange(RINGS + 1, dtype=np.float32)
_FOURIER = np.exp(1j * np.outer(_ANGLES, _ORDERS))
# A wider ring holds more waves and counts for more. Every spot has much the same rings' means.
_KEPT = np.arange(1, RINGS + 1)[:, None] >= _ORDERS
_WEIGHTS = np.sqrt(_RADII)[:, None] * np.where(_ORDERS, 1, 0.5).astype(np.float32)
DESCRIPTOR_LENGTH = int(2 * _KEPT.sum() - RINGS)


class Landmarks(NamedTuple):
    """Arrays of pictures × landmarks. A point is the complex number x + iy, from the picture's centre."""

    descriptor: np.ndarray  # with one more axis: DESCRIPTOR_LENGTH int8 numbers, whose norm is 127
    place: np.ndarray
    arm: np.ndarray  # from the patch's centre to its rim, on the brighter side
    mirrored: np.ndarray  # whether the patch was flipped to give its descriptor
    stretch: np.ndarray  # see `stretched`


def find_landmarks(pictures: np.ndarray) -> Landmarks:
    """For a small batch of halved thumbnails."""
    return joined([_at_zoom(pictures, zoom) for zoom in SPOTS_AT_ZOOM], axis=1)


def stretched(points: np.ndarray, stretch: np.ndarray) -> np.ndarray:
    """Wider by this factor, and lower by it."""
    return points.real * stretch + 1j * (points.imag / stretch)


def joined(parts: list[Landmarks], axis: int) -> Landmarks:
    return Landmarks(*(np.concatenate(each, axis=axis) for each in zip(*parts, strict=True)))


def _at_zoom(pictures: np.ndarray, zoom: float) -> Landmarks:
    spots = _spots(pictures, zoom)
    centres = CENTRE_STRETCHES.get(zoom, [1.0])
    place = np.pad(spots, ((0, 0), (len(centres), 0)))
    radius = zoom * np.array([CENTRE_RADIUS] * len(centres) + [SPOT_RADIUS] * spots.shape[1], np.float32)
    stretch = np.array(centres + [1.0] * spots.shape[1], np.float32)
    fine, coarse = (blur_matrix(HALF, blur * zoom / 2) for blur in (FINE_BLUR, COARSE_BLUR))
    band = filtered(pictures, fine, fine) - filtered(pictures, coarse, coarse)
    points = (place[..., None] + stretched(radius[:, None] * _OFFSETS, stretch[:, None])).reshape(
        len(pictures), -1
    )
    rings = sampled(band, points.real, points.imag).reshape(-1, ANGLES)
    waves = (rings @ _FOURIER.view(np.float32)).view(np.complex64).reshape(*place.shape, RINGS, -1) * _WEIGHTS
    pointing = np.angle(waves[..., 1].sum(axis=-1))
    waves *= np.exp(-1j * pointing[..., None] * _ORDERS)[:, :, None]
    mirrored = waves[..., 2].imag.sum(axis=-1) < 0
    odd = waves.imag[:, :, _KEPT & (_ORDERS > 0)]
    descriptor = np.concatenate([waves.real[:, :, _KEPT], np.where(mirrored[..., None], -odd, odd)], axis=-1)
    descriptor *= 127 / np.maximum(np.linalg.norm(descriptor, axis=-1, keepdims=True), 1e-3)
    return Landmarks(
        descriptor.round().astype(np.int8, order="C"),
        place,
        radius * np.exp(1j * pointing),
        mirrored,
        np.broadcast_to(stretch, place.shape),
    )


def _spots(pictures: np.ndarray, zoom: float) -> np.ndarray:
    """The strongest peaks of the Hessian's determinant, which an edge does not raise."""
    at = np.arange(MARGIN // 2, HALF - MARGIN // 2)
    from_centre = (2 * at - (HALF - 1)).astype(np.float32)
    blur = blur_matrix(HALF, SPOT_BLUR * zoom / 2)
    plain, slope, bend = (
        blur[at],
        (blur[at + 1] - blur[at - 1]) / 2,
        blur[at + 1] + blur[at - 1] - 2 * blur[at],
    )
    strength = filtered(pictures, bend, plain) * filtered(pictures, plain, bend)
    strength -= filtered(pictures, slope, slope) ** 2
    side = len(at)
    highest = cv2.dilate(strength.reshape(-1, side), np.ones((3, 3), np.uint8)).reshape(strength.shape)
    weight = np.exp(-((from_centre[1:-1] / MIDDLE) ** 2))
    score = (strength * (strength == highest))[:, 1:-1, 1:-1] * np.outer(weight, weight)
    number = SPOTS_AT_ZOOM[zoom]
    best = np.argpartition(-score.reshape(len(pictures), -1), number, axis=1)[:, :number]
    row, column = (each + 1 for each in np.divmod(best, side - 2))
    picture = np.arange(len(pictures))[:, None]

    def between_pixels(down: int, across: int) -> np.ndarray:
        before, peak, after = (strength[picture, row + n * down, column + n * across] for n in (-1, 0, 1))
        return np.clip((after - before) / np.maximum(2 * peak - before - after, 1e-9), -1, 1)

    x, y = from_centre[column] + between_pixels(0, 1), from_centre[row] + between_pixels(1, 0)
    return x + 1j * y
