"""Faster ways for TensorFlow to compute some of Keras's layers on a CPU. Only their rounding differs.

They stand in for the layers' own only while a step is traced, so models stay plain Keras.
"""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import keras
import tensorflow as tf

from tfcyto.runtime import winograd

# With fewer channels Winograd's transforms cost more than they save; on larger batches, too much memory.
WINOGRAD_CHANNELS, WINOGRAD_VALUES = 64, 2**25


@contextmanager
def standing_in(model: keras.Model) -> Iterator[None]:
    with ExitStack() as stack:
        for layer in model.layers:
            if layer.compute_dtype == "float32" and (kernel := _kernel_for(layer)):
                stack.enter_context(mock.patch.dict(vars(layer), call=functools.partial(kernel, layer)))
        yield


def _kernel_for(layer: keras.Layer) -> Callable[..., Any] | None:
    kind, layers = type(layer), keras.layers
    if kind is layers.BatchNormalization and len(layer.input.shape) == 4 and layer.axis in (-1, 3):
        return _batch_norm if layer.center and layer.scale else None
    if kind is layers.Conv2D and layer.kernel_size == layer.strides == (1, 1) and layer.groups == 1:
        return _pointwise
    if kind is layers.Conv2D and (layer.kernel_size, layer.padding, layer.groups) == ((3, 3), "same", 1):
        _, height, width, channels = layer.input.shape
        plain = layer.strides == layer.dilation_rate == (1, 1) and height == width > 1
        return _winograd if plain and min(channels, layer.filters) >= WINOGRAD_CHANNELS else None
    if (
        kind is layers.DepthwiseConv2D
        and layer.strides == layer.dilation_rate == (1, 1)
        and layer.padding == "same"
    ):
        return _small_depthwise if min(layer.input.shape[1:3]) < max(layer.kernel_size) else None
    return None


def _batch_norm(layer: keras.Layer, x: Any, training: bool | None = None, mask: None = None) -> Any:
    """One fused operation in place of some twenty, which also shortens tracing."""
    learns = bool(training and layer.trainable)
    stored = () if learns else (layer.moving_mean.value, layer.moving_variance.value)
    y, mean, variance = tf.compat.v1.nn.fused_batch_norm(
        x, layer.gamma.value, layer.beta.value, *stored, epsilon=layer.epsilon, is_training=learns
    )
    if learns:
        # The fused operation gives the unbiased variance, and Keras keeps the biased one.
        values, rate = math.prod(x.shape[:3]), 1 - layer.momentum
        layer.moving_mean.assign(layer.moving_mean.value * layer.momentum + mean * rate)
        layer.moving_variance.assign(
            layer.moving_variance.value * layer.momentum + variance * (rate * (values - 1) / values)
        )
    return y


def _pointwise(layer: keras.Layer, x: Any) -> Any:
    """oneDNN's matrix product has a faster gradient than its 1 × 1 convolution."""
    y = tf.matmul(tf.reshape(x, (-1, x.shape[-1])), tf.reshape(layer.kernel.value, layer.kernel.shape[2:]))
    return _finish(layer, tf.reshape(y, (*x.shape[:3], layer.filters)))


def _winograd(layer: keras.Layer, x: Any) -> Any:
    if math.prod(x.shape) > WINOGRAD_VALUES:
        return keras.layers.Conv2D.call(layer, x)
    return _finish(layer, winograd.convolve(x, layer.kernel.value))


def _small_depthwise(layer: keras.Layer, x: Any) -> Any:
    """On a map smaller than its kernel, oneDNN falls back to code several times slower unless we pad."""
    padding = [(0, 0), *(((size - 1) // 2, size // 2) for size in layer.kernel_size), (0, 0)]
    return _finish(
        layer, tf.nn.depthwise_conv2d(tf.pad(x, padding), layer.kernel.value, [1, 1, 1, 1], "VALID")
    )


def _finish(layer: keras.Layer, y: Any) -> Any:
    return layer.activation(tf.nn.bias_add(y, layer.bias.value) if layer.use_bias else y)
