"""The little that differs between TensorFlow and JAX: gradients, compiling, and moving arrays."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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


def dense(gradient: Any) -> Any:
    """TensorFlow gives an embedding's gradient as the few rows that were used."""
    if IS_JAX:
        return gradient
    import tensorflow as tf

    return tf.convert_to_tensor(gradient)


def compiled(function: Callable[..., Any], xla: bool, consumes_first: bool = False) -> Callable[..., Any]:
    """Trace `function` once for each shape of its arguments. `consumes_first` lets it reuse that memory."""
    if IS_JAX:
        import jax

        return exact_arithmetic()(jax.jit(function, donate_argnums=(0,) if consumes_first else ()))
    import tensorflow as tf

    return exact_arithmetic()(tf.function(function, jit_compile=xla, autograph=False))


def compiled_for_few_calls(function: Callable[..., Any]) -> Callable[..., Any]:
    """TensorFlow would take longer to trace such a function than to run it; JAX is slow unless it compiles."""
    return compiled(function, xla=True) if IS_JAX else exact_arithmetic()(function)


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Full float32, and on a CPU the same result every time. A user's own Keras code keeps its settings.

    Otherwise a recent GPU multiplies float32 numbers with only ten bits of their precision.
    """
    if IS_JAX:
        import jax

        with jax.default_matmul_precision("float32"):
            yield
        return
    from tensorflow.python.framework import config  # the public API cannot turn determinism off again

    with ExitStack() as stack:
        stack.callback(config.enable_tensor_float_32_execution, config.tensor_float_32_execution_enabled())
        config.enable_tensor_float_32_execution(False)
        # Not on a GPU, where XLA has no deterministic gradient for max pooling.
        if not config.is_op_determinism_enabled() and not config.list_physical_devices("GPU"):
            config.enable_op_determinism()
            stack.callback(config.disable_op_determinism)
        yield


def trace(function: Callable[[Any], Any], shape: tuple[int, ...]) -> None:
    """Run through `function` on float32 inputs of this shape, in the back end's quickest way."""
    if IS_JAX:
        import jax

        with keras.StatelessScope():
            jax.eval_shape(function, jax.ShapeDtypeStruct(shape, "float32"))
    else:
        function(keras.ops.zeros(shape, "float32"))


def with_fastest_kernels(model: keras.Model, xla: bool) -> keras.Model:
    """XLA fuses and chooses kernels itself."""
    if xla or IS_JAX:
        return model
    from tfcyto.runtime.cpu_kernels import with_cpu_kernels

    return with_cpu_kernels(model)


def to_device(arrays: Any) -> Any:
    if IS_JAX:
        import jax

        return jax.device_put(arrays)
    import tensorflow as tf

    return keras.tree.map_structure(tf.convert_to_tensor, arrays)


def to_host(tensors: Any) -> Any:
    return keras.tree.map_structure(keras.ops.convert_to_numpy, tensors)


def is_out_of_memory(error: Exception) -> bool:
    """TensorFlow says so in the name of its error, and JAX in the message."""
    is_exhausted = type(error).__name__ == "ResourceExhaustedError" or "RESOURCE_EXHAUSTED" in str(error)
    return is_exhausted or isinstance(error, MemoryError)
