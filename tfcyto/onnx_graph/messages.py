"""The few parts of an ONNX file that we write, as Protocol Buffers. The numbers are those of onnx.proto.

The `onnx` package would do this, but importing it takes as long as all the rest of predicting one image.
"""

import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

OPSET, IR_VERSION = 17, 8
ELEMENT_TYPES = {"float32": 1, "int64": 7}
# An attribute's type, and the field that holds its value.
ATTRIBUTE_FIELDS = {float: (1, 2), int: (2, 3), str: (3, 4), list: (7, 8), tuple: (7, 8)}
VARINT, LENGTH_FIRST, FOUR_BYTES = 0, 2, 5

# In pieces, so that the weights are copied only once, when the whole file is joined.
Message = list[bytes | memoryview]


def model(
    nodes: Iterable[Message],
    constants: Iterable[Message],
    inputs: Iterable[Message],
    outputs: Iterable[Message],
) -> bytes:
    graph = _message({1: nodes, 2: ["tfcyto"], 5: constants, 11: inputs, 12: outputs})
    return b"".join(_message({1: [IR_VERSION], 7: [graph], 8: [_message({1: [""], 2: [OPSET]})]}))


def node(operation: str, inputs: Sequence[str], output: str, attributes: Mapping[str, Any]) -> Message:
    def attribute(name: str, value: Any) -> Message:
        kind, field = ATTRIBUTE_FIELDS[type(value)]
        values = map(int, value) if isinstance(value, list | tuple) else [value]
        return _message({1: [name], field: values, 20: [kind]})

    described = [attribute(name, value) for name, value in attributes.items()]
    return _message({1: inputs, 2: [output], 3: [output], 4: [operation], 5: described})


def constant(name: str, array: np.ndarray) -> Message:
    content = [np.ascontiguousarray(array).data.cast("B")]
    return _message({1: array.shape, 2: [ELEMENT_TYPES[array.dtype.name]], 8: [name], 9: [content]})


def batch_of(name: str, shape: Sequence[int | None]) -> Message:
    """An input or output: any number of float32 examples of this shape. None is a side of unknown length."""
    sides = [_message({2: ["N"]}), *(_message({1: [side] if side else []}) for side in shape)]
    tensor = _message({1: [ELEMENT_TYPES["float32"]], 2: [_message({1: sides})]})
    return _message({1: [name], 2: [_message({1: [tensor]})]})


def _message(fields: Mapping[int, Iterable[int | float | str | Message]]) -> Message:
    pieces: Message = []
    for number, values in fields.items():
        for value in values:
            if isinstance(value, int):
                pieces += [_varint(number << 3 | VARINT), _varint(value)]
            elif isinstance(value, float):
                pieces += [_varint(number << 3 | FOUR_BYTES), struct.pack("<f", value)]
            else:
                inner: Message = [value.encode()] if isinstance(value, str) else value
                pieces += [_varint(number << 3 | LENGTH_FIRST), _varint(sum(map(len, inner))), *inner]
    return pieces


def _varint(number: int) -> bytes:
    """Seven bits to a byte, lowest first. The eighth bit says that more follow."""
    number, encoded = number % 2**64, bytearray()
    while number > 127:
        encoded.append(number & 127 | 128)
        number >>= 7
    return bytes([*encoded, number])
