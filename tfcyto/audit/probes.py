"""Shortcut probes: how well the label is predicted, for new patients, from something that is not disease.

The learner is a ridge regression on steps of each measurement. It has a closed form and nothing to tune, so
every study can afford it before training.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tfcyto.analysis.intervals import wilson_interval
from tfcyto.analysis.scoring import placements
from tfcyto.audit.appearance import Appearance
from tfcyto.audit.findings import IMAGE_PROBES, LEAST_FLAGGED, Probe
from tfcyto.data.splits import Split, kfold_splits
from tfcyto.data.vocabulary import site_words
from tfcyto.errors import UserError
from tfcyto.spelling import unify_spellings

FOLDS = 5
MOST_IMAGES = 20_000
MOST_CATEGORIES = 100
STEPS = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class AucEstimate:
    """An AUC, and how much evidence is behind it, as a number of independent trials."""

    auc: float
    trials: float
    degrees_of_freedom: int

    def interval(self, alpha: float) -> tuple[float, float]:
        """Wilson's, which stays honest near 1, with Student's quantile for the few groups there may be."""
        return wilson_interval(self.auc, stdtrit(self.degrees_of_freedom, 1 - alpha / 2) ** 2 / self.trials)


def run_probes(
    dataset: str,
    table: pd.DataFrame,
    facts: pd.DataFrame,
    appearance: Appearance,
    bags: np.ndarray | None = None,
) -> list[Probe]:
    """`table` has `label` (empty for none), `block` (what folds keep whole) and the manifest's columns.

    With `bags`, each bag is one example, and has the mean of its images' measurements.
    """
    rows = np.flatnonzero(table["label"] != "")
    if len(rows) > MOST_IMAGES:
        rows = np.sort(np.random.default_rng(0).choice(rows, MOST_IMAGES, replace=False))
    several = table["label"].iloc[rows].nunique() > 2
    rows = rows[table.iloc[rows].groupby("label")["block"].transform("nunique") >= 2]
    table, facts = table.iloc[rows], facts.iloc[rows]
    sites = [each for each in table.columns if site_words(each) and (table[each] != "").any()]
    names = [*IMAGE_PROBES, *sites]
    examples = table if bags is None else table[["label", "block"]].groupby(bags[rows]).first()
    if not (splits := _folds(examples["label"], examples["block"])):
        return [Probe(dataset=dataset, probe=name) for name in names]
    width, height = np.log(facts[["width", "height"]].to_numpy(float)).T
    sizes = facts["width"].astype(str) + "×" + facts["height"].astype(str)
    shapes = _steps(np.column_stack([width, height, width + height, width - height]))
    designs = [
        # One source's images are often all of one size, in the midst of another's.
        np.hstack([shapes, _categories(sizes, least=max(2, len(sizes) / 50))]),
        _categories(facts["format"] + " " + facts["mode"]),
        _steps(appearance.border[rows]),
        _steps(appearance.brightness[rows]),
        *(_categories(unify_spellings(table[each])) for each in sites),
    ]
    if bags is not None:
        # Rounded, so that a mean of equal values does not depend on how many there are.
        designs = [
            pd.DataFrame(each, dtype=float).groupby(bags[rows]).mean().round(6).to_numpy() for each in designs
        ]
    labels, classes = pd.factorize(examples["label"], sort=True)
    groups = pd.factorize(examples["block"])[0]
    probes = []
    for name, design in zip(names, designs, strict=True):
        design = design[:, np.ptp(design, axis=0) > 0]
        if not design.size:
            probes.append(Probe(dataset=dataset, probe=name, auc=0.5, ci=(0.5, 0.5)))
            continue
        scores = _out_of_fold(design, labels, splits)
        estimates = {
            str(classes[each]): _estimate(scores[:, each], labels == each, groups, splits)
            for each in range(len(classes) if len(classes) > 2 else 1)
        }
        # One marked class among seven would vanish in an average, so the clearest is taken, and paid for.
        alpha = 0.05 / len(estimates)
        label, clearest = max(estimates.items(), key=lambda item: item[1].interval(alpha)[0])
        auc, ci = clearest.auc, clearest.interval(alpha)
        flagged = auc >= LEAST_FLAGGED and clearest.interval(alpha / len(names))[0] > 0.5
        named = label if several else None
        probes.append(Probe(dataset=dataset, probe=name, auc=auc, ci=ci, flagged=flagged, label=named))
    return probes


def _folds(labels: pd.Series, blocks: pd.Series) -> list[Split]:
    """None if there are too few groups."""
    groups_of = blocks.groupby(labels).nunique().sort_values()
    if len(groups_of) < 2:
        return []
    try:
        return kfold_splits(
            labels, blocks, folds=min(FOLDS, groups_of.iloc[-2]), repeats=1, validation=0, seed=0
        )
    except UserError:
        return []


def _steps(values: np.ndarray) -> np.ndarray:
    """Each measurement, and whether it is over each of some quantiles. No label is looked at."""
    values = values.astype(np.float32)
    return np.hstack([values, *(values > level for level in np.quantile(values, STEPS, axis=0))])


def _categories(values: pd.Series, least: float = 1) -> np.ndarray:
    counts = values.value_counts().head(MOST_CATEGORIES)
    common = counts.index[counts >= least]
    return (common.get_indexer(values)[:, None] == np.arange(len(common))).astype(np.float32)


def standardised(design: np.ndarray) -> np.ndarray:
    return (design - design.mean(axis=0)) / design.std(axis=0)


def _out_of_fold(design: np.ndarray, labels: np.ndarray, splits: list[Split]) -> np.ndarray:
    design = standardised(design)
    targets = (labels[:, None] == np.arange(labels.max() + 1)).astype(np.float32)
    scores = np.zeros(targets.shape)
    # This penalty expects all the columns together to explain as much as the noise does.
    penalty = design.shape[1] * np.eye(design.shape[1])
    for split in splits:
        known = design[split.train] - design[split.train].mean(axis=0)
        weights = np.linalg.solve(known.T @ known + penalty, known.T @ targets[split.train])
        # Rounded, so that equal rows tie whatever order the sums were taken in.
        scores[split.test] = np.round(design[split.test] @ weights, 9)
    return scores


def _estimate(
    scores: np.ndarray, is_case: np.ndarray, groups: np.ndarray, splits: list[Split]
) -> AucEstimate:
    """Images are ranked only against their own fold, and DeLong's variance is summed within groups."""
    placed = np.full(len(scores), np.nan)
    for test in (split.test for split in splits):
        if is_case[test].any() and not is_case[test].all():
            placed[test] = placements(scores[test], is_case[test])
    sides = [np.flatnonzero(side & ~np.isnan(placed)) for side in (is_case, ~is_case)]
    if not len(sides[0]):
        return AucEstimate(0.5, 1e-6, 1)
    auc = float(np.mean([placed[side].mean() for side in sides]))
    influence = sum(
        np.bincount(groups[each], placed[each] - auc, groups.max() + 1) / len(each) for each in sides
    )
    # Each image is both learned from and tested, which doubles the variance when there is nothing to learn.
    variance = 2 * float(np.square(influence).sum())
    group_counts = [len(np.unique(groups[side])) for side in sides]
    if variance < 1e-12:
        trials = 1.5 / sum(1 / each for each in group_counts)
    else:
        trials = min(auc * (1 - auc) / variance, 6 / sum(1 / len(side) for side in sides))
    tested = len(np.unique(groups[np.concatenate(sides)]))
    return AucEstimate(auc, trials, max(1, min(tested - 1, 2 * (min(group_counts) - 1))))
