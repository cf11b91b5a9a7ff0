"""Intervals and tests about new patients. docs/statistics.md gives the methods, and docs/measurements.md
their error rates.

Every design has one variance: a jackknife over groups of the mean over fits, an allowance for the groups having
been trained on too, and what the runs differ by beyond that.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy  # it imports `special`, which is slow, only when that is first used

from tfcyto.analysis.jackknife import CohortSize, Jackknife, influences
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.analysis.scoring import score
from tfcyto.config.metrics import METRICS
from tfcyto.wording import count

ALPHA = 0.05
# With five groups, even all five favouring one arm has a two-sided chance of 1 in 16.
LEAST_GROUPS = 6
# Patients move a result by being trained on as well as tested on, and most when the models are near chance.
# These shares of the cohort's variance, and the degrees below, were chosen on synthetic studies like those of
# benchmarks/error_rates.py.
TRAINING_ALLOWANCE, MORE_AT_CHANCE = 0.25, 0.85
DEGREES_PER_GROUP, DEGREES_PER_CARRIER = 0.5, 1.5
MOST_DEGREES = 20  # with that allowance, which stays unsure however large the cohort
# With one degree of freedom t is 12.7, so one odd patient or a second run would make an interval useless.
LEAST_CARRIER_DEGREES, LEAST_RUN_DEGREES = 6, 3
# Runs truly disagree if chance would spread them so far less often than this. A lucky seed can make a false
# winner, so a difference needs less proof.
CHANCE_FOR_DIFFERENCE, CHANCE_FOR_ONE_ARM = 0.05, 0.001
ENOUGH_FITS = 20  # for the jackknife where test parts differ; more hardly change it
NOISE = 1e-9
CORRECTED_T, JACKKNIFE = "corrected jackknife over groups", "jackknife over groups"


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


def estimate(tested: ArmPredictions, metric: str) -> Estimate:
    found = _spread(tested, None, metric, CHANCE_FOR_ONE_ARM)
    if found.reason:
        return found
    least, most = metric_range(metric, tested.fits[0].classes)
    share = np.clip((found.value - least) / (most - least), 0, 1)
    # Wilson's interval, for the number of cases that would give this variance, stays within the metric's range.
    shrinkage = (
        _t(found.degrees) ** 2 * found.variance / (most - least) ** 2 / max(share * (1 - share), NOISE)
    )
    low, high = (least + (most - least) * end for end in wilson_interval(share, shrinkage))
    # However alike the groups at hand, the cohort may have missed a kind of patient on whom the model fails.
    # Such a patient's many images would be ranked at random, but a single score can be ranked wholly wrong.
    groups = tested.fits[0].groups
    useless = 0.5 if metric == "auc" and len(np.unique(groups)) < len(groups) else 0.0
    unseen = _unseen_share(found.support)
    low = min(low, found.value + unseen * (useless - found.value))
    high = max(high, found.value + unseen * (1 - found.value))
    return replace(found, low=float(max(low, least)), high=float(min(high, most)))


def wilson_interval(share: float, shrinkage: float) -> tuple[float, float]:
    """Wilson's interval for a proportion. `shrinkage` is the squared quantile over the number of trials."""
    half = np.sqrt(shrinkage * share * (1 - share) + shrinkage**2 / 4)
    low, high = (float((share + shrinkage / 2 + side * half) / (1 + shrinkage)) for side in (-1, 1))
    return max(low, 0.0), min(high, 1.0)


def paired_difference(a: ArmPredictions, b: ArmPredictions, metric: str) -> Estimate:
    """b minus a, whose fits were tested on the same images, one for one."""
    return _test(_spread(b, a, metric, CHANCE_FOR_DIFFERENCE), b, metric)


def unpaired_difference(a: ArmPredictions, b: ArmPredictions, metric: str) -> Estimate:
    """b minus a, on different splits of one cohort. Adding the variances errs on the safe side."""
    first, second = (_spread(arm, None, metric, CHANCE_FOR_DIFFERENCE) for arm in (a, b))
    # As in Cochran and Cox's test, an arm's degrees of freedom matter by its share of the variance.
    weights = np.array([first.variance, second.variance]) + NOISE**2
    joint = replace(
        second,
        value=second.value - first.value,
        variance=first.variance + second.variance,
        degrees=float(weights.sum() / (weights / [first.degrees, second.degrees]).sum()),
        reason=first.reason or second.reason,
        method=f"{second.method}, unpaired",
    )
    return _test(joint, b, metric)


def metric_range(metric: str, classes: int) -> tuple[float, float]:
    return (-1 if metric in ("mcc", "kappa") else 0), (2 if metric == "brier" and classes > 2 else 1)


def _t(degrees: float) -> float:
    return float(scipy.special.stdtrit(degrees, 1 - ALPHA / 2))


def _unseen_share(groups: float) -> float:
    """The largest share of patients of which so many groups could well include none."""
    return 1 - (ALPHA / 2) ** (1 / groups)


def _test(found: Estimate, tested: ArmPredictions, metric: str) -> Estimate:
    if found.reason:
        return found
    # The same difference in every fold is not certainty: one group could still have gone the other way.
    error = max(np.sqrt(found.variance), abs(found.value) / found.support)
    if error < NOISE:
        half, p = _unseen_share(found.support), 1.0
    else:
        half, p = _t(found.degrees) * error, 2 * scipy.special.stdtr(found.degrees, -abs(found.value) / error)
    least, most = metric_range(metric, tested.fits[0].classes)
    low, high = np.clip([found.value - half, found.value + half], least - most, most - least)
    return replace(found, low=float(low), high=float(high), p=float(p))


def _spread(tested: ArmPredictions, minus: ArmPredictions | None, metric: str, chance: float) -> Estimate:
    """The mean score, or mean difference, with its variance and degrees of freedom."""
    scores = np.array([score(fit, metric) for fit in tested.fits])
    if minus:
        scores = scores - [score(fit, metric) for fit in minus.fits]
    defined = np.flatnonzero(~np.isnan(scores))
    if not len(defined):
        lack = f"{METRICS[metric]} is undefined in every test part, because a class or an answer is missing"
        return Estimate(reason=lack if len(scores) else "no fit has finished", skipped=len(scores))
    fits, scores = [tested.fits[index] for index in defined], scores[defined]
    part_of = pd.factorize(np.array([fit.part for fit in fits], object))[0]
    parts = [fits[index] for index in np.unique(part_of, return_index=True)[1]]
    size = CohortSize(parts, metric, difference=minus is not None)
    blocks, support, skipped = size.blocks, size.support, len(tested.fits) - len(fits)
    found = Estimate(
        float(scores.mean()), fits=len(fits), skipped=skipped, groups=len(blocks), support=support
    )
    noun = tested.independent_noun
    if split := max(tested.split_groups, minus.split_groups if minus else 0):
        leak = f"{count(split, noun)} had some images in a test part and others outside it"
        return replace(found, reason=f"{leak}, so the models were not tested on new patients")
    if support < LEAST_GROUPS - NOISE:
        few, need = count(len(blocks), noun), f"{METRICS[metric]} needs at least {LEAST_GROUPS} {noun}s"
        if len(blocks) < LEAST_GROUPS:
            return replace(found, reason=f"{need}, and only {few} could be scored")
        return replace(found, reason=f"too few of the {few} have the class that {METRICS[metric]} depends on")
    resampled = len(parts) > 1 and not tested.fixed
    sample = _earliest_repeats(fits) if resampled else np.arange(len(fits))
    own = [fits[index] for index in sample]
    pairs = [minus.fits[index] for index in defined[sample]] if minus else None
    influence = influences(own, pairs, blocks, metric)
    if resampled:
        scores, influence = _by_part(scores, influence, part_of, sample)
    elif np.isnan(influence).any():
        return replace(found, reason=f"{METRICS[metric]} is undefined if one of the {noun}s is left out")
    patients = Jackknife(influence)
    training, degrees = 0.0, _degrees(size, patients)
    if not tested.fixed:
        # A part's variance times its share is the variance of the whole cohort.
        training = tested.test_share * patients.of_one_run * _allowance(own, pairs)
        degrees = min(degrees, MOST_DEGREES)
    variance, degrees = _with_runs(patients, training, degrees, scores, resampled, chance)
    return replace(found, variance=variance, degrees=degrees, method=CORRECTED_T if resampled else JACKKNIFE)


def _earliest_repeats(fits: list[Predictions]) -> np.ndarray:
    """The places of enough fits for the jackknife, in whole repeats so that every patient counts alike."""
    repeats = np.array([fit.repeat for fit in fits])
    return np.flatnonzero(repeats <= np.sort(repeats)[:ENOUGH_FITS][-1])


def _by_part(
    scores: np.ndarray, influence: np.ndarray, part_of: np.ndarray, sample: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Means for each test part: one that comes up again adds a seed, but no new look at the patients."""
    means = np.bincount(part_of, scores) / np.bincount(part_of)
    sampled = part_of[sample]
    parts = np.unique(sampled)
    influence = np.array([influence[sampled == part].mean(axis=0) for part in parts])
    # Without its only patient of a class a part has no score, and the mean would lose the whole part.
    lost = (means.mean() - means[parts]) * np.sqrt(len(means) / (len(means) - 1))
    return means, np.where(np.isnan(influence), lost[:, None], influence)


def _allowance(fits: list[Predictions], pairs: list[Predictions] | None) -> float:
    """The share of the cohort's variance that is added for training."""
    areas = [area for fit in fits + (pairs or []) if not np.isnan(area := score(fit, "auc"))]
    near_chance = min(1.0, 2 * (1 - sum(areas) / len(areas))) if areas else 1.0
    return TRAINING_ALLOWANCE + MORE_AT_CHANCE * near_chance


def _degrees(size: CohortSize, patients: Jackknife) -> float:
    """The patients' degrees of freedom. A variance is unsure if the cohort is thin, or if a few patients make it."""
    carried = max(LEAST_CARRIER_DEGREES, DEGREES_PER_CARRIER * patients.carriers)
    return float(max(1, min(size.scarcest - 1, DEGREES_PER_GROUP * size.effective, carried)))


def _with_runs(
    patients: Jackknife, training: float, degrees: float, scores: np.ndarray, resampled: bool, chance: float
) -> tuple[float, float]:
    """The whole variance and its degrees of freedom, with what the runs' scores add."""
    runs, base = len(scores), patients.of_mean + training
    spread = float(scores.var(ddof=1)) if runs > 1 else 0.0
    # Where test parts differ, the jackknife has already counted the spread that their patients explain.
    added = max(0.0, spread - resampled * patients.between_runs) / runs
    if added < NOISE**2:
        return base, degrees
    variance = base + added
    satterthwaite = variance**2 / (base**2 / degrees + added**2 / max(runs - 1, LEAST_RUN_DEGREES))
    pooled, one_run = min(degrees, satterthwaite), patients.of_one_run + training
    # A mean of runs is no less sure than one of them, unless they disagree by more than chance.
    agree = spread <= patients.between_runs * scipy.special.fdtri(runs - 1, degrees, 1 - chance)
    if agree and _t(degrees) ** 2 * one_run < _t(pooled) ** 2 * variance:
        return one_run, degrees
    return variance, pooled
