"""One fit: its epochs, early stopping and checkpoints."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from keras import tree

from tfcyto.config.schema import TrainSettings
from tfcyto.iterables import batched
from tfcyto.runtime import backend
from tfcyto.runtime.model import Weights
from tfcyto.training import checkpoint
from tfcyto.training.epochs import plan_epoch, steps_per_epoch
from tfcyto.training.examples import Examples
from tfcyto.training.pipeline import Pipeline
from tfcyto.training.schedule import learning_rate
from tfcyto.training.step import State, Trainer, TrainingBatch

CHECKPOINT_SECONDS = 60.0
STACK_BYTES, MOST_STACKED = 4 * 1024**2, 32

# Told the steps done in this fit so far.
OnStep = Callable[[int], None]


@dataclass(frozen=True)
class Trained:
    weights: Weights
    history: list[dict[str, float]]
    kept_epoch: int
    diverged: bool


@dataclass(kw_only=True)
class Fit:
    trainer: Trainer
    settings: TrainSettings
    examples: Examples
    labels: np.ndarray  # each example's class, as a position
    train: np.ndarray
    validation: np.ndarray
    seed: list[int]
    pipeline: Pipeline | None = field(default_factory=Pipeline)  # None: batches cost nothing to make

    def run(self, checkpoint_file: Path, on_step: OnStep = lambda _: None) -> Trained:
        """Train from what the Keras model holds now, or from the checkpoint if there is one."""
        stops_early = self.settings.patience is not None
        reached = checkpoint.restore(checkpoint_file, self.trainer.start(), keeps_best=stops_early)
        history, saved_at = reached.history, time.monotonic()
        while not self._is_over(history):
            reached.state, row = self._epoch(reached.state, len(history), on_step)
            history.append(row)
            losses = [row["train_loss"], row.get("validation_loss", 0)]
            if not (np.isfinite(losses).all() and self.trainer.model.is_finite(reached.state.weights)):
                return Trained(reached.state.weights, history, len(history), diverged=True)
            if stops_early and _best_epoch(history) == len(history):
                reached.best = backend.to_host(reached.state.weights)
            if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                checkpoint.save(reached, checkpoint_file)
                saved_at = time.monotonic()
        if reached.best is not None:
            return Trained(backend.to_device(reached.best), history, _best_epoch(history), diverged=False)
        return Trained(reached.state.weights, history, len(history), diverged=False)

    def train_epoch(self, state: State, epoch: int) -> Iterator[tuple[State, int]]:
        """After each call to the trainer: the state, and how many steps that call took."""
        make = self._batch_maker(epoch)
        if self.pipeline:
            for batch in self.pipeline.batches(make, self.steps):
                yield (state := self.trainer.step(state, batch)), 1
            return
        # A step on a few features takes less time than a call to the back end, so one call takes many.
        size = int(
            np.clip(STACK_BYTES // sum(each.nbytes for each in tree.flatten(make(0))), 1, MOST_STACKED)
        )
        for batches in batched(map(make, range(self.steps)), size):
            filled = [*batches, *batches[:1] * (size - len(batches))]
            stack = tree.map_structure(lambda *each: np.stack(each) if size > 1 else each[0][None], *filled)
            state = self.trainer.steps(state, *backend.to_device((stack, np.int32(len(batches)))))
            yield state, len(batches)

    def _batch_maker(self, epoch: int) -> Callable[[int], TrainingBatch]:
        plan = plan_epoch(self.train, self.labels, self.settings, [*self.seed, epoch])

        def make(step: int) -> TrainingBatch:
            indices, transforms, done = plan.indices[step], plan.transforms[step], epoch * self.steps + step
            stains = plan.stains[step]
            return TrainingBatch(
                inputs=self.examples.training_inputs(indices, transforms, stains, [*self.seed, epoch, step]),
                labels=self.labels[indices].astype(np.int32),
                weights=plan.weights[step],
                transforms=transforms,
                stains=stains,
                learning_rate=np.array(self._rate(done), np.float32),
                rho=np.array(self.settings.sam_rho, np.float32),
                second_pass=np.array(done % self.settings.sam_every == 0),
            )

        return make

    def log_probabilities(self, weights: Weights, indices: np.ndarray) -> np.ndarray:
        """In float64, so that confident predictions keep their order rather than all round to 1."""
        logits = np.concatenate(
            list(self.examples.logits(self.trainer.model, weights, indices)), dtype=np.float64
        )
        with np.errstate(invalid="ignore"):
            return logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)

    @property
    def steps(self) -> int:
        return steps_per_epoch(len(self.train), self.settings.batch_size)

    def _rate(self, steps_done: int) -> float:
        settings = self.settings
        return float(
            learning_rate(settings.schedule, settings.learning_rate, steps_done, self.steps * settings.epochs)
        )

    def _is_over(self, history: list[dict[str, float]]) -> bool:
        patience = self.settings.patience
        waited = len(history) - _best_epoch(history) if patience and history else 0
        return len(history) >= self.settings.epochs or waited == patience

    def _epoch(self, state: State, epoch: int, on_step: OnStep) -> tuple[State, dict[str, float]]:
        started = time.monotonic()
        state = state._replace(totals=backend.to_device(np.zeros(2, np.float32)))
        done = epoch * self.steps
        for reached, taken in self.train_epoch(state, epoch):
            state, done = reached, done + taken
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
            scores = self.log_probabilities(state.weights, self.validation)
            row["validation_loss"] = float(-scores[np.arange(len(truth)), truth].mean())
            row["validation_accuracy"] = float((scores.argmax(axis=1) == truth).mean())
        return state, row | {"seconds": round(time.monotonic() - started, 3)}


def _best_epoch(history: list[dict[str, float]]) -> int:
    return int(np.argmin([row["validation_loss"] for row in history])) + 1
