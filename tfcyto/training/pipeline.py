"""Making the next batches while the present one trains: with tf.data, or on JAX with threads."""

from collections.abc import Callable, Iterator
from typing import Any

import keras

from tfcyto.parallel import in_parallel
from tfcyto.runtime import backend

AHEAD = 3


class Pipeline:
    """Built once for a shape of batch, and used for every epoch: each new tf.data pipeline leaks memory."""

    def __init__(self) -> None:
        self._dataset: Any = None
        self._make: Callable[[int], Any]
        self._failure: Exception | None = None

    def batches(self, make: Callable[[int], Any], steps: int) -> Iterator[Any]:
        """`make(0)` to `make(steps - 1)`, on the device."""
        if backend.IS_JAX:
            return in_parallel(lambda step: backend.to_device(make(step)), range(steps), AHEAD)
        return self._with_tf_data(make, steps)

    def _with_tf_data(self, make: Callable[[int], Any], steps: int) -> Iterator[Any]:
        import tensorflow as tf

        self._make, self._steps, self._failure = make, steps, None
        if self._dataset is None:
            signature = keras.tree.map_structure(
                lambda array: tf.TensorSpec(array.shape, array.dtype), make(0)
            )
            options = tf.data.Options()
            options.autotune.enabled = False
            options.experimental_optimization.apply_default_optimizations = False
            dataset = tf.data.Dataset.from_generator(self._generate, output_signature=signature)
            self._dataset = dataset.prefetch(AHEAD).with_options(options)
        yield from self._dataset
        if self._failure:
            raise self._failure

    def _generate(self) -> Iterator[Any]:
        try:
            yield from map(self._make, range(self._steps))
        except Exception as error:  # tf.data would bury it in one of its own
            self._failure = error
