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
    group_of = np.unique(groups, return_inverse=True)[1]
    size = int(group_of.max()) + 1

    def totals(values: np.ndarray) -> np.ndarray:
        """Over all images, and then without each group in turn."""
        by_group = np.zeros((size + 1, *values.shape[1:]))
        np.add.at(by_group, group_of + 1, values)
        return by_group.sum(axis=0) - by_group

    counts, one_hot = totals(np.ones(images)), np.eye(len(places))
    with np.errstate(divide="ignore", invalid="ignore"):
        observed = totals(distance[first, second]) / counts
        by_chance = ((totals(one_hot[first]) @ distance) * totals(one_hot[second])).sum(axis=1) / counts**2
        expected = by_chance if beyond_chance else np.ones(size + 1)
        values = np.where(expected > 0, 1 - observed / expected, np.nan)
    value, left_out = float(values[0]), values[1:]
    if size < LEAST_GROUPS or np.isnan(values).any():
        return Estimate(value, groups=size)
    # The jackknife's variance, as the number of independent images that would give it. Wilson's interval for that
    # many stays in range, and is not empty when the raters always agree.
    variance = (size - 1) * left_out.var() * expected[0] ** 2
    spread = observed[0] * (1 - observed[0])
    effective = spread / variance if min(variance, spread) > NOISE**2 else images
    if not beyond_chance:
        effective = min(effective, images)
    least, most = wilson_interval(observed[0], stdtrit(size - 1, 1 - ALPHA / 2) ** 2 / effective)
    return Estimate(value, max(1 - most / expected[0], -1.0), 1 - least / expected[0], groups=size)
