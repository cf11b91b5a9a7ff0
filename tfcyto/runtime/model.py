"""A Keras model as a pure function of its weights, for training and inference alike.

One trace then serves every fit of an architecture, and every saved model of it.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tfcyto.data.shards import Rows
from tfcyto.device import start_keras
from tfcyto.iterables import in_batches
from tfcyto.runtime import backend

# Given one image alone, TensorFlow's oneDNN convolutions take a path that is some 300 times slower.
SMALLEST_BATCH, PREDICTION_BATCH = 2, 32


class Weights(NamedTuple):
    trainable: Any  # one float32 vector: the optimizer and SAM are then a few operations, not thousands
    others: list[Any]  # frozen weights, batch-norm statistics and dropout's seed state


class PureModel:
    def __init__(self, model: keras.Model, xla: bool) -> None:
        self.model, self.xla = model, xla
        self._fastest = backend.with_fastest_kernels(model, xla)
        # Kernels come first, so that weight decay, which spares biases and norms, covers one stretch.
        self._in_vector = sorted(model.trainable_variables, key=lambda variable: not _decays(variable))
        self._others = self._fastest.non_trainable_variables
        sizes = [int(np.prod(variable.shape)) for variable in self._in_vector]
        self._ends = list(itertools.accumulate(sizes))[:-1]
        self.size = sum(sizes)
        self.decayed = sum(itertools.compress(sizes, map(_decays, self._in_vector)))
        self._predict = backend.compiled(lambda weights, inputs: self(weights, inputs, False)[0], xla)
        self._finite = backend.compiled(_all_finite, xla)

    def __call__(self, weights: Weights, inputs: Any, training: bool) -> tuple[Any, list[Any], list[Any]]:
        """The outputs, `others` as the call leaves them, and the layers' regularisation losses."""
        value_of, model = self.holding(weights).get_current_value, self._fastest
        floats = keras.tree.map_structure(lambda each: ops.cast(each, "float32"), inputs)
        trainable = list(map(value_of, model.trainable_variables))
        return model.stateless_call(trainable, weights.others, floats, training=training, return_losses=True)

    def holding(self, weights: Weights) -> keras.StatelessScope:
        """A block in which the model's layers use these weights. Their own stay as they are."""
        parts = ops.split(weights.trainable, self._ends) if self._ends else [weights.trainable]
        trainable = [
            (variable, ops.reshape(part, variable.shape))
            for variable, part in zip(self._in_vector, parts, strict=False)  # a frozen model has none
        ]
        others = zip(self._others, weights.others, strict=True)
        return keras.StatelessScope([*trainable, *others], collect_losses=True)

    def read(self) -> Weights:
        """What the Keras model holds now."""
        parts = [variable.numpy().ravel() for variable in self._in_vector]
        vector = np.concatenate([np.zeros(0, np.float32), *parts])
        return Weights(vector, [variable.numpy() for variable in self._others])

    def write(self, weights: Weights) -> None:
        weights = backend.to_host(weights)
        for variable, part in zip(self._in_vector, np.split(weights.trainable, self._ends), strict=True):
            variable.assign(part.reshape(variable.shape))
        for variable, value in zip(self._others, weights.others, strict=True):
            variable.assign(value)

    def predict(
        self, weights: Weights, batches: Iterable[Any], size: int = PREDICTION_BATCH
    ) -> Iterator[np.ndarray]:
        """The outputs for batches of up to `size` rows. Each new size costs a trace."""
        return call_padded(lambda batch: self._predict(weights, batch), batches, size)

    def is_finite(self, weights: Weights) -> bool:
        """The loss alone may not show divergence: oneDNN's ReLU turns NaN into 0."""
        return bool(backend.to_host(self._finite(weights)))


class KerasNetwork:
    """A model with the weights that it has now."""

    def __init__(self, model: keras.Model) -> None:
        self.width: int = model.output_shape[-1]
        self._pure = PureModel(model, start_keras().uses_xla)
        self._weights = backend.to_device(self._pure.read())

    def outputs(self, inputs: Rows, rows: np.ndarray) -> Iterator[np.ndarray]:
        return self._pure.predict(
            self._weights, (inputs[each] for each in in_batches(rows, PREDICTION_BATCH))
        )


def call_padded(function: Callable[[Any], Any], batches: Iterable[Any], size: int) -> Iterator[np.ndarray]:
    """Call `function` on each batch, filled up to `size` rows: outside training, rows do not mix.

    The next batch is sent before the last is fetched, so that a GPU need not wait.
    """

    def padded(array: np.ndarray) -> np.ndarray:
        return np.pad(array, [(0, max(0, size - len(array)))] + [(0, 0)] * (array.ndim - 1))

    sent = (
        (function(backend.to_device(keras.tree.map_structure(padded, batch))), keras.tree.flatten(batch)[0])
        for batch in batches
    )
    for (outputs, rows), _next in itertools.pairwise(itertools.chain(sent, [(None, ())])):
        yield backend.to_host(outputs)[: len(rows)]


def _all_finite(weights: Weights) -> Any:
    floats = [
        each for each in (weights.trainable, *weights.others) if keras.backend.is_float_dtype(each.dtype)
    ]
    return ops.all(ops.isfinite(ops.concatenate([ops.reshape(each, (-1,)) for each in floats])))


def _decays(variable: keras.Variable) -> bool:
    return "kernel" in variable.name
