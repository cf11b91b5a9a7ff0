"""Turning a network's outputs into probabilities that come true as often as they say."""

from typing import Self

import numpy as np
from pydantic import Field

from tfcyto.folder.record import Stored

SMALLEST = 1e-30
# A patient's images are alike, so however many they are, they count as a few independent ones.
IMAGES_PER_PATIENT = 5
# The SDs of the priors that hold a fit on few patients near its start.
LOG_SCALE_SD, SHIFT_SD = 1.0, 2.0


class Calibration(Stored):
    """softmax(scale × log p + shifts). With two classes this is Platt's scaling, and keeps the cases' order."""

    scale: float = Field(default=1.0, gt=0)
    shifts: tuple[float, ...]

    @classmethod
    def standardising(cls, probabilities: np.ndarray) -> Self:
        """For two classes: gives the log odds a mean of 0 and an SD of 1."""
        log_odds = np.diff(np.log(np.maximum(probabilities, SMALLEST)))
        scale = 1 / max(float(log_odds.std()), 1e-6)
        return cls(scale=scale, shifts=(0, -scale * float(log_odds.mean())))

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return self.scale * np.log(np.maximum(probabilities, SMALLEST, dtype=float)) + self.shifts

    def __call__(self, probabilities: np.ndarray) -> np.ndarray:
        if not len(probabilities):
            return probabilities
        # Not SciPy's softmax, whose import would add a tenth to the time of predicting one image.
        logits = self.logits(probabilities)
        odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
        return odds / odds.sum(axis=-1, keepdims=True)

    def refitted(self, probabilities: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> "Calibration":
        """The likeliest calibration for these held-out cases, starting from this one."""
        from scipy.optimize import minimize

        if len(np.unique(labels)) < 2:
            return self
        logits, truth = self.logits(probabilities), labels[:, None] == np.arange(len(self.shifts))
        logits -= logits.mean(axis=1, keepdims=True)
        weight = min(1, IMAGES_PER_PATIENT * len(np.unique(groups)) / len(labels))
        precision = 1 / np.array([LOG_SCALE_SD, *[SHIFT_SD] * len(self.shifts)]) ** 2

        def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
            scaled = np.exp(values[0]) * logits
            logs = scaled + values[1:]
            logs -= np.logaddexp.reduce(logs, axis=1, keepdims=True)
            errors = np.exp(logs) - truth
            gradient = np.array([(errors * scaled).sum(), *errors.sum(axis=0)])
            penalty = precision @ values**2 / 2
            return penalty - weight * logs[truth].sum(), precision * values + weight * gradient

        bounds = [(-10, 10), *[(None, None)] * len(self.shifts)]
        found = minimize(loss, np.zeros(len(precision)), jac=True, method="L-BFGS-B", bounds=bounds).x
        factor = np.exp(found[0])
        return Calibration(
            scale=factor * self.scale, shifts=tuple(factor * np.array(self.shifts) + found[1:])
        )
