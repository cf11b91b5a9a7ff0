"""Thresholds from held-out scores: Youden's point, and the one for each target sensitivity."""

import math
from typing import Self

import numpy as np
from pydantic import Field

from tfcyto.analysis.scoring import centred_ranks
from tfcyto.errors import UserError
from tfcyto.folder.record import Stored

TARGETS = np.linspace(0, 1, 101)
ROUNDING = 1e-12


class Threshold(Stored):
    """A case is positive from the threshold up."""

    youden: float
    by_sensitivity: tuple[float, ...] = Field(min_length=len(TARGETS), max_length=len(TARGETS))
    positives: int  # the patients that it was set on
    negatives: int

    @classmethod
    def set_on(cls, scores: np.ndarray, is_positive: np.ndarray, groups: np.ndarray) -> Self | None:
        """None unless there are cases on both sides."""
        if is_positive.all() or not is_positive.any():
            return None
        return cls(
            youden=_youden(scores, is_positive),
            by_sensitivity=tuple(_by_sensitivity(scores, is_positive, groups).tolist()),
            positives=int(np.count_nonzero(np.bincount(groups[is_positive]))),
            negatives=int(np.count_nonzero(np.bincount(groups[~is_positive]))),
        )

    def at(self, target: float | None) -> float:
        """For a target sensitivity or, with none, Youden's point."""
        return self.youden if target is None else float(np.interp(target, TARGETS, self.by_sensitivity))


def reaches(scores: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
    """Equal scores can differ in their last digit, by the order in which their images were added up."""
    return scores >= threshold * (1 - ROUNDING)


def positives_needed(target: float) -> int:
    """With fewer, even a threshold that misses none of them is expected to fall short of the target."""
    return max(2, math.ceil(target / (1 - target) - 1e-9))


def check_target(target: float | None, positive: str | None) -> None:
    if target is not None and not 0 < target < 1:
        raise UserError(
            f"--target-sensitivity is {target:g}. Expected a share between 0 and 1, such as 0.95."
        )
    if target is not None and positive is None:
        raise UserError("--target-sensitivity needs a positive class, which is the class that it refers to.")


def _between(low: float, high: float) -> float:
    """Halfway in log odds, which treats scores near 0 and near 1 alike."""
    ends = np.clip([low, high], 1e-9, 1 - 1e-9)
    odds = np.sqrt(np.prod(ends / (1 - ends)))
    middle = float(odds / (1 + odds))
    return middle if low < middle < high else (low + high) / 2


def _youden(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """Where sensitivity plus specificity is highest. Of several such places, the middle one."""
    values, place = np.unique(scores, return_inverse=True)
    if len(values) == 1:
        return float(values[0])
    steps = np.where(is_positive, -1 / is_positive.sum(), 1 / (~is_positive).sum())
    index = np.bincount(place, steps).cumsum()[:-1]
    best = np.flatnonzero(index >= index.max() - 1e-9)
    at = best[(len(best) - 1) // 2]
    return _between(values[at], values[at + 1])


def _by_sensitivity(scores: np.ndarray, is_positive: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The thresholds that reach each of TARGETS on new patients, on average.

    Of n independent positives, a new one falls below the k-th lowest with the chance k / (n + 1). Images of
    one patient are not independent, so n is their number divided by the design effect of their ranks.
    """
    found, missed = scores[is_positive], 1 - TARGETS
    ranks = centred_ranks(found)
    design_effect = (np.bincount(groups[is_positive], ranks) ** 2).sum() / max(ranks @ ranks, ROUNDING)
    shares = missed - (0.5 - missed) * max(design_effect, 1) / len(found)
    thresholds = np.interp(shares * len(found) - 0.5, np.arange(len(found)), np.sort(found))
    # A target too high for so few positives gets what is to be had at no cost in specificity.
    below = scores[scores < found.min()]
    if len(below):
        thresholds[shares * len(found) < 0.5 - 1e-9] = _between(below.max(), found.min())
    return thresholds
