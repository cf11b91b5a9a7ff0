"""What each kind of Keras layer computes outside training, in the ONNX operations that ONNX Runtime fuses best.

A function takes the graph, the layer's inputs, its weights, and by keyword the options of its config that it
follows. A layer with any other option is left to Keras: see `translating`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfcyto.models.gabor_kernel import gabor_kernel
from tfcyto.onnx_graph.graph import Graph, UnsupportedError, Value

Array = np.ndarray
Pair = Sequence[int]

# With "VALID", which means the same, ONNX Runtime does not merge a padding layer into a convolution.
PADDINGS = {"valid": "NOTSET", "same": "SAME_UPPER"}
KERAS_EPSILON = 1e-7


def activate(graph: Graph, x: Value, *, activation: str) -> Value:
    match activation:
        case "linear":
            return x
        case "relu" | "sigmoid" | "tanh":
            return graph.add(activation.title(), x)
        case "relu6":
            return graph.add("Clip", x, 0.0, 6.0)
        case "hard_sigmoid":
            return graph.add("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        case "silu" | "hard_silu":
            return graph.add("Mul", x, activate(graph, x, activation=activation.replace("silu", "sigmoid")))
        case "gelu":
            share = graph.add("Add", graph.add("Erf", graph.add("Div", x, math.sqrt(2))), 1.0)
            return graph.add("Mul", graph.add("Mul", x, share), 0.5)
    raise UnsupportedError(f"the activation {activation}")


def relu(graph: Graph, x: Value, *, max_value: float | None) -> Value:
    return graph.add("Relu", x) if max_value is None else graph.add("Clip", x, 0.0, float(max_value))


def unchanged(_graph: Graph, x: Value) -> Value:
    return x


def rescale(graph: Graph, x: Value, *, scale: Any, offset: Any) -> Value:
    # It is ten times slower to broadcast over three colours that lie side by side.
    x = graph.channels_first(x) if len(x.shape) == 3 else x
    return graph.elementwise("Add", graph.elementwise("Mul", x, scale), offset)


def normalize(graph: Graph, x: Value, *, axis: Any, mean: Any, variance: Any) -> Value:
    _require_last_axis(x, axis)
    deviation = np.maximum(np.sqrt(variance), KERAS_EPSILON)
    return graph.elementwise("Div", graph.elementwise("Sub", x, mean), deviation)


def dense(graph: Graph, x: Value, kernel: Array, bias: Array | None = None, *, activation: str) -> Value:
    x = graph.add("MatMul", graph.channels_last(x), kernel)
    return activate(graph, x if bias is None else graph.add("Add", x, bias), activation=activation)


def convolve(
    graph: Graph,
    x: Value,
    kernel: Array,
    *bias: Array,
    strides: Pair,
    padding: str,
    activation: str,
    groups: int = 1,
) -> Value:
    options = {"strides": strides, "group": groups, "auto_pad": PADDINGS[padding]}
    x = graph.add("Conv", graph.channels_first(x), kernel.transpose(3, 2, 0, 1), *bias, **options)
    return activate(graph, x, activation=activation)


def convolve_depthwise(
    graph: Graph, x: Value, kernel: Array, *bias: Array, strides: Pair, padding: str, activation: str
) -> Value:
    filters, channels = kernel.reshape(*kernel.shape[:2], 1, -1), kernel.shape[2]
    return convolve(
        graph, x, filters, *bias, strides=strides, padding=padding, activation=activation, groups=channels
    )


def convolve_separable(
    graph: Graph, x: Value, depthwise: Array, *pointwise: Array, strides: Pair, padding: str, activation: str
) -> Value:
    x = convolve_depthwise(graph, x, depthwise, strides=strides, padding=padding, activation="linear")
    return convolve(graph, x, *pointwise, strides=(1, 1), padding="valid", activation=activation)


def convolve_gabor(
    graph: Graph, x: Value, *weights: Array, kernel_size: Pair, strides: Pair, padding: str, activation: str
) -> Value:
    omega, theta, log_sigma, psi, *bias = weights
    kernel = gabor_kernel(kernel_size, omega, theta, log_sigma, psi)
    return convolve(graph, x, kernel, *bias, strides=strides, padding=padding, activation=activation)


def batch_norm(
    graph: Graph, x: Value, *weights: Array, axis: int, epsilon: float, center: bool, scale: bool
) -> Value:
    """ONNX Runtime folds this into a convolution that comes before it."""
    _require_last_axis(x, axis)
    *learned, mean, variance = weights
    gamma, beta = _gamma_and_beta(learned, len(mean), center, scale)
    if len(x.shape) == 3:
        x = graph.channels_first(x)
        return graph.add("BatchNormalization", x, gamma, beta, mean, variance, epsilon=float(epsilon))
    return rescale(graph, graph.add("Sub", x, mean), scale=gamma / np.sqrt(variance + epsilon), offset=beta)


def layer_norm(
    graph: Graph, x: Value, *weights: Array, axis: Any, epsilon: float, center: bool, scale: bool
) -> Value:
    _require_last_axis(x, axis)
    gamma, beta = _gamma_and_beta(weights, x.shape[-1], center, scale)
    return graph.add("LayerNormalization", graph.channels_last(x), gamma, beta, epsilon=float(epsilon))


def pad(graph: Graph, x: Value, *, padding: Sequence[Pair]) -> Value:
    (top, bottom), (left, right) = padding
    return graph.add("Pad", graph.channels_first(x), [0, 0, top, left, 0, 0, bottom, right])


def pool(operation: str, graph: Graph, x: Value, *, pool_size: Pair, strides: Pair, padding: str) -> Value:
    options = {"kernel_shape": pool_size, "strides": strides, "auto_pad": PADDINGS[padding]}
    return graph.add(operation, graph.channels_first(x), **options)


def pool_map(operation: str, graph: Graph, x: Value, *, keepdims: bool) -> Value:
    x = graph.add(operation, graph.channels_first(x))
    return x if keepdims else Value(graph.add("Flatten", x).name)


def pool_tokens(graph: Graph, x: Value, *, keepdims: bool) -> Value:
    return graph.add("ReduceMean", x, axes=[1], keepdims=int(keepdims))


def merge(operation: str, graph: Graph, *operands: Any) -> Value:
    return functools.reduce(functools.partial(graph.elementwise, operation), operands)


def concatenate(graph: Graph, *parts: Value, axis: int) -> Value:
    if axis in (-1, 3) and parts[0].is_channels_first:
        return graph.add("Concat", *map(graph.channels_first, parts), axis=1)
    return graph.add("Concat", *map(graph.channels_last, parts), axis=axis)


def reshape(graph: Graph, x: Value, *, target_shape: Sequence[int] = (-1,)) -> Value:
    return graph.reshape(x, target_shape)


def permute(graph: Graph, x: Value, *, dims: Sequence[int]) -> Value:
    return graph.add("Transpose", graph.channels_last(x), perm=[0, *dims])


def crop_tokens(graph: Graph, x: Value, *, cropping: Pair) -> Value:
    return graph.slice(x, 1, cropping[0], x.shape[0] - cropping[1])


def flip_channels(graph: Graph, x: Value, *, axis: int) -> Value:
    _require_last_axis(x, axis)
    return graph.add("Gather", graph.channels_last(x), np.arange(x.shape[-1])[::-1], axis=-1)


def learned(graph: Graph, x: Value, value: Array, *, use: str, shape: Sequence[int]) -> Value:
    if use == "tokens":
        x = graph.add("Mul", graph.slice(x, 1, 0, 1), 0.0)
    return graph.elementwise("Mul" if use == "scale" else "Add", x, value.reshape(shape))


def attention(graph: Graph, *given: Any, heads: int, talking: bool) -> Value:
    inputs, mixers = (given[:-4], given[-4:]) if talking else (given, ())
    width = inputs[0].shape[1] * len(inputs) // 3
    parts = inputs if len(inputs) == 3 else _split(graph, inputs[0], width, 3)
    queries, keys, values = (
        graph.add("Transpose", graph.reshape(part, (-1, heads, width // heads)), perm=order)
        for part, order in zip(parts, [(0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3)], strict=True)
    )

    def mixed(scores: Value, weight: Array, bias: Array) -> Value:
        # Heads are to the scores what channels are to a map.
        return graph.add("Conv", scores, weight[:, :, None, None], bias)

    scores = graph.add("Mul", graph.add("MatMul", queries, keys), (width // heads) ** -0.5)
    shares = graph.add("Softmax", mixed(scores, *mixers[:2]) if talking else scores)
    attended = graph.add("MatMul", mixed(shares, *mixers[2:]) if talking else shares, values)
    return graph.reshape(graph.add("Transpose", attended, perm=(0, 2, 1, 3)), (-1, width))


def mlp_activation(graph: Graph, x: Value, *, gated: bool) -> Value:
    if not gated:
        return activate(graph, x, activation="gelu")
    gate, value = _split(graph, graph.channels_last(x), x.shape[-1] // 2, 2)
    return graph.add("Mul", activate(graph, gate, activation="silu"), value)


def attention_gate(graph: Graph, x: Value, kernel: Array, bias: Array, score_kernel: Array) -> Value:
    content, gate = _split(graph, dense(graph, x, kernel, bias, activation="linear"), len(score_kernel), 2)
    gated = graph.add("Mul", graph.add("Tanh", content), graph.add("Sigmoid", gate))
    return graph.add("MatMul", gated, score_kernel)


def _split(graph: Graph, x: Value, width: int, parts: int) -> list[Value]:
    return [graph.slice(x, -1, part * width, (part + 1) * width) for part in range(parts)]


def _gamma_and_beta(weights: Sequence[Array], width: int, center: bool, scale: bool) -> tuple[Array, Array]:
    return weights[0] if scale else np.ones(width), weights[-1] if center else np.zeros(width)


def _require_last_axis(x: Value, axis: Any) -> None:
    if np.ravel(axis).tolist() not in ([-1], [len(x.shape)]):
        raise UnsupportedError(f"the axis {axis}")


LAYERS: dict[str, Callable[..., Value]] = {
    "keras.layers.Activation": activate,
    "keras.layers.Add": functools.partial(merge, "Add"),
    "keras.layers.AveragePooling2D": functools.partial(pool, "AveragePool"),
    "keras.layers.BatchNormalization": batch_norm,
    "keras.layers.Concatenate": concatenate,
    "keras.layers.Conv2D": convolve,
    "keras.layers.Cropping1D": crop_tokens,
    "keras.layers.Dense": dense,
    "keras.layers.DepthwiseConv2D": convolve_depthwise,
    "keras.layers.Dropout": unchanged,
    "keras.layers.Flatten": reshape,
    "keras.layers.GlobalAveragePooling1D": pool_tokens,
    "keras.layers.GlobalAveragePooling2D": functools.partial(pool_map, "GlobalAveragePool"),
    "keras.layers.GlobalMaxPooling2D": functools.partial(pool_map, "GlobalMaxPool"),
    "keras.layers.Identity": unchanged,
    "keras.layers.LayerNormalization": layer_norm,
    "keras.layers.MaxPooling2D": functools.partial(pool, "MaxPool"),
    "keras.layers.Multiply": functools.partial(merge, "Mul"),
    "keras.layers.Normalization": normalize,
    "keras.layers.Permute": permute,
    "keras.layers.ReLU": relu,
    "keras.layers.Rescaling": rescale,
    "keras.layers.Reshape": reshape,
    "keras.layers.SeparableConv2D": convolve_separable,
    "keras.layers.ZeroPadding2D": pad,
    "keras.src.ops.numpy.Add": functools.partial(merge, "Add"),
    "keras.src.ops.numpy.Flip": flip_channels,
    "keras.src.ops.numpy.Multiply": functools.partial(merge, "Mul"),
    "tfcyto.models.gabor.GaborConv2D": convolve_gabor,
    "tfcyto.models.pooling_layers.AttentionGate": attention_gate,
    "tfcyto.models.transformer.Attention": attention,
    "tfcyto.models.transformer.Learned": learned,
    "tfcyto.models.transformer.MlpActivation": mlp_activation,
}
