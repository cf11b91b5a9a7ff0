"""From a network's blueprint to its ONNX graph. Whatever is not known to give Keras's numbers is refused."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tfcyto.models.blueprint import TENSOR, Blueprint, inputs_of, kind_of
from tfcyto.onnx_graph.graph import Graph, UnsupportedError, Value
from tfcyto.runtime.onnx.class_token import needed_for_first_token_only
from tfcyto.runtime.onnx.layers import LAYERS

# These matter only in training, or show in the weights.
NO_EFFECT = re.compile(
    r"\w+_(initializer|regularizer|constraint)|name|trainable|rate|noise_shape|momentum|synchronized"
    r"|renorm_\w+|filters|units|kernel_size|depth_multiplier|use_bias"
)
# Options of a layer or of its call that are supported with this value alone.
ONLY_AS = {
    "data_format": "channels_last",
    "dilation_rate": [1, 1],
    "dtype": "float32",
    "invert": False,
    "mask": None,
    "negative_slope": 0,
    "quantization_config": None,
    "renorm": False,
    "rms_scaling": False,
    "threshold": 0,
    "training": False,
}
TAKE_NUMBERS = ("keras.src.ops.numpy.Add", "keras.src.ops.numpy.Multiply")


def add_layers(graph: Graph, blueprint: Blueprint, inputs: Value) -> Value:
    """Gives the network's output. Raises `UnsupportedError` for a layer or an option that only Keras can run."""
    try:
        values = {blueprint.layers[0]["name"]: inputs}
        shortened = needed_for_first_token_only(blueprint)
        for layer in blueprint.layers[1:]:
            name, function, (call,) = layer["name"], LAYERS[kind_of(layer)], layer["inbound_nodes"]
            tensors = [replace(values[source], shape=shape) for source, shape in inputs_of(layer)]
            if name in shortened:
                tensors = [replace(graph.slice(each, 1, 0, 1), shape=each.shape) for each in tensors]
            options = _options_for(function, layer["config"] | call["kwargs"])
            values[name] = function(
                graph, *tensors, *_numbers_in(layer), *blueprint.weights.get(name, ()), **options
            )
        return values[blueprint.layers[-1]["name"]]
    except (LookupError, TypeError, ValueError) as error:
        # Such as a kind of layer that is not listed, a layer that is called twice, or an unusual number of weights.
        raise UnsupportedError(repr(error)) from error


def _numbers_in(layer: dict[str, Any]) -> list[float]:
    """As in `x * 0.5`. Only additions and multiplications take any, so their order does not matter."""
    (call,) = layer["inbound_nodes"]
    given = call["args"][0] if isinstance(call["args"][0], list) and len(call["args"]) == 1 else call["args"]
    numbers = [each for each in given if not (isinstance(each, dict) and each["class_name"] == TENSOR)]
    if numbers and not (
        kind_of(layer) in TAKE_NUMBERS and all(type(each) in (int, float) for each in numbers)
    ):
        raise UnsupportedError(f"the layer {layer['name']} takes something other than tensors")
    return numbers


def _options_for(function: Callable[..., Value], config: dict[str, Any]) -> dict[str, Any]:
    """The options that the function follows. All the others must make no difference."""
    if isinstance(policy := config.get("dtype"), dict):
        config = config | {"dtype": policy["config"].get("name")}
    followed = _keywords_of(function)
    for name, value in config.items():
        if not (name in followed or NO_EFFECT.fullmatch(name) or (name, value) in ONLY_AS.items()):
            raise UnsupportedError(f"the option {name}={value} of the layer {config['name']}")
    return {name: config[name] for name in followed if name in config}


@functools.cache
def _keywords_of(function: Callable[..., Value]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
