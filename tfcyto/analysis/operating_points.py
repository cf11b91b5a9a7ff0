"""Sensitivity and specificity at other thresholds than the one in force, and the curves that they lie on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tfcyto.analysis.clinical import interval_note
from tfcyto.analysis.comparison import Comparison, Panel
from tfcyto.analysis.cross_fitting import GROUP, NOUNS, CrossFitted
from tfcyto.analysis.display import Listing, estimate_row, figure
from tfcyto.analysis.intervals import estimate
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.analysis.rule_words import point_name, value_range

SHOWN_TARGETS = (0.9, 0.95)
GRID = np.linspace(0, 1, 201)
BAND_DRAWS, MOST_BAND_FITS = 200, 12


def operating_points(comparison: Comparison, panel: Panel, level: str) -> Listing | None:
    if comparison.results.positive is None or not panel.evidence:
        return None
    exact, shown = [], []
    for name in comparison.leading_arms(panel):
        arm = panel.evidence.arms[name]
        if level == GROUP and not arm.by_patient:
            continue
        for target in (None, *sorted({*SHOWN_TARGETS, arm.target or SHOWN_TARGETS[0]})):
            tested, thresholds = _at(arm, level, target)
            found = {metric: estimate(tested, metric) for metric in ("sensitivity", "specificity")}
            on_curve = np.nan if target is None else specificity_on_curve(tested, target)
            about = {"arm": name, "point": point_name(target), "target": target}
            about |= {"lowest_threshold": thresholds.min(), "highest_threshold": thresholds.max()}
            exact += [about | {"metric": metric, **estimate_row(each)} for metric, each in found.items()]
            exact += [about | {"metric": "specificity_on_curve", "mean": on_curve}] * (target is not None)
            shown.append(
                [
                    name,
                    point_name(target),
                    value_range(thresholds),
                    *map(str, found.values()),
                    figure(on_curve),
                ]
            )
    caption = (
        f"Operating points by {NOUNS[level]}. Each threshold was set on other patients, so the sensitivity and "
        "specificity beside it are what to expect when it is used. Youden's point is where their sum is highest. "
        "The last column is read from the test patients' own ROC curve: it describes them, and no "
        "threshold chosen beforehand is sure to reach it. " + interval_note(panel)
    )
    header = ["Arm", "Operating point", "Threshold", "Sensitivity", "Specificity", "Specificity on the curve"]
    return Listing(
        f"operating_points_by_{level}", caption, pd.DataFrame(shown, columns=header), pd.DataFrame(exact)
    )


def _at(arm: CrossFitted, level: str, target: float | None) -> tuple[ArmPredictions, pd.Series]:
    judged = arm.judged(level)
    tested = arm.predictions.with_fits([each.at(target) for each in judged])
    thresholds = pd.Series([rule.threshold(target) for each in judged for rule in each.rules], dtype=float)
    return tested.map(lambda fit: fit.take(fit.labels != UNKNOWN)), thresholds


def specificity_on_curve(tested: ArmPredictions, target: float) -> float:
    """The best specificity with at least this sensitivity, as the mean over test parts."""
    found = []
    for cases in (fit for fit in tested.fits):
        scores, is_case = cases.probabilities[:, cases.positive], cases.labels == cases.positive
        if is_case.any() and not is_case.all():
            threshold = np.sort(scores[is_case])[int((1 - target) * is_case.sum() + 1e-9)]
            found.append((scores[~is_case] < threshold).mean())
    return float(np.mean(found)) if found else np.nan


def _curves(cases: Predictions, index: int, weights: np.ndarray) -> np.ndarray:
    """For each row of `weights`: sensitivity at each false-positive rate of GRID, and precision at each sensitivity."""
    order = np.argsort(-cases.probabilities[:, index])
    ends = np.flatnonzero(np.diff(cases.probabilities[order, index], append=-np.inf))
    is_case, curves = cases.labels[order] == index, np.full((len(weights), 2, len(GRID)), np.nan)
    for row, own in enumerate(weights):
        found, called = np.cumsum(own[order] * is_case)[ends], np.cumsum(own[order])[ends]
        if 0 < found[-1] < called[-1]:
            sensitivity, false_rate = found / found[-1], (called - found) / (called - found)[-1]
            reached = sensitivity.searchsorted(np.maximum(GRID, 1e-9))
            curves[row] = (
                np.interp(GRID, np.r_[0, false_rate], np.r_[0, sensitivity]),
                found[reached] / called[reached],
            )
    return curves


def mean_curves(tested: ArmPredictions, indices: Sequence[int]) -> np.ndarray | None:
    """The ROC and precision–recall curves, averaged over test parts, as the scores are, and then over classes."""
    curves = _averaged(tested, indices, None)[0]
    return None if np.isnan(curves).any() else curves


def curve_bands(tested: ArmPredictions, indices: Sequence[int]) -> np.ndarray | None:
    """The low and high ends of pointwise 95% bands, from a bootstrap over patients."""
    sample = tested.with_fits(tested.fits[: max(MOST_BAND_FITS // tested.folds, 1) * tested.folds])
    whole, part = mean_curves(tested, indices), mean_curves(sample, indices)
    if whole is None or part is None:
        return None
    # Smooth weights, so that no draw leaves a small test part without a class.
    blocks = max(fit.blocks.max() for fit in sample.fits) + 1
    drawn = _averaged(sample, indices, np.random.default_rng(0).exponential(size=(BAND_DRAWS, blocks)))
    return np.clip(np.quantile(drawn, [0.025, 0.975], axis=0) + whole - part, 0, 1)


def _averaged(tested: ArmPredictions, indices: Sequence[int], block_weights: np.ndarray | None) -> np.ndarray:
    by_class = []
    for index in indices:
        curves = [
            _curves(
                fit,
                index,
                np.ones((1, len(fit.blocks))) if block_weights is None else block_weights[:, fit.blocks],
            )
            for fit in tested.fits
        ]
        defined = [each for each in curves if not np.isnan(each).any()]
        by_class.append(np.mean(defined, axis=0) if defined else np.full((1, 2, len(GRID)), np.nan))
    return np.mean(np.broadcast_arrays(*by_class), axis=0)
