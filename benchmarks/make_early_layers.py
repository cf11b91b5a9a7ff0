"""Writes the fixed network that describes images for the `unfamiliar` mark.

    python benchmarks/make_early_layers.py early_layers.onnx

The copy in tfcyto/models/familiarity was made so. Do not replace it: saved models hold summaries of its outputs.
The graph is written directly, with batch normalisation folded in, because a converted one is much slower.
"""

import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

from tfcyto.config.schema import ModelSettings
from tfcyto.files import require_new
from tfcyto.models.familiarity.descriptors import SIDE, WIDTH
from tfcyto.models.registry import describe
from tfcyto.models.weights import fetch_weights

SOURCE = ModelSettings(name="mobilenetv3_small")
LEAST_DEVIATION = 0.01  # so that a flat image has a logarithm
EPSILON = 1e-5


class Graph:
    """Each method adds nodes, and returns the name of their result."""

    def __init__(self, tensors: dict[str, np.ndarray]) -> None:
        self.tensors, self.nodes, self.constants = tensors, [], []

    def add(self, kind: str, *inputs: str, **options: object) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [f"x{len(self.nodes)}"], **options))
        return self.nodes[-1].output[0]

    def constant(self, value: object) -> str:
        self.constants.append(
            numpy_helper.from_array(np.asarray(value, np.float32), f"c{len(self.constants)}")
        )
        return self.constants[-1].name

    def conv(self, x: str, name: str, norm: str | None = None, stride: int = 1) -> str:
        kernel, bias = self.tensors[f"{name}.weight"], self.tensors.get(f"{name}.bias")
        if norm:
            gain, shift, mean, variance = (
                self.tensors[f"{norm}.{part}"] for part in ("weight", "bias", "running_mean", "running_var")
            )
            scale = gain / np.sqrt(variance + EPSILON)
            kernel, bias = kernel * scale[:, None, None, None], shift - mean * scale
        filters, inputs, side, _ = kernel.shape
        options = {"strides": [stride] * 2, "pads": [side // 2] * 4, "group": filters if inputs == 1 else 1}
        return self.add("Conv", x, self.constant(kernel), self.constant(bias), **options)

    def first_block(self, x: str, name: str) -> str:
        x = self.add("Relu", self.conv(x, f"{name}.conv_dw", f"{name}.bn1", stride=2))
        gate = self.add("Relu", self.conv(self.add("GlobalAveragePool", x), f"{name}.se.conv_reduce"))
        gate = self.add("HardSigmoid", self.conv(gate, f"{name}.se.conv_expand"), alpha=1 / 6)
        return self.conv(self.add("Mul", x, gate), f"{name}.conv_pw", f"{name}.bn2")

    def block(self, x: str, name: str, stride: int) -> str:
        x = self.add("Relu", self.conv(x, f"{name}.conv_pw", f"{name}.bn1"))
        x = self.add("Relu", self.conv(x, f"{name}.conv_dw", f"{name}.bn2", stride))
        return self.conv(x, f"{name}.conv_pwl", f"{name}.bn3")

    def statistics(self, maps: str) -> list[str]:
        """Each channel's mean, and the logarithm of its deviation."""
        mean, squares = (self.add("GlobalAveragePool", x) for x in (maps, self.add("Mul", maps, maps)))
        variance = self.add("Relu", self.add("Sub", squares, self.add("Mul", mean, mean)))
        deviation = self.add("Add", self.add("Sqrt", variance), self.constant(LEAST_DEVIATION))
        return [mean, self.add("Log", deviation)]


def main(out: Path) -> None:
    require_new(out)
    info, tensors = describe(SOURCE), load_file(fetch_weights(SOURCE))
    mean, deviation = (255 * np.reshape(each, (1, 3, 1, 1)) for each in (info.mean, info.std))
    tensors["conv_stem.weight"] = tensors["conv_stem.weight"] / deviation
    graph = Graph(tensors)
    x = graph.add("Cast", graph.add("Transpose", "images", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    x = graph.add("Sub", x, graph.constant(mean))
    stem = graph.add("HardSwish", graph.conv(x, "conv_stem", "bn1", stride=2))
    first = graph.first_block(stem, "blocks.0.0")
    second = graph.block(first, "blocks.1.0", stride=2)
    second = graph.add("Add", second, graph.block(second, "blocks.1.1", stride=1))
    parts = [part for maps in (stem, first, second) for part in graph.statistics(maps)]
    descriptors = graph.add("Flatten", graph.add("Concat", *parts, axis=1))

    takes = helper.make_tensor_value_info("images", TensorProto.UINT8, ["N", SIDE, SIDE, 3])
    gives = helper.make_tensor_value_info(descriptors, TensorProto.FLOAT, ["N", WIDTH])
    whole = helper.make_graph(graph.nodes, "early_layers", [takes], [gives], graph.constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    out.write_bytes(model.SerializeToString())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
