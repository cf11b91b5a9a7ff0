"""Running a network in ONNX Runtime."""

import math
from collections.abc import Iterator

import numpy as np

from tfcyto.data.shards import Rows
from tfcyto.device import has_gpu
from tfcyto.iterables import in_batches
from tfcyto.models.blueprint import Blueprint
from tfcyto.onnx_graph.graph import Graph, Value
from tfcyto.onnx_sessions import open_session
from tfcyto.parallel import in_parallel, usable_cores
from tfcyto.runtime.onnx.translating import add_layers

INPUT, OUTPUT = "inputs", "outputs"
MAX_ONNX_BYTES = 2 * 1000**3  # protobuf's limit
# Few enough to stay in a core's own cache. It does not depend on the machine, so neither do the results.
BATCH_VALUES = 4 * 128 * 128 * 3


class OnnxNetwork:
    """Gives a row for each input. A map is flattened, with its channels last.

    Each core works on a small batch of its own, which is faster than sharing one batch between them.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        graph, inputs = Graph(), Value(INPUT, shape=blueprint.input_shape)
        outputs = add_layers(graph, blueprint, inputs)
        rows = graph.reshape(outputs, (-1,)) if outputs.is_channels_first else outputs
        content = graph.finish(inputs, {OUTPUT: rows})
        # Otherwise each model of an ensemble would hold working memory for every core.
        self._session = open_session(content, keeps_memory=False)
        self._batch_size = math.ceil(BATCH_VALUES / math.prod(blueprint.input_shape))
        # Some faults in a graph show only when it runs.
        (self.width,) = self(np.zeros((1, *blueprint.input_shape), np.float32)).shape[1:]

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.outputs(inputs, np.arange(len(inputs)))))

    def outputs(self, inputs: Rows, rows: np.ndarray) -> Iterator[np.ndarray]:
        def run(batch: np.ndarray) -> np.ndarray:
            return self._session.run([OUTPUT], {INPUT: inputs[batch].astype(np.float32)})[0]

        return in_parallel(run, in_batches(rows, self._batch_size), usable_cores())


def open_in_onnx(blueprint: Blueprint) -> OnnxNetwork | None:
    """None if Keras should run this network. If it is damaged, that also says how."""
    size = sum(each.nbytes for weights in blueprint.weights.values() for each in weights)
    if size > MAX_ONNX_BYTES or has_gpu():
        return None
    try:
        return OnnxNetwork(blueprint)
    except Exception:  # a config may hold anything, and ONNX Runtime's errors have no class in common
        return None
