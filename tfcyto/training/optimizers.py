"""Keras's update rules, as pure functions of one weight vector.

Keras's own optimizers cannot be called without side effects on TensorFlow. The tests hold these to them.
"""

from typing import Any, NamedTuple

import numpy as np
from keras import ops

ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-7
FIRST_LOSS_SCALE, LOSS_SCALE_GROWS_AFTER = 2.0**15, 2000


class LossScale(NamedTuple):
    """In float16, small gradients vanish unless the loss is scaled up first."""

    factor: Any
    good_steps: Any


def first_slots(optimizer: str, size: int) -> list[np.ndarray]:
    """SGD's velocity; or Adam's two moments and its count of steps."""
    shapes: list[tuple[int, ...]] = [(size,)] if optimizer == "sgd" else [(size,), (size,), ()]
    return [np.zeros(shape, np.float32) for shape in shapes]


def sgd(weights: Any, slots: list[Any], gradient: Any, rate: Any, momentum: float) -> tuple[Any, list[Any]]:
    velocity = slots[0] * momentum - gradient * rate
    return weights + velocity, [velocity]


def adam(weights: Any, slots: list[Any], gradient: Any, rate: Any) -> tuple[Any, list[Any]]:
    (mean, variance, steps), (first, second) = slots, ADAM_BETAS
    steps = steps + 1
    mean = mean * first + gradient * (1 - first)
    variance = variance * second + ops.square(gradient) * (1 - second)
    rate = rate * ops.sqrt(1 - ops.power(second, steps)) / (1 - ops.power(first, steps))
    return weights - mean * rate / (ops.sqrt(variance) + ADAM_EPSILON), [mean, variance, steps]


def first_loss_scale() -> LossScale:
    return LossScale(np.float32(FIRST_LOSS_SCALE), np.float32(0))


def next_loss_scale(scale: LossScale, finite: Any) -> LossScale:
    """Halve it after an overflow, and double it after a long run without one."""
    good_steps = ops.where(finite, scale.good_steps + 1, 0.0)
    grows = good_steps >= LOSS_SCALE_GROWS_AFTER
    factor = scale.factor * ops.where(finite, ops.where(grows, 2.0, 1.0), 0.5)
    return LossScale(factor, ops.where(grows, 0.0, good_steps))
