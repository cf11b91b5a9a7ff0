"""How much a mean over fits depends on which patients were tested, found by leaving out each in turn."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tfcyto.analysis.cohort_size import peers
from tfcyto.analysis.predictions import Predictions
from tfcyto.analysis.scoring import leave_one_out, score

# PR-AUC must be worked out again for each block that is left out, so a larger cohort is left out in batches.
PR_BATCHES = 50


@dataclass(frozen=True)
class Jackknife:
    """Variances that come from the tested patients alone."""

    of_mean: float  # of the mean over runs
    of_one_run: float
    between_runs: float  # what the runs' scores would show, were their models equally good
    carriers: float  # the effective number of blocks that make `of_mean`


def jackknife(influence: np.ndarray) -> Jackknife:
    """`influence` has a row for each run and a column for each block."""
    runs, squares = len(influence), influence.mean(axis=0) ** 2
    of_mean, of_one_run = squares.sum(), (influence**2).sum() / runs
    between_runs = max(0, of_one_run - of_mean) * runs / max(runs - 1, 1)
    carriers = 1 / ((squares / of_mean) ** 2).sum() if of_mean else np.inf
    return Jackknife(float(of_mean), float(of_one_run), float(between_runs), float(carriers))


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
    moves *= np.sqrt(1 - 1 / np.maximum(peers(fit, metric, numbered), 2))
    fit.cache["influences"] = (metric, batched), (units, moves)
    return units, moves
