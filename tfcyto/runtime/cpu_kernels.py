"""Faster ways for TensorFlow to compute some of Keras's layers on a CPU. Only their rounding differs.

They run in a copy of the model's graph that shares its variables, so the model itself stays plain Keras.
"""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from numpy.lib.stride_tricks import sliding_window_view

from tfcyto.runtime import winograd

# With fewer channels, rearranging a map for a matrix product costs more than it saves; on larger batches, too
# much memory.
WIDE_CHANNELS, MOST_VALUES = 64, 2**25


def with_cpu_kernels(model: keras.Model) -> keras.Model:
    def swap(layer: keras.Layer) -> keras.Layer:
        is_known = type(layer) in (layers.BatchNormalization, layers.Conv2D, layers.DepthwiseConv2D)
        is_plain = is_known and layer.compute_dtype == "float32" and not layer.activity_regularizer
        return _FastLayer(layer) if is_plain else layer

    return keras.models.clone_model(model, clone_function=swap, recursive=True)


class _FastLayer(keras.Layer):
    def __init__(self, layer: keras.Layer) -> None:
        super().__init__(name=layer.name, dtype="float32")
        self.layer, self.built = layer, True

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.layer.compute_output_shape(input_shape)

    def call(self, x: Any, training: bool | None = None) -> Any:
        layer = self.layer
        if isinstance(layer, layers.BatchNormalization):
            fuses = len(x.shape) == 4 and layer.axis in (-1, 3) and layer.center and layer.scale
            return _batch_norm(layer, x, training) if fuses and not layer.renorm else layer.call(x, training)
        return convolve(layer, x) if (convolve := _convolution_for(layer, x.shape)) else layer.call(x)


def _convolution_for(layer: keras.Layer, shape: tuple[int, ...]) -> Callable[..., Any] | None:
    _, height, width, channels = shape
    if layer.data_format != "channels_last" or layer.dilation_rate != (1, 1):
        return None
    is_strided = layer.strides != (1, 1)
    if isinstance(layer, layers.DepthwiseConv2D):
        is_slow = max(layer.kernel_size) > min(3, height, width)
        return _depthwise if is_slow and (layer.padding == "valid" or not is_strided) else None
    if layer.groups > 1:
        return None
    if layer.kernel_size == (1, 1) and not is_strided:
        return _pointwise
    if (
        channels * layer.filters < WIDE_CHANNELS**2
        or channels < WIDE_CHANNELS
        or math.prod(shape) > MOST_VALUES
    ):
        return None
    if is_strided:
        return _strided if layer.padding == "valid" or layer.kernel_size == (1, 1) else None
    suits = (layer.kernel_size, layer.padding) == ((3, 3), "same") and height == width > 1
    return _winograd if suits else None


def _batch_norm(layer: keras.Layer, x: Any, training: bool | None) -> Any:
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
    y = tf.matmul(tf.reshape(x, (-1, x.shape[-1])), tf.reshape(_kernel(layer), (-1, layer.filters)))
    return _finish(layer, tf.reshape(y, (*x.shape[:3], layer.filters)))


def _strided(layer: keras.Layer, x: Any) -> Any:
    """With each window's pixels laid side by side, a convolution is a 1 × 1 one."""
    batch, height, width, channels = x.shape
    windows = sliding_window_view(np.arange(height * width).reshape(height, width), layer.kernel_size)
    windows = windows[:: layer.strides[0], :: layer.strides[1]]
    pixels = tf.range(batch)[:, None] * (height * width) + tf.constant(windows.ravel(), tf.int32)
    patches = tf.gather(tf.reshape(x, (-1, channels)), tf.reshape(pixels, [-1]))
    return _pointwise(layer, tf.reshape(patches, (batch, *windows.shape[:2], -1)))


def _winograd(layer: keras.Layer, x: Any) -> Any:
    return _finish(layer, winograd.convolve(x, _kernel(layer)))


def _depthwise(layer: keras.Layer, x: Any) -> Any:
    """Avoids two slow paths of oneDNN: a map smaller than its kernel, and the gradient of a kernel over 3 × 3."""
    sides = [
        ((size - 1) // 2, size // 2) if layer.padding == "same" else (0, 0) for size in layer.kernel_size
    ]
    mode, padding, strides = layer.padding.upper(), [(0, 0), *sides, (0, 0)], [1, *layer.strides, 1]
    if min(x.shape[1:3]) < max(layer.kernel_size):
        x, mode, padding = tf.pad(x, padding), "VALID", [(0, 0)] * 4

    @tf.custom_gradient
    def convolve(x: Any, kernel: Any) -> tuple[Any, Callable[[Any], tuple[Any, Any]]]:
        def gradients(upstream: Any) -> tuple[Any, Any]:
            return (
                tf.nn.depthwise_conv2d_backprop_input(x.shape, kernel, upstream, strides, mode),
                # oneDNN takes no list of paddings, so TensorFlow's own code runs, two or three times as fast.
                tf.nn.depthwise_conv2d_backprop_filter(x, kernel.shape, upstream, strides, padding),
            )

        return tf.nn.depthwise_conv2d(x, kernel, strides, mode), gradients

    return _finish(layer, convolve(x, _kernel(layer)))


def _finish(layer: keras.Layer, y: Any) -> Any:
    return layer.activation(tf.nn.bias_add(y, layer.bias.value) if layer.use_bias else y)


def _kernel(layer: keras.Layer) -> Any:
    return keras.ops.convert_to_tensor(layer.kernel)
