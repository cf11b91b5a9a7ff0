"""Carrying out planned augmentation. Transforms are bilinear, with the image mirrored at its edges.

On a GPU this is part of the training step. On a CPU OpenCV does the same about ten times faster.
"""

from typing import Any

import cv2
import numpy as np
from keras import ops

from tfcyto.config.schema import Augment
from tfcyto.training.epochs import draw_transforms
from tfcyto.training.stain import LEVELS, TERMS, draw_stains, restain_on_host


def augment_on_host(images: np.ndarray, augment: Augment, rng: np.random.Generator) -> np.ndarray:
    """Draw each image's changes and carry them out, where no epoch's plan has them."""
    if not augment.active:
        return images
    warped = warp_on_host(images, draw_transforms(len(images), augment, rng))
    return restain_on_host(warped, draw_stains(len(images), augment.stain, rng)) if augment.stain else warped


def warp_on_host(images: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    size = images.shape[1]
    centre = np.full(2, (size - 1) / 2)
    warped = np.empty_like(images)
    for image, transform, out in zip(images, transforms, warped, strict=True):
        turn, shift = transform[:, :2], transform[:, 2]
        matrix = np.column_stack([turn, centre + size * shift - turn @ centre])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        cv2.warpAffine(image, matrix, (size, size), out, flags, cv2.BORDER_REFLECT)
    return warped


def warp_on_device(images: Any, transforms: Any) -> Any:
    """Written with gathers, since XLA cannot compile TensorFlow's own image transform."""
    batch, size = images.shape[:2]
    centre = (size - 1) / 2
    offsets = ops.arange(size, dtype="float32") - centre

    def source(axis: int) -> tuple[Any, Any]:
        """The whole and fractional parts of each output pixel's coordinate in the input."""
        along_x, along_y, shift = (transforms[:, axis, term, None, None] for term in range(3))
        exact = along_x * offsets[None, None, :] + along_y * offsets[None, :, None] + centre + size * shift
        whole = ops.floor(exact)
        return ops.cast(whole, "int32"), (exact - whole)[..., None]

    def mirrored(index: Any) -> Any:
        index = ops.mod(index, 2 * size)
        return ops.minimum(index, 2 * size - 1 - index)

    pixels = ops.reshape(images, (-1, 3))
    first_row = ops.arange(batch, dtype="int32")[:, None, None] * size
    (x, right), (y, down) = source(0), source(1)

    def row(y: Any) -> Any:
        start = (first_row + mirrored(y)) * size
        near, far = (ops.cast(ops.take(pixels, start + mirrored(at), axis=0), "float32") for at in (x, x + 1))
        return near + (far - near) * right

    upper = row(y)
    return upper + (row(y + 1) - upper) * down


def restain_on_device(images: Any, stains: Any) -> Any:
    """Written without a matrix product, which a GPU would carry out at a lower precision."""
    density = -ops.log((ops.cast(images, "float32") + 1) / LEVELS)
    *mixing, offset, of_mean = (stains[:, None, None, :, term] for term in range(TERMS))
    offset = offset + of_mean * ops.mean(density, axis=(1, 2, 3), keepdims=True)
    changed = offset + sum(density[..., channel, None] * share for channel, share in enumerate(mixing))
    return ops.clip(LEVELS * ops.exp(-changed) - 1, 0, LEVELS - 1)
