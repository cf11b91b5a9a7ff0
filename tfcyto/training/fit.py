"""One fit: its epochs, early stopping and checkpoints."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from tfcyto.config.schema import TrainSettings
from tfcyto.runtime import backend
from tfcyto.training import checkpoint
from tfcyto.training.augment import warp_on_host
from tfcyto.training.epochs import plan_epoch, steps_per_epoch
from tfcyto.training.pipeline import Pipeline
from tfcyto.training.schedule import learning_rate
from tfcyto.training.step import PREDICTION_BATCH, Batch, PureModel, State, Trainer, Weights

CHECKPOINT_SECONDS = 60.0

# Told the steps done in this fit so far.
OnStep = Callable[[int], None]


class Inputs(Protocol):
    """Cached images, or the features that a frozen backbone gave for them."""

    def __getitem__(self, indices: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Trained:
    weights: Weights
    history: list[dict[str, float]]
    kept_epoch: int
    diverged: bool


@dataclass
class Fit:
    trainer: Trainer
    settings: TrainSettings
    inputs: Inputs
    labels: np.ndarray  # each image's class, as a position
    train: np.ndarray
    validation: np.ndarray
    seed: list[int]
    pipeline: Pipeline | None = field(default_factory=Pipeline)  # None: batches cost nothing to make

    def run(self, checkpoint_file: Path, on_step: OnStep = lambda _: None) -> Trained:
        """Train from what the Keras model holds now, or from the checkpoint if there is one."""
        stops_early = self.settings.patience is not None
        progress = checkpoint.restore(checkpoint_file, self.trainer.start(), keeps_best=stops_early)
        history, saved_at = progress.history, time.monotonic()
        while not self._is_over(history):
            progress.state, row = self._epoch(progress.state, len(history), on_step)
            history.append(row)
            losses = [row["train_loss"], row.get("validation_loss", 0)]
            if not (np.isfinite(losses).all() and self.trainer.model.is_finite(progress.state.weights)):
                return Trained(progress.state.weights, history, len(history), diverged=True)
            if stops_early and _best_epoch(history) == len(history):
                progress.best = backend.to_host(progress.state.weights)
            if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                checkpoint.save(progress, checkpoint_file)
                saved_at = time.monotonic()
        if progress.best is not None:
            return Trained(backend.to_device(progress.best), history, _best_epoch(history), diverged=False)
        return Trained(progress.state.weights, history, len(history), diverged=False)

    def batches(self, epoch: int) -> Iterator[Batch]:
        plan = plan_epoch(self.train, self.labels, self.settings, [*self.seed, epoch])
        on_host = self.settings.augment.active and not self.trainer.settings.warp

        def make(step: int) -> Batch:
            indices, transforms, done = plan.indices[step], plan.transforms[step], epoch * self.steps + step
            inputs = self.inputs[indices]
            return Batch(
                inputs=warp_on_host(inputs, transforms) if on_host else inputs,
                labels=self.labels[indices].astype(np.int32),
                weights=plan.weights[step],
                transforms=transforms,
                learning_rate=np.array(self._rate(done), np.float32),
                rho=np.array(self.settings.sam_rho, np.float32),
                second_pass=np.array(done % self.settings.sam_every == 0),
            )

        if self.pipeline is None:
            return (backend.to_device(make(step)) for step in range(self.steps))
        return self.pipeline.batches(make, self.steps)

    @property
    def steps(self) -> int:
        return steps_per_epoch(len(self.train), self.settings.batch_size)

    def _rate(self, steps_done: int) -> float:
        progress = steps_done / (self.steps * self.settings.epochs)
        return learning_rate(self.settings.schedule, self.settings.learning_rate, progress)

    def _is_over(self, history: list[dict[str, float]]) -> bool:
        patience = self.settings.patience
        waited = len(history) - _best_epoch(history) if patience and history else 0
        return len(history) >= self.settings.epochs or waited == patience

    def _epoch(self, state: State, epoch: int, on_step: OnStep) -> tuple[State, dict[str, float]]:
        started = time.monotonic()
        state = state._replace(totals=backend.to_device(np.zeros(2, np.float32)))
        for done, batch in enumerate(self.batches(epoch), epoch * self.steps + 1):
            state = self.trainer.step(state, batch)
            on_step(done)
        loss, accuracy = backend.to_host(state.totals) / (self.steps * self.settings.batch_size)
        row = {
            "epoch": epoch + 1,
            "learning_rate": self._rate(epoch * self.steps),
            "train_loss": float(loss),
            "train_accuracy": float(accuracy),
        }
        if len(self.validation):
            truth = self.labels[self.validation]
            scores = log_probabilities(self.trainer.model, state.weights, self.inputs, self.validation)
            row["validation_loss"] = float(-scores[np.arange(len(truth)), truth].mean())
            row["validation_accuracy"] = float((scores.argmax(axis=1) == truth).mean())
        return state, row | {"seconds": round(time.monotonic() - started, 3)}


def log_probabilities(model: PureModel, weights: Weights, inputs: Inputs, indices: np.ndarray) -> np.ndarray:
    """In float64, so that confident predictions keep their order rather than all round to 1."""
    logits = np.concatenate(list(outputs(model, weights, inputs, indices))).astype(np.float64)
    with np.errstate(invalid="ignore"):
        return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)


def outputs(model: PureModel, weights: Weights, inputs: Inputs, indices: np.ndarray) -> Iterator[np.ndarray]:
    """A batch at a time. The next is sent before the last is fetched, so that a GPU need not wait."""
    sent: list[tuple[Any, int]] = []
    for start in range(0, len(indices) + PREDICTION_BATCH, PREDICTION_BATCH):
        batch = indices[start : start + PREDICTION_BATCH]
        if len(batch):
            sent.append((model.logits(weights, inputs[batch]), len(batch)))
        if start:
            tensor, length = sent.pop(0)
            yield backend.to_host(tensor)[:length]


def _best_epoch(history: list[dict[str, float]]) -> int:
    return int(np.argmin([row["validation_loss"] for row in history])) + 1
