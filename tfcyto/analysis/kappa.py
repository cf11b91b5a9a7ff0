"""How well two raters agree, with 95% intervals that allow for the images of one patient being alike."""

import numpy as np
from scipy.special import stdtrit

from tfcyto.analysis.intervals import ALPHA, LEAST_GROUPS, NOISE, Estimate, wilson_interval


def equal_answers(first: np.ndarray, second: np.ndarray, groups: np.ndarray) -> Estimate:
    """The share of images with the same answer. Answers and groups are numbered from 0."""
    return _agreement(first, second, groups, quadratic=False, beyond_chance=False)


def kappa(first: np.ndarray, second: np.ndarray, groups: np.ndarray, quadratic: bool = False) -> Estimate:
    """Cohen's kappa. With `quadratic` weights, an answer's number is its place among the grades."""
    return _agreement(first, second, groups, quadratic=quadratic, beyond_chance=True)


def _agreement(
    first: np.ndarray, second: np.ndarray, groups: np.ndarray, *, quadratic: bool, beyond_chance: bool
) -> Estimate:
    """Each measure is 1 less the mean distance between two answers, over the distance that it is held against."""
    images = len(first)
    if not images:
        return Estimate()
    places = np.arange(max(first.max(), second.max(), 1) + 1)
    distance = (np.subtract.outer(places, places) / places[-1]) ** 2 if quadratic else 1 - np.eye(len(places))
    one_hot = np.eye(len(places))

    def jackknife(unit_of: np.ndarray) -> tuple[float, float, float]:
        """The mean distance, the one that it is held against, and the variance of their ratio."""
        counts = _totals(np.ones(images), unit_of)
        of_first, of_second = (_totals(one_hot[answers], unit_of) for answers in (first, second))
        with np.errstate(divide="ignore", invalid="ignore"):
            observed = _totals(distance[first, second], unit_of) / counts
            by_chance = ((of_first @ distance) * of_second).sum(axis=1) / counts**2
            expected = by_chance if beyond_chance else np.ones_like(counts)
            left_out = (observed / expected)[1:]
            return float(observed[0]), float(expected[0]), float((len(left_out) - 1) * left_out.var())

    names, group_of = np.unique(groups, return_inverse=True)
    observed, expected, variance = jackknife(group_of)
    value = 1 - observed / expected if expected else np.nan
    if len(names) < LEAST_GROUPS or np.isnan(variance):
        return Estimate(value, groups=len(names))
    # A few patients may by luck vary less than independent images would.
    variance = max(variance, jackknife(np.arange(images))[2]) * expected**2
    # Wilson's interval, for the number of images that would give this variance, stays in range. It is not empty
    # when the raters always agree.
    spread = observed * (1 - observed)
    effective = spread / variance if min(variance, spread) > NOISE**2 else images
    least, most = wilson_interval(observed, stdtrit(len(names) - 1, 1 - ALPHA / 2) ** 2 / effective)
    return Estimate(value, max(1 - most / expected, -1.0), 1 - least / expected, groups=len(names))


def _totals(values: np.ndarray, unit_of: np.ndarray) -> np.ndarray:
    """Sums over all images, and then without each unit in turn."""
    by_unit = np.zeros((unit_of.max() + 2, *values.shape[1:]))
    np.add.at(by_unit, unit_of + 1, values)
    return by_unit.sum(axis=0) - by_unit
