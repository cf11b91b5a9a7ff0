"""Intervals and tests about new patients. docs/statistics.md gives the methods and their error rates.

Where test parts differ, the spread of the fold scores gives the corrected resampled t of Nadeau and Bengio.
On one fixed test set, a jackknife over groups is added to the variation between runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from tfcyto.analysis.cohort_size import cohort_size
from tfcyto.analysis.evidence import Fit, Numbering, Tested, fits_of
from tfcyto.analysis.scoring import METRICS, leave_one_out
from tfcyto.errors import count

ALPHA = 0.05
# With five groups, even all five favouring one arm has a two-sided chance of 1 in 16.
LEAST_GROUPS = 6
GROUPS_PER_DEGREE = 4
# Patients move a result by being trained on as well as tested on. The size is from benchmarks/error_rates.py.
TRAINING_ALLOWANCE = 1.2
MOST_PR_REPLICATES, MOST_JACKKNIFED_PARTS = 50, 12
NOISE = 1e-9
CORRECTED_T, JACKKNIFE = "corrected resampled t", "jackknife over groups"


@dataclass(frozen=True)
class Estimate:
    """A mean over fits and its 95% interval over patients. Where either is NaN, `reason` says why."""

    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    p: float = np.nan  # of a difference, unadjusted
    method: str = ""
    reason: str = ""
    fits: int = 0  # on which the metric is defined
    skipped: int = 0
    groups: int = 0
    variance: float = np.nan
    degrees: float = np.nan
    support: float = 0.0  # how many groups the metric really rests on

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "undefined"
        if np.isnan(self.low):
            return f"{number(self.value)} (no interval)"
        return f"{number(self.value)} ({number(self.low)} to {number(self.high)})"


def number(value: float, signed: bool = False) -> str:
    """Three decimals, and more for what would otherwise pass for zero."""
    decimals = 3 if abs(value) >= 0.001 or abs(value) < NOISE else 5
    return f"{round(value, 9) + 0.0:{'+' if signed else ''}.{decimals}f}".replace("-", "−")


def estimate_from_table(
    predictions: pd.DataFrame,
    classes: Sequence[str],
    positive: str | None,
    metric: str,
    test_share: float = 1.0,
) -> Estimate:
    """One arm's score on a fixed or external test set, with its interval over patients.

    The table has group, label and p_<class>, and may have prediction, path, block, and repeat and fold for
    several runs. If the test part was drawn anew for each repeat, give its share of the cohort.
    """
    if predictions.empty:
        return Estimate(reason="there are no predictions")
    tested = Tested(fits_of(predictions, classes, positive, Numbering()), test_share)
    return estimate(tested, metric)


def estimate(tested: Tested, metric: str) -> Estimate:
    found = _spread(tested, None, metric)
    if found.reason:
        return found
    least, most = metric_range(metric, tested.fits[0].cases.classes)
    share = np.clip((found.value - least) / (most - least), 0, 1)
    # Wilson's interval, for the number of cases that would give this variance, stays within the metric's range.
    pull = _t(found.degrees) ** 2 * found.variance / (most - least) ** 2 / max(share * (1 - share), NOISE)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = (least + (most - least) * (share + pull / 2 + side * half) / (1 + pull) for side in (-1, 1))
    # However alike the groups at hand, the cohort may have missed a kind of patient on whom the model fails.
    unseen, useless = _unseen_share(found.support), 0.5 if metric == "auc" else 0.0
    low = min(low, found.value + unseen * (useless - found.value))
    high = max(high, found.value + unseen * (1 - found.value))
    return replace(found, low=float(max(low, least)), high=float(min(high, most)))


def paired_difference(a: Tested, b: Tested, metric: str) -> Estimate:
    """b minus a, whose fits were tested on the same images, one for one."""
    return _test(_spread(b, a, metric), b, metric)


def unpaired_difference(a: Tested, b: Tested, metric: str) -> Estimate:
    """b minus a, on different splits of one cohort. Adding the variances errs on the safe side."""
    first, second = _spread(a, None, metric), _spread(b, None, metric)
    joint = replace(
        second,
        value=second.value - first.value,
        variance=first.variance + second.variance,
        degrees=min(first.degrees, second.degrees),
        reason=first.reason or second.reason,
        method=f"{second.method}, unpaired",
    )
    return _test(joint, b, metric)


def metric_range(metric: str, classes: int) -> tuple[float, float]:
    return (-1 if metric in ("mcc", "kappa") else 0), (2 if metric == "brier" and classes > 2 else 1)


def _t(degrees: float) -> float:
    return float(stdtrit(degrees, 1 - ALPHA / 2))


def _unseen_share(groups: float) -> float:
    """The largest share of patients of which so many groups could well include none."""
    return 1 - (ALPHA / 2) ** (1 / groups)


def _test(found: Estimate, tested: Tested, metric: str) -> Estimate:
    if found.reason:
        return found
    # The same difference in every fold is not certainty: one group could still have gone the other way.
    error = max(np.sqrt(found.variance), abs(found.value) / found.support)
    if error < NOISE:
        half, p = _unseen_share(found.support), 1.0
    else:
        half, p = _t(found.degrees) * error, 2 * stdtr(found.degrees, -abs(found.value) / error)
    least, most = metric_range(metric, tested.fits[0].cases.classes)
    low, high = np.clip([found.value - half, found.value + half], least - most, most - least)
    return replace(found, low=float(low), high=float(high), p=float(p))


def _spread(tested: Tested, minus: Tested | None, metric: str) -> Estimate:
    """The mean score, or mean difference, with its variance and degrees of freedom."""
    scores = np.array([fit.score(metric) for fit in tested.fits])
    if minus:
        scores = scores - [fit.score(metric) for fit in minus.fits]
    defined = np.flatnonzero(~np.isnan(scores))
    if not len(defined):
        lack = "a class or an answer that it needs is missing" if len(scores) else ""
        reason = (
            f"{METRICS[metric]} is undefined in every test part: {lack}" if lack else "no fit has finished"
        )
        return Estimate(reason=reason, skipped=len(scores))
    fits, scores = [tested.fits[index] for index in defined], scores[defined]
    part_of = pd.factorize(np.array([fit.part for fit in fits], object))[0]
    parts = [fits[index] for index in np.unique(part_of, return_index=True)[1]]
    size = cohort_size(parts, metric, difference=minus is not None)
    blocks, support = size.blocks, size.support
    found = Estimate(
        float(scores.mean()),
        fits=len(fits),
        skipped=len(tested.fits) - len(fits),
        groups=len(blocks),
        support=support,
    )
    if split := max(tested.split_groups, minus.split_groups if minus else 0):
        leak = f"{count(split, 'group')} had some images in a test part and others outside it"
        return replace(found, reason=f"{leak}, so the models were not tested on new patients")
    if support < LEAST_GROUPS - NOISE:
        few, need = count(len(blocks), "group"), f"{METRICS[metric]} needs at least {LEAST_GROUPS} patients"
        if len(blocks) < LEAST_GROUPS:
            return replace(found, reason=f"{need}, and only {few} could be scored")
        return replace(found, reason=f"too few of the {few} have the class that {METRICS[metric]} depends on")
    share = tested.test_share
    if len(parts) > 1 and not tested.fixed:
        # A test part that comes up again adds a seed, but no new look at the patients.
        means = np.bincount(part_of, scores) / np.bincount(part_of)
        variance = TRAINING_ALLOWANCE * (1 / len(means) + share / (1 - share)) * means.var(ddof=1)
        most = max(1, min(size.scarcest - 1, size.effective / GROUPS_PER_DEGREE))
        degrees = min(len(means) - 1, most)
        if not minus:
            # Folds are drawn to be alike in their classes, so they can agree more than new cohorts would.
            sample = parts[: max(MOST_JACKKNIFED_PARTS, tested.folds)]
            within = np.nansum(_shifts(sample, blocks, metric) ** 2)
            if _t(most) ** 2 * within > _t(degrees) ** 2 * variance:
                variance, degrees = within, most
        return replace(found, variance=float(variance), degrees=float(degrees), method=CORRECTED_T)
    shifts = _shifts(fits, blocks, metric)
    if minus:
        shifts = shifts - _shifts([minus.fits[index] for index in defined], blocks, metric, fits)
    if np.isnan(shifts).any():
        return replace(found, reason=f"{METRICS[metric]} is undefined without one of the groups")
    return _jackknife(found, shifts, scores, size.scarcest)


def _shifts(fits: list[Fit], blocks: np.ndarray, metric: str, like: list[Fit] | None = None) -> np.ndarray:
    """How the mean over fits moves when each block is left out, scaled so that the squares sum to its variance.

    `like` lends its blocks to a paired arm.
    """
    unit_of = np.arange(len(blocks))
    if metric == "pr_auc":
        unit_of = np.random.default_rng(0).permutation(len(blocks)) % MOST_PR_REPLICATES
    shifts = np.zeros(unit_of.max() + 1)
    for fit, model in zip(fits, like or fits, strict=True):
        units, numbered = np.unique(unit_of[blocks.searchsorted(model.blocks)], return_inverse=True)
        moved = leave_one_out(fit.cases, metric, numbered) - fit.score(metric)
        shifts[units] += moved * np.sqrt(1 - 1 / len(units))
    return shifts / len(fits)


def _jackknife(found: Estimate, shifts: np.ndarray, runs: np.ndarray, scarcest: int) -> Estimate:
    squares = (shifts - shifts.mean()) ** 2
    between_runs = runs.var(ddof=1) / len(runs) if len(runs) > 1 else 0.0
    variance = squares.sum() + between_runs
    # Satterthwaite's rule, each group counting as one degree: where a few make the variance, it is unsure.
    doubt = (squares**2).sum() + between_runs**2 / max(len(runs) - 1, 1)
    degrees = max(1, min(variance**2 / doubt if variance > NOISE**2 else np.inf, scarcest - 1))
    return replace(found, variance=float(variance), degrees=float(degrees), method=JACKKNIFE)
