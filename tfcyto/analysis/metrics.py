"""From probabilities to decisions, from images to patients, and from a table of predictions to metrics.csv."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfcyto.analysis.scoring import METRICS, Cases, score_all


def decide(
    probabilities: np.ndarray, classes: Sequence[str], positive: str | None, threshold: float | None
) -> np.ndarray:
    """The index of the likeliest class. With a threshold: the positive class from there up, else another."""
    if threshold is None or np.isnan(threshold) or positive is None:
        return probabilities.argmax(axis=1)
    index = list(classes).index(positive)
    chances = np.array(probabilities, float)
    chances[:, index] = np.where(chances[:, index] >= threshold, np.inf, -np.inf)
    return chances.argmax(axis=1)


def class_indices(names: Sequence[str] | np.ndarray | pd.Series, classes: Sequence[str]) -> np.ndarray:
    indices = pd.Index(classes).get_indexer(names)
    if (indices < 0).any():
        raise ValueError(f"'{np.asarray(names)[indices < 0][0]}' is not one of the classes {list(classes)}")
    return indices


def cases_of(predictions: pd.DataFrame, classes: Sequence[str], positive: str | None) -> Cases:
    """From the columns label, p_<class> and prediction. Without the last, the likeliest class is taken."""
    probabilities = predictions[[f"p_{name}" for name in classes]].to_numpy(float)
    predicted = (
        class_indices(predictions["prediction"], classes)
        if "prediction" in predictions
        else probabilities.argmax(axis=1)
    )
    index = None if positive is None else list(classes).index(positive)
    return Cases(class_indices(predictions["label"], classes), probabilities, predicted, index)


def worst_labels(labels: np.ndarray, groups: np.ndarray, positive: int | None) -> np.ndarray:
    """Each group's label: the positive class if any of its images has it, or else the last class it has."""
    worst = np.zeros(groups.max() + 1, int)
    np.maximum.at(worst, groups, labels)
    if positive is not None:
        worst[groups[labels == positive]] = positive
    return worst


def aggregate_probabilities(
    probabilities: np.ndarray, groups: np.ndarray, positive: int | None, aggregate: str
) -> np.ndarray:
    """A row for each group (numbered from 0): the mean of its images, or of its most suspicious ones.

    Suspicion is the positive class's probability or, with none, the expected position among the classes.
    """
    if aggregate != "mean":
        most = 1 if aggregate == "max" else int(aggregate.removeprefix("top"))
        grades = np.arange(probabilities.shape[1])
        suspicion = probabilities @ grades if positive is None else probabilities[:, positive]
        order = np.lexsort((-suspicion, groups))
        kept = order[np.arange(len(order)) - groups[order].searchsorted(groups[order]) < most]
        probabilities, groups = probabilities[kept], groups[kept]
    sums = np.column_stack([np.bincount(groups, column) for column in probabilities.T])
    return sums / np.bincount(groups)[:, None]


def by_group(cases: Cases, groups: np.ndarray, aggregate: str, threshold: float | None = None) -> Cases:
    """One case for each group, in the sorted order of `groups`."""
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    if len(first) == len(groups):
        return cases.take(first)
    probabilities = aggregate_probabilities(cases.probabilities, groups, cases.positive, aggregate)
    names = [str(index) for index in range(cases.classes)]
    predicted = decide(
        probabilities, names, None if cases.positive is None else str(cases.positive), threshold
    )
    return Cases(worst_labels(cases.labels, groups, cases.positive), probabilities, predicted, cases.positive)


def fit_thresholds(fits: pd.DataFrame | None, keys: Sequence[str]) -> dict[tuple, float]:
    """The thresholds in a table of fits, by the values of `keys`."""
    if fits is None or "threshold" not in fits:
        return {}
    return fits.dropna(subset="threshold").set_index(list(keys))["threshold"].to_dict()


def metrics_table(
    predictions: pd.DataFrame,
    classes: Sequence[str],
    positive: str | None,
    aggregate: str = "mean",
    thresholds: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """Every metric of every fit, by image and by group. `thresholds` is the table of fits."""
    fit_keys = [key for key in ("arm", "repeat", "fold", "train_set") if key in predictions]
    keys = [*fit_keys, *(["test_set"] if "test_set" in predictions else [])]
    cases, groups = cases_of(predictions, classes, positive), pd.factorize(predictions["group"])[0]
    threshold_of = fit_thresholds(thresholds, fit_keys)
    rows = []
    for key, members in sorted(predictions.groupby(keys).indices.items(), key=lambda item: item[1][0]):
        images = cases.take(members)
        patients = by_group(images, groups[members], aggregate, threshold_of.get(key[: len(fit_keys)]))
        for level, scored in (("image", images), ("group", patients)):
            rows.append([*key, level, *score_all(scored).values(), len(scored.labels)])
    return pd.DataFrame(rows, columns=[*keys, "level", *METRICS, "n"])
