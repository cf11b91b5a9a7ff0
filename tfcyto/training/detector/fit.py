"""Fitting the detector's network to crops of marked fields."""

from typing import Any

import numpy as np
from keras import ops

from tfcyto.config.schema import Schedule
from tfcyto.device import Device
from tfcyto.errors import UserError
from tfcyto.progress import track
from tfcyto.runtime import backend
from tfcyto.runtime.model import PureModel, Weights
from tfcyto.training import optimizers
from tfcyto.training.detector.crops import Crops
from tfcyto.training.detector.network import build_network, named_weights
from tfcyto.training.detector.views import CROP
from tfcyto.training.pipeline import Pipeline
from tfcyto.training.schedule import learning_rate

SCHEDULE = Schedule(warmup=0.05)
WEIGHT_DECAY = 0.02

State = tuple[Weights, list[Any]]


def fit_network(
    crops: Crops, start: dict[str, np.ndarray], steps: int, peak_rate: float, device: Device
) -> dict[str, np.ndarray]:
    """The weights after `steps` steps of AdamW."""
    model = PureModel(build_network(CROP, start, crops.seed), device.uses_xla)
    decays = (np.arange(model.size) < model.decayed).astype(np.float32) * WEIGHT_DECAY

    def step(state: State, batch: tuple[Any, ...]) -> State:
        ((weights, others), slots), (images, targets, importance, rate) = state, batch

        def loss_at(trainable: Any) -> tuple[Any, Any]:
            logits, moved, _ = model(Weights(trainable, others), images, training=True)
            return ops.mean(importance * ops.binary_crossentropy(targets, logits, from_logits=True)), moved

        gradient, moved = backend.gradient_and_extras(loss_at, weights)
        weights, slots = optimizers.adam(weights * (1 - rate * decays), slots, gradient, rate)
        return Weights(weights, list(moved)), slots

    def make(done: int) -> tuple[np.ndarray, ...]:
        return *crops.batch(done), np.asarray(learning_rate(SCHEDULE, peak_rate, done, steps), np.float32)

    compiled = backend.compiled(step, model.xla, consumes_first=True)
    state = backend.to_device((model.read(), optimizers.first_slots("adamw", model.size)))
    for batch in track(Pipeline().batches(make, steps), "Training the detector", total=steps):
        state = compiled(state, batch)
    if not model.is_finite(state[0]):
        raise UserError(
            "Training failed, because the detector's weights grew without limit. Try another --seed."
        )
    model.write(state[0])
    return named_weights(model.model)
