"""A first convolution whose filters are Gabor functions with learnable parameters (Alekseev and Bobe)."""

import math
from collections.abc import Callable, Sequence
from random import getrandbits
from typing import Any, ClassVar

import keras
import numpy as np
from keras import KerasTensor, ops

from tfcyto.errors import UserError
from tfcyto.models.gabor_kernel import gabor_kernel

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
    """A convolution whose filters are Gabor functions with learnable parameters (Alekseev and Bobe 2019).

    Use it in place of a network's first `Conv2D`. Each pair of an input and an output channel has its own
    frequency ω, orientation θ, width σ and phase ψ. They start as a random draw from the usual Gabor bank.
    `make_kernel()` gives the present filters.

    Args:
        filters: The number of output channels.
        kernel_size: The height and width of a filter, such as 7.
        strides: The step between two positions of a filter.
        padding: `"valid"` or `"same"`, as in `Conv2D`.
        use_bias: Whether a learned number is added to each output channel.
        activation: A function to apply to the output, such as `"relu"`.
        seed: Fixes the starting values. Without it, `keras.utils.set_random_seed` does.

    Example:
        >>> import numpy as np
        >>> from tfcyto.keras import GaborConv2D
        >>> layer = GaborConv2D(16, 7, padding="same", activation="relu")
        >>> tuple(layer(np.ones((2, 32, 32, 3))).shape)
        (2, 32, 32, 16)
    """

    STARTS: ClassVar = {
        "omega": _frequencies,
        "theta": _orientations,
        "log_sigma": _log_widths,
        "psi": _phases,
    }

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        use_bias: bool = True,
        activation: str | Callable[[Any], Any] | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if padding.lower() not in ("valid", "same"):
            raise UserError(f"GaborConv2D's padding must be 'valid' or 'same', but it is '{padding}'.")
        self.filters, self.padding, self.use_bias, self.seed = filters, padding.lower(), use_bias, seed
        self.kernel_size, self.strides = _pair("kernel_size", kernel_size), _pair("strides", strides)
        self.activation = keras.activations.get(activation)
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: tuple[int, ...]) -> None:
        shape = (input_shape[-1], self.filters)
        seed = getrandbits(32) if self.seed is None else self.seed

        def parameter(name: str) -> keras.Variable:
            start = self.STARTS[name](np.random.default_rng(seed), shape)
            return self.add_weight(
                shape, lambda _, dtype: ops.convert_to_tensor(start, dtype), name=name, autocast=False
            )

        self.omega, self.theta, self.log_sigma, self.psi = map(parameter, self.STARTS)
        if self.use_bias:
            self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def make_kernel(self) -> KerasTensor:
        """Rows × columns × inputs × outputs. Built on every call, so that gradients reach the parameters."""
        return gabor_kernel(self.kernel_size, self.omega, self.theta, self.log_sigma, self.psi, ops)

    def call(self, images: KerasTensor) -> KerasTensor:
        kernel = ops.cast(self.make_kernel(), self.compute_dtype)
        filtered = ops.conv(images, kernel, self.strides, self.padding, "channels_last")
        return self.activation(ops.add(filtered, self.bias) if self.use_bias else filtered)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        kernel = KerasTensor((*self.kernel_size, input_shape[-1], self.filters))
        return ops.conv(KerasTensor(input_shape), kernel, self.strides, self.padding, "channels_last").shape

    def get_config(self) -> dict[str, Any]:
        names = ("filters", "kernel_size", "strides", "padding", "use_bias", "seed")
        activation = keras.activations.serialize(self.activation)
        return (
            super().get_config() | {name: getattr(self, name) for name in names} | {"activation": activation}
        )


def _pair(name: str, value: int | Sequence[int]) -> tuple[int, ...]:
    sides = np.ravel(value)
    if len(sides) not in (1, 2) or sides.dtype.kind not in "iu" or sides.min() < 1:
        raise UserError(f"GaborConv2D's {name} must be one or two whole numbers above 0, but it is {value}.")
    return tuple(np.broadcast_to(sides, 2).tolist())
