import tensorflow as tf

from tfcyto.runtime import backend


def test_exact_arithmetic_holds_inside_a_call_and_leaves_the_users_tensorflow_as_it_was():
    seen = []

    def double(x):
        seen.append(tf.config.experimental.tensor_float_32_execution_enabled())
        return 2 * x

    assert backend.compiled(double, xla=False)(tf.ones(())) == 2
    assert seen == [False]
    assert tf.config.experimental.tensor_float_32_execution_enabled()
    # With determinism left on, TensorFlow would refuse to draw this without a seed.
    tf.random.set_seed(None)
    assert tf.random.uniform(()) < 1
