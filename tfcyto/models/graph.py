"""A model that was made with Keras, as a flat list of calls that can be repeated inside an encoder.

Every layer is made again, so the copy has the study's precision, has no nested models, and shares nothing
with the original.
"""

import inspect
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, tree

from tfcyto.models.layers import Builder, Maps, Start, Tensor, Vectors, keras_start, stored

# With Keras's usual 0.99, a short fit ends with statistics that belong to other weights and other images.
BATCH_NORM_MOMENTUM = 0.9
# The encoder and the heads give these names to layers of their own.
TAKEN_NAMES = (
    "images", "normalize", "colours", "gradcam", "global_pool", "vector", "standardize", "dropout", "logits",
    "attention", "image_outputs",
)  # fmt: skip


class Call(NamedTuple):
    operation: keras.Operation  # a layer, or a function of `keras.ops`
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def inputs(self) -> list[Tensor]:
        return [
            each for each in tree.flatten((self.args, self.kwargs)) if isinstance(each, keras.KerasTensor)
        ]


@dataclass(frozen=True)
class Graph:
    input: Maps
    calls: list[Call]  # in an order in which they can be made
    output: Tensor

    @classmethod
    def of(cls, model: keras.Model) -> "Graph":
        """`model` is Sequential or Functional, with one input and one output."""
        calls = []

        def record(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
            kwargs.pop("training", None)  # the study decides this
            if isinstance(operation, keras.Function):
                # Keras has no public way to follow a Functional model's connections.
                inputs = args[0] if args else kwargs["inputs"]
                result = operation._run_through_graph(inputs, call_fn=record)
                return result[0] if isinstance(result, list | tuple) and len(result) == 1 else result
            if isinstance(operation, keras.Sequential | layers.Pipeline):
                (x,) = args or kwargs.values()
                for layer in operation.layers:
                    x = record(layer, x)
                return x
            calls.append(Call(operation, args, kwargs, operation(*args, **kwargs)))
            return calls[-1].result

        images = keras.Input(model.inputs[0].shape[1:])
        return cls(images, calls, images).ending_at(tree.flatten(record(model, images))[0])

    def ending_at(self, output: Tensor) -> "Graph":
        needed, calls = {id(output)}, []
        for call in reversed(self.calls):
            if needed & set(map(id, tree.flatten(call.result))):
                needed |= set(map(id, call.inputs))
                calls.append(call)
        return Graph(self.input, calls[::-1], output)

    @property
    def layers(self) -> list[keras.Layer]:
        """Each one once, even if it is called twice."""
        operations = {id(call.operation): call.operation for call in self.calls}
        return [each for each in operations.values() if isinstance(each, keras.Layer)]

    def copy_into(self, net: Builder, x: Maps, *, redraw: bool = False, renumber: bool = False) -> Vectors:
        """Repeat the calls on `x`, and average the result if it is a map or a row of tokens.

        Each fit starts from the original's weights, or with `redraw` from a new draw of its initialisers.
        `renumber` is for a model made just now, whose automatic names depend on what was made before it.
        """
        tensors, taken = {id(self.input): x}, set(TAKEN_NAMES)
        copies: dict[int, keras.Operation] = {}
        for call in self.calls:
            original = call.operation
            if is_new := id(original) not in copies:
                name = next(name for name in _names_for(original, renumber) if name not in taken)
                taken.add(name)
                copies[id(original)] = _remade(original, name, net.precision)
            copy = copies[id(original)]
            args, kwargs = tree.map_structure(
                lambda each: tensors.get(id(each), each), (call.args, call.kwargs)
            )
            if augments(copy) or (net.is_frozen and _training_argument(copy)):
                kwargs["training"] = False
            result = copy(*args, **kwargs)
            tensors.update(zip(map(id, tree.flatten(call.result)), tree.flatten(result), strict=True))
            if is_new and isinstance(copy, keras.Layer):
                net.layers.append(copy)
                net.own_starts |= _starts(original, copy, redraw)
        x = tensors[id(self.output)]
        if x.ndim == 4:
            return net.global_pool(net.explain_here(x))
        return net.apply("GlobalAveragePooling1D", x, "global_pool") if x.ndim == 3 else x


def augments(operation: keras.Operation) -> bool:
    """Keras's augmentation layers act unless told not to, so they would also change the images of `predict`."""
    argument = _training_argument(operation)
    only_resizes = isinstance(operation, layers.Resizing | layers.CenterCrop)
    return argument is not None and argument.default is True and not only_resizes


def named(x: Tensor, name: str) -> Tensor:
    """Name the `keras.ops` call that gave `x`, which takes no name as an argument."""
    x._keras_history.operation.name = name
    return x


def _training_argument(operation: keras.Operation) -> inspect.Parameter | None:
    is_layer = isinstance(operation, keras.Layer)
    return inspect.signature(operation.call).parameters.get("training") if is_layer else None


def _names_for(operation: keras.Operation, renumber: bool) -> Iterator[str]:
    name, stem = operation.name, re.sub(r"_\d+$", "", operation.name)
    if renumber and stem.replace("_", "") == type(operation).__name__.lower():
        name = stem
    return itertools.chain([name], (f"{name}_{number}" for number in itertools.count(1)))


def _remade(original: keras.Operation, name: str, precision: str) -> keras.Operation:
    config = original.get_config() | {"name": name}
    if isinstance(original, keras.Layer):
        config["dtype"] = (
            "float32" if isinstance(original, layers.Rescaling | layers.Normalization) else precision
        )
    if isinstance(original, layers.BatchNormalization):
        config["momentum"] = min(original.momentum, BATCH_NORM_MOMENTUM)
    if isinstance(original, layers.Rescaling) and np.ndim(original.scale) == 1:
        config["scale"] = [[np.asarray(original.scale).tolist()]]  # as in the encoder's own Rescaling
    if isinstance(original, layers.Normalization) and original.weights:
        # The layer reads these variables only when it is loaded, so as weights they could not be swapped.
        config |= {
            "mean": original.adapt_mean.numpy().tolist(),
            "variance": original.adapt_variance.numpy().tolist(),
        }
    return type(original).from_config(config)


def _starts(original: keras.Layer, copy: keras.Layer, redraw: bool) -> dict[int, Start]:
    if not copy.weights:
        return {}
    pairs = enumerate(zip(original.weights, copy.weights, strict=True))
    return {
        id(mine): (redraw and keras_start(original, theirs, position)) or stored(theirs.numpy())
        for position, (theirs, mine) in pairs
    }
