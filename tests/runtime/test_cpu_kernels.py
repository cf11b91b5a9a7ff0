import numpy as np
import pytest

from tests.training.steps import keras, take_steps
from tfcyto.runtime import backend
from tfcyto.runtime.model import PureModel

LAYERS = keras.layers


def model_of(side):
    keras.utils.set_random_seed(0)
    layers = [
        LAYERS.Conv2D(64, 1, activation="tanh", kernel_regularizer="l2"),
        LAYERS.Conv2D(64, 3, padding="same", activation="tanh"),
        LAYERS.BatchNormalization(momentum=0.5),
        LAYERS.DepthwiseConv2D(9, padding="same"),
        LAYERS.BatchNormalization(trainable=False),
        LAYERS.DepthwiseConv2D((4, 5), padding="same"),
        LAYERS.ZeroPadding2D(3),
        LAYERS.DepthwiseConv2D(5, strides=2),
        LAYERS.Conv2D(64, (2, 1), strides=(2, 3), activation="tanh"),
        LAYERS.Conv2D(64, 1, strides=2, padding="same"),
    ]
    backbone = keras.Sequential([keras.Input((None, None, 3)), *layers])
    return keras.Sequential([keras.Input((side, side, 3)), backbone, LAYERS.Flatten(), LAYERS.Dense(3)])


@pytest.mark.parametrize("side", [2, 6, 7])
def test_the_fast_kernels_train_and_predict_as_keras_layers_do(side, monkeypatch):
    images = np.random.default_rng(0).normal(size=(8, side, side, 3)).astype(np.float32)
    fast, stock = model_of(side), model_of(side)
    take_steps(fast, 2, images, learning_rate=0.01)
    pure = PureModel(fast, xla=False)
    (logits,) = pure.predict(backend.to_device(pure.read()), [images])
    monkeypatch.setattr(backend, "with_fastest_kernels", lambda model, _: model)
    take_steps(stock, 2, images, learning_rate=0.01)
    for ours, theirs in zip(fast.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-6)
    np.testing.assert_allclose(logits, stock(images), atol=1e-4)


def test_the_fast_kernels_reach_into_a_nested_model():
    import tensorflow as tf

    pure = PureModel(model_of(6), xla=False)
    weights = backend.to_device(pure.read())
    traced = tf.function(lambda images: pure(weights, images, False)[0])
    operations = {
        op.type for op in traced.get_concrete_function(tf.zeros((2, 6, 6, 3))).graph.get_operations()
    }
    assert "FusedBatchNormV3" in operations and "Conv2D" not in operations
