"""Making the next batches while the present one trains: with tf.data, or on JAX with a thread."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import keras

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
        return _threaded(make, steps) if backend.IS_JAX else self._with_tf_data(make, steps)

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


def _threaded(make: Callable[[int], Any], steps: int) -> Iterator[Any]:
    with ThreadPoolExecutor(AHEAD) as pool:
        waiting: deque[Any] = deque()
        for step in range(steps + AHEAD):
            if step < steps:
                waiting.append(pool.submit(lambda at: backend.to_device(make(at)), step))
            if step >= AHEAD:
                yield waiting.popleft().result()
