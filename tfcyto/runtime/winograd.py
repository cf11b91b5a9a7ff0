"""3 × 3 convolution by Winograd's minimal filtering (Lavin and Gray 2016), for TensorFlow on a CPU.

A tile of 4 × 4 outputs takes 36 multiplications for each pair of channels in place of 144, and so do its
gradients.
"""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

# Where the polynomials are evaluated, besides infinity. With these, float32's relative error is about 1e-6.
POINTS = (0, 1, -1, 0.5, -2)


def convolve(x: Any, kernel: Any) -> Any:
    """As a convolution with stride 1 and `same` padding, on square maps."""
    batch, side, _, channels = x.shape
    filters = kernel.shape[-1]
    tile = min((4, 3, 2), key=lambda each: -(-side // each) * (each + 2))
    tiles, span = -(-side // tile), tile + 2
    from_input, from_kernel, to_output = _transforms(tile)

    spare = tiles * tile - side
    padded = tf.pad(x, [(0, 0), (1, 1 + spare), (1, 1 + spare), (0, 0)])
    patches = _rows(padded, _patch_rows(batch, tiles, tile))
    inputs = tf.reshape(tf.matmul(from_input, tf.reshape(patches, (span**2, -1))), (span**2, -1, channels))
    kernels = tf.reshape(tf.matmul(from_kernel, tf.reshape(kernel, (9, -1))), (span**2, channels, filters))
    outputs = tf.matmul(to_output, tf.reshape(inputs @ kernels, (span**2, -1)))
    by_pixel = tf.transpose(tf.reshape(outputs, (tile, tile, batch * tiles, tiles, filters)), (2, 0, 3, 1, 4))
    y = tf.reshape(by_pixel, (batch, tiles * tile, tiles * tile, filters))
    return y[:, :side, :side] if spare else y


def _rows(maps: Any, rows: Any) -> Any:
    return tf.gather(tf.reshape(maps, (-1, maps.shape[-1])), rows)


def _patch_rows(batch: int, tiles: int, tile: int) -> Any:
    """Each patch's pixels in the padded maps, ordered by place in the patch, then image, then tile."""
    side, starts, within = tiles * tile + 2, np.arange(tiles) * tile, np.arange(tile + 2)
    places = (within[:, None] * side + within).reshape(-1, 1, 1)
    corners = np.arange(batch)[:, None] * side**2 + (starts[:, None] * side + starts).ravel()
    return tf.reshape(tf.constant(places, tf.int32) + tf.constant(corners, tf.int32), [-1])


@functools.cache
def _transforms(tile: int) -> tuple[np.ndarray, ...]:
    """Toom–Cook's matrices for a patch, a kernel and a tile, each flattened."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[: tile + 1], terms, increasing=True), np.eye(terms)[-1]])

    one_axis = np.linalg.inv(evaluation(tile + 2)).T, evaluation(3), evaluation(tile).T
    return tuple(np.kron(each, each).astype(np.float32) for each in one_axis)
