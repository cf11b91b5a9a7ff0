"""The detector's network as an ONNX graph, made from its weights alone, so that no file can bring a program."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tfcyto.ingest.nuclei.architecture import NORM_EPSILON, PIXEL_MEAN, PIXEL_STD, RELU, SWISH, nucleus_logits

INPUT = "images"  # float32 RGB from 0 to 255, as 1 × 3 × height × width
OPSET, IR_VERSION = 17, 8
OPERATORS = {RELU: "Relu", SWISH: "HardSwish"}
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


class Value(NamedTuple):
    name: str
    channels: int


class OnnxLayers:
    def __init__(self, weights: Mapping[str, np.ndarray]) -> None:
        self.weights = weights
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def conv(
        self,
        x: Value,
        name: str,
        filters: int,
        kernel: int = 1,
        stride: int = 1,
        *,
        norm: str | None = None,
        activation: str | None = None,
        depthwise: bool = False,
    ) -> Value:
        groups = x.channels if depthwise else 1
        inputs = [x.name, self._weight(f"{name}.weight", (filters, x.channels // groups, kernel, kernel))]
        if not norm:
            inputs.append(self._weight(f"{name}.bias", (filters,)))
        y = self.node("Conv", inputs, name, group=groups, strides=[stride] * 2, pads=[kernel // 2] * 4)
        if norm:
            parts = [self._weight(f"{norm}.{part}", (filters,)) for part in NORM_PARTS]
            y = self.node("BatchNormalization", [y, *parts], norm, epsilon=NORM_EPSILON)
        return Value(self.node(OPERATORS[activation], [y], f"{name}.act") if activation else y, filters)

    def add(self, first: Value, second: Value, name: str) -> Value:
        return Value(self.node("Add", [first.name, second.name], name), first.channels)

    def enlarge(self, x: Value, name: str) -> Value:
        inputs = [x.name, "", self.constant(f"{name}.scales", [1, 1, 2, 2])]
        repeating = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return Value(self.node("Resize", inputs, name, **repeating), x.channels)

    def unfold(self, x: Value, name: str) -> Value:
        return Value(self.node("DepthToSpace", [x.name], name, blocksize=2), x.channels // 4)

    def node(self, operator: str, inputs: list[str], name: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def constant(self, name: str, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def _weight(self, name: str, shape: tuple[int, ...]) -> str:
        if name not in self.weights or self.weights[name].shape != shape:
            raise ValueError(f"the weights called {name} are missing, or have the wrong shape")
        return self.constant(name, self.weights[name])


def onnx_graph(weights: Mapping[str, np.ndarray]) -> bytes:
    """Its one output is the map of logits. Raises ValueError if the weights do not fit the network."""
    net = OnnxLayers(weights)
    mean, std = (np.reshape(each, (3, 1, 1)) for each in (PIXEL_MEAN, PIXEL_STD))
    centred = net.node("Sub", [INPUT, net.constant("mean", mean)], "centred")
    normalised = net.node("Mul", [centred, net.constant("scale", 1 / std)], "normalised")
    logits = nucleus_logits(net, Value(normalised, 3))
    inputs = [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, (1, 3, "height", "width"))]
    outputs = [helper.make_tensor_value_info(logits.name, TensorProto.FLOAT, None)]
    graph = helper.make_graph(net.nodes, "detector", inputs, outputs, net.constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION).SerializeToString()
