"""From a network's blueprint to its ONNX graph. Whatever is not known to give Keras's numbers is refused."""

import functools
import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tfcyto.models.blueprint import Blueprint
from tfcyto.runtime.onnx.graph import Graph, UnsupportedError, Value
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


def add_layers(graph: Graph, blueprint: Blueprint, inputs: Value) -> Value:
    """Gives the network's output. Raises `UnsupportedError` for a layer or an option that only Keras can run."""
    first, *layers = blueprint.layers
    values = {first["name"]: inputs}

    def operands(argument: Any) -> list[Any]:
        if isinstance(argument, list):
            return [operand for each in argument for operand in operands(each)]
        if isinstance(argument, int | float):
            return [argument]
        if not isinstance(argument, dict) or argument["class_name"] != "__keras_tensor__":
            raise UnsupportedError("a layer takes something other than tensors and numbers")
        tensor = argument["config"]
        return [replace(values[tensor["keras_history"][0]], shape=tuple(tensor["shape"][1:]))]

    for layer in layers:
        kind, name, calls = f"{layer['module']}.{layer['class_name']}", layer["name"], layer["inbound_nodes"]
        if kind not in LAYERS or len(calls) != 1:
            raise UnsupportedError(f"the layer {name}, a {kind}")
        options = _options_for(LAYERS[kind], layer["config"] | calls[0]["kwargs"])
        values[name] = LAYERS[kind](
            graph, *operands(calls[0]["args"]), *blueprint.weights.get(name, ()), **options
        )
    return values[blueprint.layers[-1]["name"]]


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
