"""A first convolution whose filters are Gabor functions with learnable parameters (Alekseev and Bobe)."""

import math
from typing import Any, ClassVar

import keras
import numpy as np
from keras import KerasTensor, ops

FREQUENCIES = math.pi / 2 * math.sqrt(2) ** -np.arange(5)
ORIENTATIONS = np.arange(8) * math.pi / 8


def _frequencies(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return random.choice(FREQUENCIES, shape)


def _orientations(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return random.spawn(2)[0].choice(ORIENTATIONS, shape)


def _log_widths(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """σ = π/ω. A layer's variables each get the same generator afresh, so these are the layer's ω."""
    return np.log(math.pi / _frequencies(random, shape))


def _phases(random: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    return random.spawn(2)[1].uniform(0, math.pi, shape)


@keras.saving.register_keras_serializable("tfcyto")
class GaborConv2D(keras.Layer):
    """Each pair of input and output channels has its own ω, θ, σ and ψ. σ is learned as its logarithm."""

    STARTS: ClassVar = {
        "omega": _frequencies,
        "theta": _orientations,
        "log_sigma": _log_widths,
        "psi": _phases,
    }

    def __init__(
        self, filters: int, kernel_size: int, strides: int, padding: str, use_bias: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size, self.strides = filters, kernel_size, strides
        self.padding, self.use_bias = padding, use_bias

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (input_shape[-1], self.filters)
        self.omega, self.theta, self.log_sigma, self.psi = (
            self.add_weight(shape, "zeros", name=name, autocast=False) for name in self.STARTS
        )
        if self.use_bias:
            self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def make_kernel(self) -> KerasTensor:
        """Rows × columns × inputs × outputs. Built on every call, so that gradients reach the parameters."""
        grid = np.arange(self.kernel_size, dtype="float32") - self.kernel_size // 2
        x = ops.convert_to_tensor(grid.reshape(1, -1, 1, 1))
        y = ops.convert_to_tensor(grid.reshape(-1, 1, 1, 1))
        along = x * ops.cos(self.theta) + y * ops.sin(self.theta)
        variance = ops.square(ops.exp(self.log_sigma))
        # Rotation keeps lengths, so x′² + y′² is x² + y².
        envelope = ops.exp(-(x * x + y * y) / (2 * variance)) / (2 * math.pi * variance)
        return envelope * ops.cos(ops.add(ops.multiply(self.omega, along), self.psi))

    def call(self, images: KerasTensor) -> KerasTensor:
        kernel = ops.cast(self.make_kernel(), self.compute_dtype)
        filtered = ops.conv(images, kernel, self.strides, self.padding, "channels_last")
        return ops.add(filtered, self.bias) if self.use_bias else filtered

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        lost = 0 if self.padding == "same" else self.kernel_size - 1
        sides = [math.ceil((side - lost) / self.strides) for side in input_shape[1:3]]
        return (input_shape[0], *sides, self.filters)

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "kernel_size", "strides", "padding", "use_bias")
        return super().get_config() | {name: getattr(self, name) for name in names}
