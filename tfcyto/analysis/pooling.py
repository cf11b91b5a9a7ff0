"""From a patient's or a slide's images to one score and one label. Groups are numbered from 0."""

from collections.abc import Sequence

import numpy as np

from tfcyto.config.aggregates import parse_aggregate

UNKNOWN = -1  # in place of a class: no label or decision can be given

# Classes by index, in sets from the mildest to the worst. A threshold lies between each set and the next.
Tiers = Sequence[Sequence[int]]


def pool(values: np.ndarray, groups: np.ndarray, aggregate: str) -> np.ndarray:
    """One value for each group, from a probability for each image."""
    kind, number = parse_aggregate(aggregate)
    sizes = np.bincount(groups)
    if kind == "power":
        # Taken relative to the group's highest, so that a high power of small values is not lost as 0.
        highest = np.full(len(sizes), np.finfo(float).tiny)
        np.maximum.at(highest, groups, values)
        return highest * (np.bincount(groups, (values / highest[groups]) ** number) / sizes) ** (1 / number)
    order = np.lexsort((-values, groups))
    groups, wanted = groups[order], np.full(len(sizes), number) if kind == "top" else sizes * number / 100
    # A share of 2.5 images is the first two and half of the third.
    weights = np.clip(wanted[groups] - (np.arange(len(order)) - groups.searchsorted(groups)), 0, 1)
    return np.bincount(groups, weights * values[order]) / np.bincount(groups, weights)


def pool_classes(
    probabilities: np.ndarray, groups: np.ndarray, tiers: Tiers, aggregates: Sequence[str]
) -> dict[str, np.ndarray]:
    """For each aggregate: groups × classes, each row summing to 1.

    What is pooled is the probability of a tier or any worse one. The classes of one tier share its score as
    their mean probabilities do.
    """
    shares = (
        np.column_stack([np.bincount(groups, column) for column in probabilities.T]) + np.finfo(float).tiny
    )
    for tier in map(list, tiers):
        shares[:, tier] /= shares[:, tier].sum(axis=1, keepdims=True)
    columns, places = tier_or_worse(probabilities, tiers).T, tier_of(np.arange(shares.shape[1]), tiers)
    scores = {}
    for aggregate in aggregates:
        pooled = [pool(column, groups, aggregate) for column in columns]
        at_least = np.column_stack([np.ones(len(shares)), *pooled, np.zeros(len(shares))])
        scores[aggregate] = shares * np.maximum(at_least[:, places] - at_least[:, places + 1], 0)
    return scores


def minmax_ensemble(votes: np.ndarray, positive: int) -> np.ndarray:
    """From models × images × classes: the highest probability of the positive class and the lowest of each
    other class, scaled to sum to 1."""
    extremes = np.where(np.arange(votes.shape[2]) == positive, votes.max(axis=0), votes.min(axis=0))
    return extremes / extremes.sum(axis=1, keepdims=True)


def tier_or_worse(scores: np.ndarray, tiers: Tiers) -> np.ndarray:
    """A column for each tier but the mildest."""
    own = np.column_stack([scores[:, list(tier)].sum(axis=1, dtype=float) for tier in tiers])
    return own[:, ::-1].cumsum(axis=1)[:, ::-1][:, 1:]


def tiers_of(classes: int, positive: int | None, grades: Sequence[int] | None = None) -> Tiers:
    """Each grade is a tier. Without grades the classes are one, apart from the positive class, which is last."""
    others = [index for index in (grades or range(classes)) if index != positive]
    mild = tuple((index,) for index in others) if grades else (tuple(others),)
    return mild if positive is None else (*mild, (positive,))


def tier_of(labels: np.ndarray, tiers: Tiers) -> np.ndarray:
    place = {index: at for at, tier in enumerate(tiers) for index in tier}
    return np.array([*(place[index] for index in range(len(place))), UNKNOWN])[labels]


def worst_labels(labels: np.ndarray, groups: np.ndarray, tiers: Tiers) -> np.ndarray:
    """Each group's worst label. UNKNOWN if it has none, or if two classes of one tier could each be the worst."""
    places, worst = tier_of(labels, tiers), np.full(groups.max() + 1, UNKNOWN)
    np.maximum.at(worst, groups, places)
    deciding = places == worst[groups]
    worst[groups[deciding]] = labels[deciding]
    worst[groups[deciding & (labels != worst[groups])]] = UNKNOWN
    return worst


def has_mixed_labels(labels: np.ndarray, groups: np.ndarray) -> bool:
    """Whether some group's images differ in their labels."""
    label_of = np.zeros(groups.max(initial=0) + 1, labels.dtype)
    label_of[groups] = labels
    return bool((label_of[groups] != labels).any())
