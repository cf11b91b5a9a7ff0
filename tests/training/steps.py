"""Small models and single steps, shared by the tests here. As a script: a SAM step on this back end."""

import sys

import keras
import numpy as np
from scipy.special import softmax

from tfcyto.config.schema import ModelSettings, TrainSettings
from tfcyto.models.network import build_network
from tfcyto.runtime import backend
from tfcyto.runtime.model import PureModel
from tfcyto.training.epochs import draw_transforms
from tfcyto.training.stain import draw_stains
from tfcyto.training.step import StepSettings, Trainer, TrainingBatch

RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(8, 5)).astype(np.float32)
IMAGES = RNG.integers(0, 256, (8, 32, 32, 3), np.uint8)
LABELS = np.arange(8, dtype=np.int32) % 3
WEIGHTS = RNG.uniform(0.5, 2, 8).astype(np.float32)


def small_model(*middle):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((5,)), *middle, keras.layers.Dense(3)])


def numpy_gradient(vector, decay):
    """Of the weighted cross-entropy of one dense layer, with an L2 term on its kernel."""
    kernel, bias = vector[:15].reshape(5, 3), vector[15:]
    errors = (softmax(INPUTS @ kernel + bias, axis=1) - np.eye(3)[LABELS]) * WEIGHTS[:, None] / 8
    return np.concatenate([(INPUTS.T @ errors + decay * kernel).ravel(), errors.sum(axis=0)])


def flat(model):
    return np.concatenate([each.ravel() for each in model.get_weights()]).astype(float)


def take_steps(model, steps=1, inputs=INPUTS, precision="float32", xla=False, warp=False, **settings):
    """Train `model` in place, and give the last state."""
    train = TrainSettings(**{"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 8} | settings)
    trainer = Trainer(PureModel(model, xla), StepSettings.of(train, warp, precision))
    state, transforms = trainer.start(), draw_transforms(8, train.augment, np.random.default_rng(0))
    stains = draw_stains(8, train.augment.stain, np.random.default_rng(0))
    for step in range(steps):
        scalars = (
            np.float32(train.learning_rate),
            np.float32(train.sam_rho),
            np.array(step % train.sam_every == 0),
        )
        state = trainer.step(
            state, backend.to_device(TrainingBatch(inputs, LABELS, WEIGHTS, transforms, stains, *scalars))
        )
    trainer.model.write(state.weights)
    return backend.to_host(state)


def tiny_sam_update(precision="float32", xla=False):
    """How far two steps, SAM and then LookSAM, move the tiny network: all as on a GPU but for precision."""
    model = build_network(ModelSettings(name="tiny"), 32, 3, precision).model
    before = PureModel(model, xla).read().trainable
    state = take_steps(
        model, 2, IMAGES, precision, xla, warp=True, sam_rho=0.05, sam_every=2, learning_rate=0.01
    )
    return state.weights.trainable - before


if __name__ == "__main__":
    np.save(sys.argv[1], tiny_sam_update())
