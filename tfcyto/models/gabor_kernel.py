"""The Gabor function, for Keras and NumPy alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np


def gabor_kernel(size: Sequence[int], omega: Any, theta: Any, log_sigma: Any, psi: Any, ops: Any = np) -> Any:
    """Rows × columns × inputs × outputs. `ops` is NumPy or `keras.ops`."""
    rows, columns = (np.arange(side, dtype="float32") - side // 2 for side in size)
    x, y = ops.array(columns.reshape(1, -1, 1, 1)), ops.array(rows.reshape(-1, 1, 1, 1))
    along = x * ops.cos(theta) + y * ops.sin(theta)
    variance = ops.square(ops.exp(log_sigma))
    # Rotation keeps lengths, so x′² + y′² is x² + y².
    envelope = ops.exp(-(x * x + y * y) / (2 * variance)) / (2 * math.pi * variance)
    return envelope * ops.cos(ops.add(ops.multiply(omega, along), psi))
