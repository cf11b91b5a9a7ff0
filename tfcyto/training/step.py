"""The training step, as a pure function from one state to the next.

All that a fit changes is in `State`, so one trace serves every fit and nothing passes between them.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tfcyto.config.schema import TrainSettings
from tfcyto.models.bag_pooling import BagPooling
from tfcyto.runtime import backend
from tfcyto.runtime.model import PureModel, Weights
from tfcyto.training import optimizers, sam
from tfcyto.training.augment import restain_on_device, warp_on_device


class State(NamedTuple):
    weights: Weights
    slots: list[Any]  # the optimizer's
    loss_scale: optimizers.LossScale
    direction: Any  # LookSAM's
    totals: Any  # the loss and the right answers, summed over images since the epoch began


class TrainingBatch(NamedTuple):
    inputs: Any
    labels: Any
    weights: Any
    transforms: Any
    stains: Any
    learning_rate: Any
    rho: Any
    second_pass: Any  # for LookSAM: whether this step takes one


@dataclass(frozen=True)
class StepSettings:
    """All that a trace depends on besides the model. Arms that agree on it share one."""

    optimizer: str
    momentum: float
    decay: float
    sam: bool
    look_sam: bool
    batch_size: int
    warp: bool
    restain: bool
    scale_loss: bool
    pooling: BagPooling | None  # with bags

    @classmethod
    def of(
        cls,
        train: TrainSettings,
        warp: bool = False,
        precision: str = "float32",
        pooling: BagPooling | None = None,
    ) -> "StepSettings":
        return cls(
            optimizer=train.optimizer,
            momentum=train.momentum,
            decay=train.decay,
            sam=train.sam_rho > 0,
            look_sam=train.sam_rho > 0 and train.sam_every > 1,
            batch_size=train.batch_size,
            warp=warp,
            restain=warp and train.augment.stain > 0,
            scale_loss=precision == "mixed_float16",
            pooling=pooling,
        )


class Trainer:
    def __init__(self, model: PureModel, settings: StepSettings) -> None:
        self.model, self.settings = model, settings
        self.traces = 0
        self.step = backend.compiled(self.train_step, model.xla, consumes_first=True)
        self.steps = backend.compiled(self._train_steps, model.xla, consumes_first=True)

    def start(self) -> State:
        """The state of a new fit that begins from what the Keras model holds now."""
        state = State(
            weights=self.model.read(),
            slots=optimizers.first_slots(self.settings.optimizer, self.model.size),
            loss_scale=optimizers.first_loss_scale(),
            direction=np.zeros(self.model.size if self.settings.look_sam else 1, np.float32),
            totals=np.zeros(2, np.float32),
        )
        return backend.to_device(state)

    def train_step(self, state: State, batch: TrainingBatch) -> State:
        self.traces += 1
        settings, (weights, others) = self.settings, state.weights
        inputs, mask = batch.inputs if settings.pooling else (batch.inputs, None)
        inputs = warp_on_device(inputs, batch.transforms) if settings.warp else inputs
        inputs = restain_on_device(inputs, batch.stains) if settings.restain else inputs
        scale = state.loss_scale.factor if settings.scale_loss else 1.0

        def loss_at(trainable: Any) -> tuple[Any, Any]:
            # Both of SAM's passes start from `others`, and so draw the same dropout masks.
            outputs, moved, penalties = self.model(Weights(trainable, others), inputs, training=True)
            losses, right = self._losses_and_hits(outputs, mask, batch.labels)
            loss = ops.mean(losses * batch.weights) + sum(penalties)
            return loss * scale, (moved, ops.stack([ops.sum(losses), ops.sum(right)]))

        def gradient_at(trainable: Any) -> tuple[Any, Any]:
            gradient, extras = backend.gradient_and_extras(loss_at, trainable)
            if settings.scale_loss:
                gradient = gradient / scale
            if settings.decay and settings.optimizer != "adamw":
                gradient = gradient + self._decay(trainable, settings.decay)
            return gradient, extras

        gradient, (moved, totals) = gradient_at(weights)
        direction = state.direction
        if settings.sam:
            # Only the first pass's batch-norm statistics are kept.
            gradient, direction = self._sharpness_aware(lambda at: gradient_at(at)[0], state, batch, gradient)
        updated = self._update(weights, state.slots, gradient, batch.learning_rate)
        loss_scale = state.loss_scale
        if settings.scale_loss:
            finite = ops.all(ops.isfinite(gradient))
            loss_scale = optimizers.next_loss_scale(loss_scale, finite)
            updated = keras.tree.map_structure(partial(ops.where, finite), updated, (weights, state.slots))
        return State(
            Weights(updated[0], list(moved)), updated[1], loss_scale, direction, state.totals + totals
        )

    def _train_steps(self, state: State, batches: TrainingBatch, number: Any) -> State:
        """A step on each of the first `number` batches, which are stacked."""

        def step(at: Any, state: State) -> State:
            return self.train_step(state, keras.tree.map_structure(lambda each: each[at], batches))

        return ops.fori_loop(0, number, step, state)

    def _losses_and_hits(self, outputs: Any, mask: Any, labels: Any) -> tuple[Any, Any]:
        """Each example's loss, and whether its answer is right."""
        if pooling := self.settings.pooling:
            outputs = ops.reshape(outputs, (*mask.shape, -1))
            terms, shares = pooling.training_terms(outputs, mask, ops)
            losses = ops.sum(shares * _cross_entropy(terms, labels[:, None]), axis=1)
            logits = pooling.pool(outputs, mask, ops)
        else:
            losses, logits = _cross_entropy(outputs, labels), outputs
        return losses, ops.cast(ops.equal(ops.argmax(logits, axis=-1), labels), "float32")

    def _update(self, weights: Any, slots: list[Any], gradient: Any, rate: Any) -> tuple[Any, list[Any]]:
        if self.settings.optimizer == "sgd":
            return optimizers.sgd(weights, slots, gradient, rate, self.settings.momentum)
        if self.settings.optimizer == "adamw" and self.settings.decay:
            weights = weights - self._decay(weights, self.settings.decay * rate)
        return optimizers.adam(weights, slots, gradient, rate)

    def _sharpness_aware(
        self, gradient_at: Any, state: State, batch: TrainingBatch, gradient: Any
    ) -> tuple[Any, Any]:
        def two_passes() -> tuple[Any, Any]:
            sharp = gradient_at(*sam.uphill([state.weights.trainable], [gradient], batch.rho))
            return sharp, sam.flat_direction(gradient, sharp) if self.settings.look_sam else state.direction

        def one_pass() -> tuple[Any, Any]:
            return sam.look_sam_gradient(gradient, state.direction), state.direction

        return ops.cond(batch.second_pass, two_passes, one_pass) if self.settings.look_sam else two_passes()

    def _decay(self, weights: Any, rate: Any) -> Any:
        return ops.pad(weights[: self.model.decayed] * rate, [(0, self.model.size - self.model.decayed)])


def _cross_entropy(logits: Any, labels: Any) -> Any:
    return -ops.sum(ops.one_hot(labels, logits.shape[-1], dtype="float32") * ops.log_softmax(logits), axis=-1)
