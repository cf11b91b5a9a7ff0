"""How much a mean over fits depends on which patients were tested, and on how many it really rests."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tfcyto.analysis.predictions import Predictions
from tfcyto.analysis.scoring import leave_one_out, score

# PR-AUC must be worked out again for each block that is left out, so a larger cohort is left out in batches.
PR_BATCHES = 50


class Jackknife:
    """Variances that come from the tested patients alone. `influence` is runs × blocks."""

    def __init__(self, influence: np.ndarray) -> None:
        runs, squares = len(influence), influence.mean(axis=0) ** 2
        self.of_mean = float(squares.sum())  # of the mean over runs
        self.of_one_run = float((influence**2).sum() / runs)
        # What the runs' scores would show, were their models equally good.
        self.between_runs = max(0, self.of_one_run - self.of_mean) * runs / max(runs - 1, 1)
        # The effective number of blocks that make `of_mean`.
        self.carriers = float(1 / ((squares / self.of_mean) ** 2).sum()) if self.of_mean else np.inf


def influences(
    fits: list[Predictions], minus: list[Predictions] | None, blocks: np.ndarray, metric: str
) -> np.ndarray:
    """How each fit's score, less that of its pair in `minus`, moves without each block: fits × blocks.

    The squares of a row sum to that score's variance. NaN marks a block without which there is no score.
    """
    batched = metric == "pr_auc" and len(blocks) > PR_BATCHES
    columns = np.arange(PR_BATCHES) if batched else blocks
    table = np.zeros((len(fits), len(columns)))
    for row, fit in enumerate(fits):
        units, moves = _moves(fit, metric, batched)
        if minus:
            # An arm from a table of predictions does not know which groups share a copy of an image.
            pair = minus[row]
            pair = pair if np.array_equal(pair.blocks, fit.blocks) else replace(pair, blocks=fit.blocks)
            moves = moves - _moves(pair, metric, batched)[1]
        table[row, columns.searchsorted(units)] = moves
    return table


def _moves(fit: Predictions, metric: str, batched: bool) -> tuple[np.ndarray, np.ndarray]:
    """The fit's blocks or batches, and the influence of each."""
    # A fit is in many pairs. Only its latest influences are kept, to save memory.
    key, known = fit.cache.get("influences", (None, None))
    if key == (metric, batched):
        return known
    unit_of = (pd.util.hash_array(fit.blocks.astype(int)) % PR_BATCHES).astype(int) if batched else fit.blocks
    units, numbered = np.unique(unit_of, return_inverse=True)
    moves = leave_one_out(fit, metric, numbered) - score(fit, metric)
    # The jackknife's usual factor, (n − 1) / n, with n counted within a class where the metric is by class.
    moves *= np.sqrt(1 - 1 / np.maximum(_peers(fit, metric, numbered), 2))
    fit.cache["influences"] = (metric, batched), (units, moves)
    return units, moves


class CohortSize:
    """A rare class or a few large patients make a metric rest on fewer patients than were tested."""

    def __init__(self, fits: list[Predictions], metric: str, difference: bool) -> None:
        """`fits` have one test part each."""
        self.blocks, block_of = np.unique(np.concatenate([fit.blocks for fit in fits]), return_inverse=True)
        part_of = np.repeat(np.arange(len(fits)), [len(fit.blocks) for fit in fits])
        counts, effective = [], []
        for side in filter(np.any, _sides(fits, metric, difference)):
            parts = part_of[side]
            weights = np.bincount(block_of[side], 1 / np.bincount(parts)[parts])
            counts.append(np.count_nonzero(weights))
            effective.append(weights.sum() ** 2 / (weights**2).sum())
        tested, balanced = len(self.blocks), len(counts) ** 2 / (1 / np.array(counts)).sum()
        # The size of a balanced cohort that would be as informative.
        self.support = float(tested if metric in ("accuracy", "brier") else min(tested, balanced))
        self.scarcest = int(min(counts))  # blocks on the side of the metric that has fewest
        # Kish's effective number on the thinnest side, times the number of sides.
        self.effective = float(len(counts) * min(effective))


def _peers(fit: Predictions, metric: str, units: np.ndarray) -> np.ndarray:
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
