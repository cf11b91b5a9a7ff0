"""Writing an ONNX graph one operation at a time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfcyto.onnx_graph import messages

TO_CHANNELS_FIRST, TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class UnsupportedError(ValueError):
    """Only Keras can run this network."""


@dataclass(frozen=True)
class Value:
    """A tensor. ONNX convolves with the channels first, so maps stay that way until a layer needs them last."""

    name: str
    is_channels_first: bool = False
    shape: tuple[int, ...] = ()  # of one example, as Keras has it. It is known for a layer's inputs


class Graph:
    def __init__(self) -> None:
        self._nodes: list[messages.Message] = []
        self._constants: list[messages.Message] = []

    def add(self, operation: str, *inputs: Any, **attributes: Any) -> Value:
        """`inputs` are values, or numbers and arrays. The result has its channels where the first value has."""
        names = [each.name if isinstance(each, Value) else self._constant(each) for each in inputs]
        name = f"{operation}.{len(self._nodes)}"
        self._nodes.append(messages.node(operation, names, name, attributes))
        return Value(name, next(each.is_channels_first for each in inputs if isinstance(each, Value)))

    def elementwise(self, operation: str, *operands: Any) -> Value:
        """Numbers and arrays are broadcast as they would be with the channels last."""
        values = [each for each in operands if isinstance(each, Value)]
        if len({len(each.shape) for each in values}) > 1:
            raise UnsupportedError(f"{operation} joins tensors of different ranks")
        is_first = any(each.is_channels_first for each in values)

        def arranged(operand: Any) -> Any:
            if isinstance(operand, Value):
                return self.channels_first(operand) if is_first else operand
            array = np.asarray(operand, np.float32)
            return np.array(array, ndmin=4).transpose(TO_CHANNELS_FIRST) if is_first and array.ndim else array

        return replace(self.add(operation, *map(arranged, operands)), shape=values[0].shape)

    def channels_first(self, x: Value) -> Value:
        if x.is_channels_first:
            return x
        return Value(self.add("Transpose", x, perm=TO_CHANNELS_FIRST).name, True, x.shape)

    def channels_last(self, x: Value) -> Value:
        if not x.is_channels_first:
            return x
        return Value(self.add("Transpose", x, perm=TO_CHANNELS_LAST).name, False, x.shape)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        """`shape` is that of one example."""
        return self.add("Reshape", self.channels_last(x), [0, *shape])

    def slice(self, x: Value, axis: int, start: int, stop: int) -> Value:
        return self.add("Slice", x, [start], [stop], [axis])

    def finish(self, inputs: Value, outputs: Mapping[str, Value]) -> bytes:
        """The content of an ONNX file. Each output is a vector for each example."""
        named = [messages.node("Identity", [value.name], name, {}) for name, value in outputs.items()]
        return messages.model(
            self._nodes + named,
            self._constants,
            [messages.batch_of(inputs.name, inputs.shape)],
            [messages.batch_of(name, [None]) for name in outputs],
        )

    def finish_maps(self, images: Value, maps: Value, channels: int) -> bytes:
        """Like `finish`, from images of any size to maps. Both have their channels first."""
        return messages.model(
            self._nodes,
            self._constants,
            [messages.batch_of(images.name, [images.shape[-1], None, None])],
            [messages.batch_of(maps.name, [channels, None, None])],
        )

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else np.float32, copy=False)
        # A ReLU would turn NaN into 0, and so hide the damage.
        if not np.isfinite(array).all():
            raise UnsupportedError("a weight is not a number")
        name = f"constant.{len(self._constants)}"
        self._constants.append(messages.constant(name, array))
        return name
