"""Timing a few steps of a fit, from which a dry run estimates a whole study."""

import itertools
import time
from dataclasses import dataclass

import numpy as np

from tfcyto.runtime import backend
from tfcyto.runtime.model import PREDICTION_BATCH
from tfcyto.training.fit import Fit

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
    state, batches = fit.trainer.start(), itertools.chain.from_iterable(map(fit.batches, itertools.count()))
    for steps in (2, max(TIMED_STEPS, fit.settings.sam_every)):
        started = time.monotonic()
        for batch in itertools.islice(batches, steps):
            state = fit.trainer.step(state, batch)
        backend.to_host(state.totals)
    return (time.monotonic() - started) / steps
