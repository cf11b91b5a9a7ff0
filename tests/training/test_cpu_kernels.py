from contextlib import nullcontext

import numpy as np
import pytest

from tests.training.steps import keras, take_steps
from tfcyto.runtime import backend, cpu_kernels
from tfcyto.training.step import PureModel

LAYERS = keras.layers


def model_of(side):
    keras.utils.set_random_seed(0)
    layers = [
        LAYERS.Conv2D(64, 1, activation="tanh"),
        LAYERS.Conv2D(64, 3, padding="same", activation="tanh"),
        LAYERS.BatchNormalization(momentum=0.5),
        LAYERS.DepthwiseConv2D(9, padding="same"),
        LAYERS.BatchNormalization(trainable=False),
    ]
    model = keras.Sequential([keras.Input((side, side, 3)), *layers, LAYERS.Flatten(), LAYERS.Dense(3)])
    assert all(map(cpu_kernels._kernel_for, layers))
    return model


@pytest.mark.parametrize("side", [2, 6, 7])
def test_the_fast_kernels_train_and_predict_as_keras_layers_do(side, monkeypatch):
    images = np.random.default_rng(0).normal(size=(8, side, side, 3)).astype(np.float32)
    fast, stock = model_of(side), model_of(side)
    take_steps(fast, 2, images, learning_rate=0.01)
    pure = PureModel(fast, xla=False)
    logits = backend.to_host(pure.logits(backend.to_device(pure.read()), images))[:8]
    monkeypatch.setattr(backend, "fastest_kernels", lambda *_: nullcontext())
    take_steps(stock, 2, images, learning_rate=0.01)
    for ours, theirs in zip(fast.get_weights(), stock.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-6)
    np.testing.assert_allclose(logits, stock(images), atol=1e-4)
