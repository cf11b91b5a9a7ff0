"""How many patients a metric really rests on. A rare class or a few large patients make it fewer than all."""

from dataclasses import dataclass

import numpy as np

from tfcyto.analysis.predictions import Predictions


@dataclass(frozen=True)
class CohortSize:
    blocks: np.ndarray  # every one that was tested, sorted
    support: float  # the size of a balanced cohort that would be as informative
    scarcest: int  # blocks on the side of the metric that has fewest
    effective: float  # Kish's effective number on the thinnest side, times the number of sides


def cohort_size(fits: list[Predictions], metric: str, difference: bool) -> CohortSize:
    """`fits` have one test part each."""
    blocks, block_of = np.unique(np.concatenate([fit.blocks for fit in fits]), return_inverse=True)
    part_of = np.repeat(np.arange(len(fits)), [len(fit.blocks) for fit in fits])
    counts, effective = [], []
    for side in filter(np.any, _sides(fits, metric, difference)):
        parts = part_of[side]
        weights = np.bincount(block_of[side], 1 / np.bincount(parts)[parts])
        counts.append(np.count_nonzero(weights))
        effective.append(weights.sum() ** 2 / (weights**2).sum())
    balanced = len(counts) ** 2 / (1 / np.array(counts)).sum()
    support = len(blocks) if metric in ("accuracy", "brier") else min(len(blocks), balanced)
    return CohortSize(blocks, float(support), int(min(counts)), float(len(counts) * min(effective)))


def peers(fit: Predictions, metric: str, units: np.ndarray) -> np.ndarray:
    """For each unit, how many units are on its scarcest side of the metric. `units` numbers the cases' from 0."""
    fewest = np.full(units.max() + 1, units.max() + 1)
    for side in _sides([fit], metric, difference=False):
        present = np.bincount(units[side], minlength=len(fewest)) > 0
        fewest[present] = np.minimum(fewest[present], present.sum())
    return fewest


def _sides(fits: list[Predictions], metric: str, difference: bool) -> list[np.ndarray]:
    """The sets of cases that the metric needs enough of."""
    labels, positive = np.concatenate([fit.labels for fit in fits]), fits[0].positive
    if metric in ("accuracy", "brier"):
        # With one class common, two models differ mostly on the others.
        commonest = labels == np.bincount(labels).argmax()
        return [commonest, ~commonest] if difference else [np.ones(len(labels), bool)]
    if positive is not None and metric in ("sensitivity", "specificity"):
        return [(labels == positive) == (metric == "sensitivity")]
    if positive is not None and metric in ("ppv", "npv"):
        called = np.concatenate([fit.predicted for fit in fits])
        return [(called == positive) == (metric == "ppv")]
    return [labels == index for index in range(fits[0].classes)]
