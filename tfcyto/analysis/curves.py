"""The numbers behind the clinical figures: operating points, curves, calibration and confusion counts."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from tfcyto.analysis.intervals import Estimate, estimate
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.predictions import ArmPredictions, Predictions

USUAL_TARGETS = (0.9, 0.95)
GRID = np.linspace(0, 1, 201)
BAND_DRAWS, MOST_BAND_FITS = 200, 12
CALIBRATION_BINS = 5


def operating_targets(own: float | None) -> list[float | None]:
    """None for Youden's point, then the usual target sensitivities and an arm's own."""
    return [None, *sorted({*USUAL_TARGETS, own or USUAL_TARGETS[0]})]


def specificity_on_curve(tested: ArmPredictions, target: float) -> float:
    """The best specificity with at least this sensitivity, as the mean over test parts."""
    found = []
    for cases in tested.fits:
        scores, is_case = cases.probabilities[:, cases.positive], cases.labels == cases.positive
        if is_case.any() and not is_case.all():
            threshold = np.sort(scores[is_case])[int((1 - target) * is_case.sum() + 1e-9)]
            found.append((scores[~is_case] < threshold).mean())
    return float(np.mean(found)) if found else np.nan


def _curves(cases: Predictions, index: int, weights: np.ndarray) -> np.ndarray:
    """For each row of `weights`: sensitivity at each false-positive rate of GRID, and precision at each sensitivity.

    scikit-learn's curves would sort the cases again for each of the bootstrap's rows of weights.
    """
    order = np.argsort(-cases.probabilities[:, index])
    ends = np.flatnonzero(np.diff(cases.probabilities[order, index], append=-np.inf))
    is_case, curves = cases.labels[order] == index, np.full((len(weights), 2, len(GRID)), np.nan)
    for row, own in enumerate(weights):
        found, called = np.cumsum(own[order] * is_case)[ends], np.cumsum(own[order])[ends]
        if 0 < found[-1] < called[-1]:
            sensitivity, false_rate = found / found[-1], (called - found) / (called - found)[-1]
            reached = sensitivity.searchsorted(np.maximum(GRID, 1e-9))
            curves[row, 0] = np.interp(GRID, np.r_[0, false_rate], np.r_[0, sensitivity])
            curves[row, 1] = found[reached] / called[reached]
    return curves


def mean_curves(tested: ArmPredictions, indices: Sequence[int]) -> np.ndarray | None:
    """The ROC and precision–recall curves, averaged over test parts, as the scores are, and then over classes."""
    curves = _averaged(tested, indices, None)[0]
    return None if np.isnan(curves).any() else curves


def curve_bands(tested: ArmPredictions, indices: Sequence[int], whole: np.ndarray) -> np.ndarray | None:
    """The low and high ends of pointwise 95% bands around `whole`, the mean curves, by a bootstrap over patients."""
    sample = tested.with_fits(tested.fits[: max(MOST_BAND_FITS // tested.folds, 1) * tested.folds])
    part = whole if len(sample.fits) == len(tested.fits) else mean_curves(sample, indices)
    if part is None:
        return None
    # Smooth weights, so that no draw leaves a small test part without a class.
    blocks = max(fit.blocks.max() for fit in sample.fits) + 1
    drawn = _averaged(sample, indices, np.random.default_rng(0).exponential(size=(BAND_DRAWS, blocks)))
    return np.clip(np.quantile(drawn, [0.025, 0.975], axis=0) + whole - part, 0, 1)


def _averaged(tested: ArmPredictions, indices: Sequence[int], weights: np.ndarray | None) -> np.ndarray:
    """`weights` has a row for each draw and a column for each block."""
    by_class = []
    for index in indices:
        curves = [
            _curves(fit, index, np.ones((1, len(fit.blocks))) if weights is None else weights[:, fit.blocks])
            for fit in tested.fits
        ]
        defined = [each for each in curves if not np.isnan(each).any()]
        by_class.append(np.mean(defined, axis=0) if defined else np.full((1, 2, len(GRID)), np.nan))
    return np.mean(np.broadcast_arrays(*by_class), axis=0)


def calibration_bins(tested: ArmPredictions) -> Iterator[tuple[str, float, float, Estimate]]:
    """For each bin that holds a case: its range, its share of the cases, the mean forecast, and what came true."""
    forecasts = tested.map(_forecast)
    for index in range(CALIBRATION_BINS):
        if (part := forecasts.map(functools.partial(_in_bin, index=index))).fits:
            band = f"{index / CALIBRATION_BINS:g} to {(index + 1) / CALIBRATION_BINS:g}"
            share = sum(len(fit.images) for fit in part.fits) / sum(len(fit.images) for fit in tested.fits)
            predicted = float(np.mean([fit.probabilities[:, 1].mean() for fit in part.fits]))
            yield band, share, predicted, estimate(part, "accuracy")


def _forecast(fit: Predictions) -> Predictions:
    """Of the positive class or, with none, of the likeliest. Its accuracy is the share that came true."""
    named = fit.probabilities.argmax(axis=1) if fit.positive is None else fit.positive
    chance = fit.probabilities[np.arange(len(fit.labels)), named]
    return fit.as_binary(fit.labels == named, chance, np.ones(len(chance), int))


def _in_bin(fit: Predictions, index: int) -> Predictions:
    bins = np.minimum(fit.probabilities[:, 1] * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    return fit.take(bins == index)


def confusion_counts(tested: ArmPredictions, order: np.ndarray) -> np.ndarray:
    """True class by predicted class, over every fit, with the classes in this order.

    scikit-learn has the same, but takes a second to load, and a report on one repeat needs nothing else from it.
    """
    classes = len(order)
    pairs = np.concatenate([(f.labels * classes + f.predicted)[f.predicted != UNKNOWN] for f in tested.fits])
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)[np.ix_(order, order)]
