"""Timing a few steps of a fit, from which a dry run estimates a whole study."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfcyto.runtime import backend
from tfcyto.runtime.model import PREDICTION_BATCH
from tfcyto.training.fit import Fit
from tfcyto.training.step import State

TIMED_STEPS = 5


@dataclass(frozen=True)
class Sample:
    """A few images that stand in for the cache, which a dry run does not fill."""

    pixels: np.ndarray

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self.pixels[indices % len(self.pixels)]


def seconds_to_score_an_image(fit: Fit) -> float:
    weights = fit.trainer.start().weights
    for _ in ("tracing", "timed"):
        started = time.monotonic()
        fit.log_probabilities(weights, np.arange(PREDICTION_BATCH))
    return (time.monotonic() - started) / PREDICTION_BATCH


def seconds_for_a_step(fit: Fit) -> float:
    def calls(state: State) -> Iterator[tuple[State, int]]:
        for epoch in itertools.count():
            for reached, taken in fit.train_epoch(state, epoch):
                yield (state := reached), taken

    training = calls(fit.trainer.start())
    for number in (2, max(TIMED_STEPS, fit.settings.sam_every)):
        started, steps = time.monotonic(), 0
        for state, taken in itertools.islice(training, number):
            steps += taken
            backend.to_host(state.totals)
    return (time.monotonic() - started) / steps
