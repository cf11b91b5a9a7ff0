"""The training step, as a pure function from one state to the next.

All that a fit changes is in `State`, so one trace serves every fit and nothing passes between them. The
trainable weights travel as one vector: the optimizer and SAM are then a few operations, not thousands.
"""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from tfcyto.config.schema import TrainSettings
from tfcyto.runtime import backend
from tfcyto.training import optimizers, sam
from tfcyto.training.augment import warp_on_device

PREDICTION_BATCH = 32


class Weights(NamedTuple):
    trainable: Any  # one float32 vector
    others: list[Any]  # frozen weights, batch-norm statistics and dropout's seed state


class State(NamedTuple):
    weights: Weights
    slots: list[Any]  # the optimizer's
    loss_scale: optimizers.LossScale
    direction: Any  # LookSAM's
    totals: Any  # the loss and the right answers, summed over images since the epoch began


class Batch(NamedTuple):
    inputs: Any
    labels: Any
    weights: Any
    transforms: Any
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
    scale_loss: bool

    @classmethod
    def of(cls, train: TrainSettings, warp: bool = False, precision: str = "float32") -> "StepSettings":
        uses_sam = train.sam_rho > 0
        look_sam = uses_sam and train.sam_every > 1
        scale_loss = precision == "mixed_float16"
        return cls(
            train.optimizer,
            train.momentum,
            train.decay,
            uses_sam,
            look_sam,
            train.batch_size,
            warp,
            scale_loss,
        )


class PureModel:
    """A Keras model called with its weights as an argument."""

    def __init__(self, model: keras.Model, xla: bool) -> None:
        self.model, self.xla = model, xla
        # Kernels come first, so that weight decay, which spares biases and norms, covers one stretch.
        self._in_vector = sorted(model.trainable_variables, key=lambda variable: not _decays(variable))
        self._sizes = [int(np.prod(variable.shape)) for variable in self._in_vector]
        self.size = sum(self._sizes)
        self.decayed = sum(itertools.compress(self._sizes, map(_decays, self._in_vector)))
        self._logits = backend.compiled(lambda weights, inputs: self(weights, inputs, False)[0], xla)
        self._finite = backend.compiled(_all_finite, xla)

    def __call__(self, weights: Weights, inputs: Any, training: bool) -> tuple[Any, list[Any], list[Any]]:
        """The logits, `others` as the call leaves them, and the layers' regularisation losses."""
        part_of = dict(zip(map(id, self._in_vector), self._parts(weights.trainable), strict=True))
        trainable = [part_of[id(variable)] for variable in self.model.trainable_variables]
        inputs = ops.cast(inputs, "float32")
        with backend.fastest_kernels(self.model, self.xla):
            return self.model.stateless_call(
                trainable, weights.others, inputs, training=training, return_losses=True
            )

    def read(self) -> Weights:
        """What the Keras model holds now."""
        vector = np.concatenate(
            [np.zeros(0, np.float32), *(each.numpy().ravel() for each in self._in_vector)]
        )
        return Weights(vector, [variable.numpy() for variable in self.model.non_trainable_variables])

    def write(self, weights: Weights) -> None:
        weights = backend.to_host(weights)
        for variable, part in zip(self._in_vector, np.split(weights.trainable, self._ends), strict=True):
            variable.assign(part.reshape(variable.shape))
        for variable, value in zip(self.model.non_trainable_variables, weights.others, strict=True):
            variable.assign(value)

    def logits(self, weights: Weights, inputs: np.ndarray) -> Any:
        """For up to PREDICTION_BATCH inputs, padded to that many: outside training, rows do not mix."""
        padding = [(0, PREDICTION_BATCH - len(inputs))] + [(0, 0)] * (inputs.ndim - 1)
        return self._logits(weights, backend.to_device(np.pad(inputs, padding)))

    def is_finite(self, weights: Weights) -> bool:
        """The loss alone may not show divergence: oneDNN's ReLU turns NaN into 0."""
        return bool(backend.to_host(self._finite(weights)))

    @property
    def _ends(self) -> list[int]:
        return list(itertools.accumulate(self._sizes))[:-1]

    def _parts(self, vector: Any) -> list[Any]:
        parts = ops.split(vector, self._ends) if self._ends else [vector][: len(self._sizes)]
        return [
            ops.reshape(part, variable.shape) for part, variable in zip(parts, self._in_vector, strict=True)
        ]


class Trainer:
    def __init__(self, model: PureModel, settings: StepSettings) -> None:
        self.model, self.settings = model, settings
        self.traces = 0
        self.step = backend.compiled(self.train_step, model.xla, consumes_first=True)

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

    def train_step(self, state: State, batch: Batch) -> State:
        self.traces += 1
        settings, (weights, others) = self.settings, state.weights
        inputs = warp_on_device(batch.inputs, batch.transforms) if settings.warp else batch.inputs
        scale = state.loss_scale.factor if settings.scale_loss else 1.0

        def loss_at(trainable: Any) -> tuple[Any, Any]:
            # Both of SAM's passes start from `others`, and so draw the same dropout masks.
            logits, moved, penalties = self.model(Weights(trainable, others), inputs, training=True)
            truth = ops.one_hot(batch.labels, logits.shape[-1], dtype="float32")
            losses = -ops.sum(truth * ops.log_softmax(logits), axis=-1)
            right = ops.cast(ops.equal(ops.argmax(logits, axis=-1), batch.labels), "float32")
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
        updated, loss_scale = (
            self._update(weights, state.slots, gradient, batch.learning_rate),
            state.loss_scale,
        )
        if settings.scale_loss:
            finite = ops.all(ops.isfinite(gradient))
            loss_scale = optimizers.next_loss_scale(loss_scale, finite)
            updated = keras.tree.map_structure(partial(ops.where, finite), updated, (weights, state.slots))
        return State(
            Weights(updated[0], list(moved)), updated[1], loss_scale, direction, state.totals + totals
        )

    def _update(self, weights: Any, slots: list[Any], gradient: Any, rate: Any) -> tuple[Any, list[Any]]:
        if self.settings.optimizer == "sgd":
            return optimizers.sgd(weights, slots, gradient, rate, self.settings.momentum)
        if self.settings.optimizer == "adamw" and self.settings.decay:
            weights = weights - self._decay(weights, self.settings.decay * rate)
        return optimizers.adam(weights, slots, gradient, rate)

    def _sharpness_aware(
        self, gradient_at: Any, state: State, batch: Batch, gradient: Any
    ) -> tuple[Any, Any]:
        def two_passes() -> tuple[Any, Any]:
            sharp = sam.sam_gradient(gradient_at, state.weights.trainable, gradient, batch.rho)
            return sharp, sam.flat_direction(gradient, sharp) if self.settings.look_sam else state.direction

        def one_pass() -> tuple[Any, Any]:
            return sam.look_sam_gradient(gradient, state.direction), state.direction

        return ops.cond(batch.second_pass, two_passes, one_pass) if self.settings.look_sam else two_passes()

    def _decay(self, weights: Any, rate: Any) -> Any:
        return ops.pad(weights[: self.model.decayed] * rate, [(0, self.model.size - self.model.decayed)])


def _all_finite(weights: Weights) -> Any:
    floats = [
        each for each in (weights.trainable, *weights.others) if keras.backend.is_float_dtype(each.dtype)
    ]
    return ops.all(ops.isfinite(ops.concatenate([ops.reshape(each, (-1,)) for each in floats])))


def _decays(variable: keras.Variable) -> bool:
    return "kernel" in variable.name
