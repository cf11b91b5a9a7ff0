"""The metrics, on arrays. docs/statistics.md defines each, and the tests hold them to scikit-learn's.

Each but PR-AUC can be had with every group left out in turn, in one pass: the jackknife needs that for
thousands of groups and runs, which is why they are not scikit-learn's own functions.
"""

import numpy as np

from tfcyto.analysis.predictions import Predictions

OF_PROBABILITIES = frozenset({"auc", "pr_auc", "brier"})


def score(cases: Predictions, metric: str) -> float:
    """NaN where the metric is undefined, as when it needs a class that none of the cases has."""
    if metric not in cases.cache:
        cases.cache.update({name: float(each[0]) for name, each in _scores(cases, metric, None).items()})
    return cases.cache[metric]


def mean_score(fits: list[Predictions], metric: str) -> float:
    """Over the fits where the metric is defined."""
    defined = [value for fit in fits if not np.isnan(value := score(fit, metric))]
    return float(np.mean(defined)) if defined else np.nan


def leave_one_out(cases: Predictions, metric: str, groups: np.ndarray) -> np.ndarray:
    """The score without each group in turn. Groups are numbered from 0, with none missing."""
    return _scores(cases, metric, groups)[metric]


def _scores(cases: Predictions, metric: str, groups: np.ndarray | None) -> dict[str, np.ndarray]:
    """The metric, with any others that come from the same counts."""
    if metric not in OF_PROBABILITIES and (cases.predicted < 0).any():
        return {metric: np.full(1 if groups is None else groups.max() + 1, np.nan)}
    with np.errstate(invalid="ignore", divide="ignore"):
        if metric == "accuracy":
            return {metric: _mean(cases.labels == cases.predicted, groups)}
        if metric not in OF_PROBABILITIES:
            return _from_counts(cases, groups)
        if metric == "brier":
            errors = (cases.probabilities - (cases.labels[:, None] == np.arange(cases.classes))) ** 2
            return {metric: _mean(errors.sum(axis=1) / (2 if cases.classes == 2 else 1), groups)}
        area = _auc if metric == "auc" else _average_precision
        only = cases.positive if cases.classes == 2 else None
        indices = range(cases.classes) if only is None else [only]
        areas = [area(cases.probabilities[:, k], cases.labels == k, groups) for k in indices]
        return {metric: np.add.reduce(areas) / len(areas)}


def _total(values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The sum of all, or the sums without each group."""
    if groups is None:
        return np.array([values.sum()], float)
    # Summed from the groups, so that leaving out an only group gives exactly 0.
    by_group = np.bincount(groups, values)
    return by_group.sum() - by_group


def _mean(values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    return _total(values, groups) / _total(np.ones(len(values)), groups)


def _by_class(
    index: np.ndarray, weights: np.ndarray | None, classes: int, groups: np.ndarray | None
) -> np.ndarray:
    whole = np.bincount(index, weights, classes).astype(float)[None]
    if groups is None:
        return whole
    size = (groups.max() + 1) * classes
    return whole - np.bincount(groups * classes + index, weights, size).reshape(-1, classes)


def _from_counts(cases: Predictions, groups: np.ndarray | None) -> dict[str, np.ndarray]:
    classes = cases.classes
    actual = _by_class(cases.labels, None, classes, groups)
    called = _by_class(cases.predicted, None, classes, groups)
    hits = _by_class(cases.labels, cases.labels == cases.predicted, classes, groups)
    size, right = actual.sum(axis=1), hits.sum(axis=1)
    others = size[:, None] - actual
    rejections = others - called + hits

    def macro(values: np.ndarray) -> np.ndarray:
        return np.where((actual > 0).all(axis=1), values.mean(axis=1), np.nan)

    def clinical(values: np.ndarray) -> np.ndarray:
        return macro(values) if cases.positive is None else values[:, cases.positive]

    # A model that never names a class gets 0 for it, as in scikit-learn. Skipping it would reward the failure.
    precision = np.where(called > 0, hits / called, 0)
    spread_actual, spread_called = size**2 - (actual**2).sum(axis=1), size**2 - (called**2).sum(axis=1)
    mcc = (right * size - (actual * called).sum(axis=1)) / np.sqrt(spread_actual * spread_called)
    places = np.argsort(cases.grades or range(classes))
    distance = np.subtract.outer(places, places) ** 2.0
    ordered = cases.grades is not None or classes == 2
    by_chance = ((actual @ distance) * called).sum(axis=1) / size
    kappa = 1 - _total(distance[cases.labels, cases.predicted], groups) / by_chance
    return {
        "balanced_accuracy": macro(hits / actual),
        "precision": macro(precision),
        "recall": macro(hits / actual),
        "sensitivity": clinical(hits / actual),
        "specificity": clinical(rejections / others),
        "f1": macro(2 * hits / (actual + called)),
        "f2": macro(5 * hits / (4 * actual + called)),
        "mcc": np.where(spread_actual > 0, np.where(spread_called > 0, mcc, 0), np.nan),
        "ppv": clinical(hits / called),
        "npv": clinical(rejections / (size[:, None] - called)),
        "kappa": np.where((spread_actual > 0) & ordered, kappa, np.nan),
    }


def _below(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How many of `others` each value exceeds, a tie counting a half."""
    others = np.sort(others)
    return (others.searchsorted(values, "left") + others.searchsorted(values, "right")) / 2


def centred_ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their rank, and the ranks sum to 0."""
    return _below(values, values) - len(values) / 2


def placements(scores: np.ndarray, is_case: np.ndarray) -> np.ndarray:
    """For each case or control, the share of the other side that it is ranked rightly against."""
    cases, controls, shares = scores[is_case], scores[~is_case], np.empty(len(scores))
    shares[is_case] = _below(cases, controls) / len(controls)
    shares[~is_case] = 1 - _below(controls, cases) / len(cases)
    return shares


def _auc(scores: np.ndarray, is_case: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    cases, controls = scores[is_case], scores[~is_case]
    wins = _below(cases, controls)
    if groups is None:
        return wins.sum(keepdims=True) / (len(cases) * len(controls))
    pairs = _total(is_case, groups) * _total(~is_case, groups)
    # Leaving a group out removes its cases' wins and its controls' losses. A pair within it is among both.
    ranks = np.unique(scores, return_inverse=True)[1]
    keys, starts = groups * len(scores) + ranks, groups[is_case] * len(scores) - 0.5
    within = _below(keys[is_case], keys[~is_case]) - _below(starts, keys[~is_case])
    removed = np.empty(len(scores))
    removed[is_case], removed[~is_case] = wins - within, len(cases) - _below(controls, cases)
    return (wins.sum() - np.bincount(groups, removed)) / pairs


def _average_precision(scores: np.ndarray, is_case: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    is_case = is_case[order]

    def area(kept: np.ndarray) -> float:
        found, called = np.cumsum(is_case & kept)[ends], np.cumsum(kept)[ends]
        if not len(ends) or found[-1] in (0, called[-1]):
            return np.nan
        return np.diff(found, prepend=0) @ (found / np.maximum(called, 1)) / found[-1]

    if groups is None:
        return np.array([area(np.ones(len(scores), bool))])
    return np.array([area(groups[order] != group) for group in range(groups.max() + 1)])
