"""The detector's network as an ONNX graph, made from its weights alone, so that no file can bring a program."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tfcyto.ingest.nuclei import architecture
from tfcyto.ingest.nuclei.architecture import MAPS, NORM_EPSILON, PIXEL_MEAN, PIXEL_STD
from tfcyto.onnx_graph.graph import Graph, Value

INPUT = "images"
OPERATIONS = {architecture.RELU: "Relu", architecture.SWISH: "HardSwish"}
NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


class OnnxLayers:
    """Of a value's `shape` it keeps only the number of channels, since images come in any size."""

    def __init__(self, graph: Graph, weights: Mapping[str, np.ndarray]) -> None:
        self._graph, self._weights = graph, weights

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
        (channels,) = x.shape
        groups = channels if depthwise else 1
        weight = self._weight(f"{name}.weight", filters, channels // groups, kernel, kernel)
        bias = [] if norm else [self._weight(f"{name}.bias", filters)]
        x = self._graph.add(
            "Conv", x, weight, *bias, group=groups, strides=[stride] * 2, pads=[kernel // 2] * 4
        )
        if norm:
            parts = [self._weight(f"{norm}.{part}", filters) for part in NORM_PARTS]
            x = self._graph.add("BatchNormalization", x, *parts, epsilon=NORM_EPSILON)
        if activation:
            x = self._graph.add(OPERATIONS[activation], x)
        return replace(x, shape=(filters,))

    def add(self, first: Value, second: Value, name: str) -> Value:
        return self._graph.elementwise("Add", first, second)

    def enlarge(self, x: Value, name: str) -> Value:
        everything, scales = np.repeat([0.0, 1.0], 4), [1.0, 1.0, 2.0, 2.0]
        repeating = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return replace(self._graph.add("Resize", x, everything, scales, **repeating), shape=x.shape)

    def unfold(self, x: Value, name: str) -> Value:
        return self._graph.add("DepthToSpace", x, blocksize=2)

    def _weight(self, name: str, *shape: int) -> np.ndarray:
        if name not in self._weights or self._weights[name].shape != shape:
            raise ValueError(f"the weights called {name} are missing, or have the wrong shape")
        return self._weights[name].astype(np.float32, copy=False)


def onnx_graph(weights: Mapping[str, np.ndarray]) -> bytes:
    """From RGB of 0 to 255 to the maps' logits, both channels first. Raises ValueError for unfit weights."""
    graph, images = Graph(), Value(INPUT, is_channels_first=True, shape=(3,))
    normalised = graph.elementwise(
        "Mul", graph.elementwise("Sub", images, PIXEL_MEAN), np.reciprocal(PIXEL_STD)
    )
    logits = architecture.nucleus_logits(OnnxLayers(graph, weights), normalised)
    return graph.finish_maps(images, logits, MAPS)
