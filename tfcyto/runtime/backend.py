"""The little that differs between TensorFlow and JAX: gradients, compiling, and moving arrays."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras

IS_JAX = keras.backend.backend() == "jax"


def gradient_and_extras(function: Callable[[Any], tuple[Any, Any]], at: Any) -> tuple[Any, Any]:
    """`function` gives a loss and anything else; this gives the loss's gradient and that."""
    if IS_JAX:
        import jax

        return jax.grad(function, has_aux=True)(at)
    import tensorflow as tf

    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        loss, extras = function(at)
    return tape.gradient(loss, at), extras


def compiled(function: Callable[..., Any], xla: bool, consumes_first: bool = False) -> Callable[..., Any]:
    """Trace `function` once for each shape of its arguments. `consumes_first` lets it reuse that memory."""
    if IS_JAX:
        import jax

        return jax.jit(function, donate_argnums=(0,) if consumes_first else ())
    import tensorflow as tf

    return tf.function(function, jit_compile=xla, autograph=False)


def fastest_kernels(model: keras.Model, xla: bool) -> AbstractContextManager[None]:
    """XLA fuses and chooses kernels itself."""
    if xla or IS_JAX:
        return nullcontext()
    from tfcyto.runtime.cpu_kernels import standing_in

    return standing_in(model)


def to_device(arrays: Any) -> Any:
    if IS_JAX:
        import jax

        return jax.device_put(arrays)
    return keras.tree.map_structure(keras.ops.convert_to_tensor, arrays)


def to_host(tensors: Any) -> Any:
    return keras.tree.map_structure(keras.ops.convert_to_numpy, tensors)


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or "RESOURCEEXHAUSTED" in f"{type(error)}{error}".upper().replace(
        "_", ""
    )
