"""The parts that transformers and ConvNeXt share. Saved models hold these layers' names and arguments."""

import math
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops
from PIL import Image

from tfcyto.models.layers import BARE, PATCH_LAYER, Builder, Maps, Start, Tensor, Tokens, constant, normal

SMALL_RANDOM = normal(0.02)


@keras.saving.register_keras_serializable("tfcyto")
class Learned(keras.Layer):
    """A bare parameter: `add` it to the input, `scale` the input by it, or give it as every image's `tokens`."""

    def __init__(self, shape: tuple[int, ...], use: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape, self.use = tuple(shape), use

    def build(self, input_shape: tuple[int, ...]) -> None:
        self.value = self.add_weight(self.shape, "zeros", name=BARE)

    def call(self, x: Tensor) -> Tensor:
        if self.use == "tokens":
            return ops.add(ops.zeros_like(x[:, :1]), self.value)
        return ops.add(x, self.value) if self.use == "add" else ops.multiply(x, self.value)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (input_shape[0], *self.shape[1:]) if self.use == "tokens" else input_shape


@keras.saving.register_keras_serializable("tfcyto")
class Attention(keras.Layer):
    """Scaled dot-product attention on [queries, keys, values], or on one tensor with the three side by side.

    Talking heads mix their scores with one another's, before the softmax and again after it.
    """

    MIXERS = ("proj_l", "proj_w")

    def __init__(self, heads: int, talking: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.heads, self.talking = heads, talking

    def build(self, input_shape: Any) -> None:
        if self.talking:
            self.mixers = [
                self.add_weight(shape, "zeros", name=f"{mixer}.{part}")
                for mixer in self.MIXERS
                for part, shape in (("weight", (self.heads, self.heads)), ("bias", (self.heads,)))
            ]

    def call(self, inputs: Tensor) -> Tensor:
        parts = inputs if isinstance(inputs, list | tuple) else ops.split(inputs, 3, axis=-1)
        _, tokens, width = parts[0].shape
        depth = width // self.heads
        queries, keys, values = (
            ops.transpose(ops.reshape(part, (-1, part.shape[1], self.heads, depth)), (0, 2, 1, 3))
            for part in parts
        )
        scores = ops.matmul(queries * depth**-0.5, ops.transpose(keys, (0, 1, 3, 2)))
        if self.talking:
            scores = self._mix(scores, *self.mixers[:2])
        shares = ops.cast(ops.softmax(ops.cast(scores, "float32")), self.compute_dtype)
        if self.talking:
            shares = self._mix(shares, *self.mixers[2:])
        return ops.reshape(ops.transpose(ops.matmul(shares, values), (0, 2, 1, 3)), (-1, tokens, width))

    def _mix(self, scores: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        _, heads, rows, columns = scores.shape
        mixed = ops.matmul(weight, ops.reshape(scores, (-1, heads, rows * columns)))
        return ops.reshape(mixed + ops.reshape(bias, (heads, 1)), (-1, heads, rows, columns))

    def compute_output_shape(self, input_shape: Any) -> tuple[int, ...]:
        if isinstance(input_shape[0], list | tuple):
            return tuple(input_shape[0])
        return (*input_shape[:2], input_shape[2] // 3)


@keras.saving.register_keras_serializable("tfcyto")
class MlpActivation(keras.Layer):
    """Exact GELU; or, if `gated`, SwiGLU, in which the input's first half gates its second."""

    def __init__(self, gated: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gated = gated

    def call(self, x: Tensor) -> Tensor:
        if self.gated:
            gate, value = ops.split(x, 2, axis=-1)
            return ops.silu(gate) * value
        # Keras's own GELU exports to an ONNX file that does not load.
        return 0.5 * x * (1 + ops.cast(ops.erf(x * 0.5**0.5), x.dtype))

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], input_shape[-1] // 2) if self.gated else input_shape


def patches(net: Builder, images: Maps, width: int, size: int) -> Tokens:
    """Patches do not overlap, so timm's convolution is a dense layer on each."""
    side = images.shape[1] // size
    x = net.apply("Reshape", images, "patch_embed.cut", target_shape=(side, size, side, 3 * size))
    x = net.apply("Permute", x, "patch_embed.order", dims=(1, 3, 2, 4))
    x = net.apply("Reshape", x, "patch_embed.flatten", target_shape=(side, side, 3 * size**2))
    return net.apply(
        "Reshape", linear(net, x, PATCH_LAYER, width), "patch_embed", target_shape=(side**2, width)
    )


def learned(net: Builder, x: Tensor, name: str, shape: tuple[int, ...], use: str, start: Start) -> Tensor:
    net.starts[f"{name}/{BARE}"] = start
    return net.apply(Learned, x, name, shape=shape, use=use)


def tokens(net: Builder, x: Tokens, name: str, number: int = 1) -> Tokens:
    return learned(net, x, name, (1, number, x.shape[-1]), "tokens", SMALL_RANDOM)


def add_positions(net: Builder, x: Tokens, prefix: int = 0) -> Tokens:
    """`prefix` tokens come before the patches."""
    net.adapters[f"pos_embed/{BARE}"] = partial(resample_positions, prefix=prefix)
    return learned(net, x, "pos_embed", (1, *x.shape[1:]), "add", SMALL_RANDOM)


def resample_positions(positions: np.ndarray, shape: tuple[int, ...], prefix: int) -> np.ndarray:
    """To another grid of patches, as timm does it: bicubic, with antialiasing."""
    if positions.ndim != 3 or positions.shape[1] <= prefix:
        return positions
    old, new = (math.isqrt(length - prefix) for length in (positions.shape[1], shape[1]))
    if old**2 + prefix != positions.shape[1]:
        return positions
    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    weights = np.asarray(identity.resize((old, new), Image.Resampling.BICUBIC))
    grid = np.einsum(
        "ya,xb,abc->yxc", weights, weights, positions[0, prefix:].reshape(old, old, -1), optimize=True
    )
    return np.concatenate([positions[:, :prefix], grid.reshape(1, new**2, -1)], axis=1)


def layer_norm(net: Builder, x: Tensor, name: str) -> Tensor:
    return net.apply("LayerNormalization", x, name, epsilon=1e-6)


def linear(net: Builder, x: Tensor, name: str, width: int) -> Tensor:
    return net.dense(x, name, width, SMALL_RANDOM)


def self_attention(net: Builder, x: Tokens, block: str, heads: int, talking: bool = False) -> Tokens:
    width = x.shape[-1]
    x = linear(net, layer_norm(net, x, f"{block}.norm1"), f"{block}.attn.qkv", 3 * width)
    for mixer in Attention.MIXERS if talking else ():
        net.starts[f"{block}.attn/{mixer}.weight"] = lambda _random, _shape: np.eye(heads)
        net.starts[f"{block}.attn/{mixer}.bias"] = constant(0)
    x = net.apply(Attention, x, f"{block}.attn", heads=heads, talking=talking)
    return linear(net, x, f"{block}.attn.proj", width)


def mlp(net: Builder, x: Tensor, block: str, hidden: int, gated: bool = False, norm: str = "norm2") -> Tensor:
    width = x.shape[-1]
    x = linear(net, layer_norm(net, x, f"{block}.{norm}"), f"{block}.mlp.fc1", hidden * (2 if gated else 1))
    return linear(
        net, net.apply(MlpActivation, x, f"{block}.mlp.act", gated=gated), f"{block}.mlp.fc2", width
    )


def residual(net: Builder, x: Tensor, change: Tensor, name: str, layer_scale: str | None) -> Tensor:
    if layer_scale:
        # The LayerScale paper's start for shallow networks; its 1e-5 would barely move in a short study.
        change = learned(net, change, layer_scale, (x.shape[-1],), "scale", constant(0.1))
    return net.apply("Add", [x, change], name)


def first_token(net: Builder, x: Tokens, name: str) -> Tokens:
    return net.apply("Cropping1D", x, name, cropping=(0, x.shape[1] - 1))
