"""Whether a bag's size, or its mean colour, predicts its label for new patients.

A study of bags may have only a dozen, and then the large-sample interval of `probes` cannot tell even a perfect
shortcut from chance. So the whole cross-validation is repeated with the labels shuffled between patients. That is
cheap, because a ridge regression's predictions are linear in the labels.
"""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from tfcyto.analysis.intervals import wilson_interval
from tfcyto.audit.findings import BAG_PROBES, LEAST_FLAGGED, Probe
from tfcyto.audit.probes import FOLDS, standardised

SHUFFLES = 1999
MOST_BAGS = 1000
LEAST_IN_A_FOLD = 3  # patients. Only bags of one fold are ranked against each other
LEAST_TESTS = 300  # with fewer patients, the folds are drawn several times
# The chance that either probe flags labels that mean nothing.
FALSE_FLAGS = 0.025

Fold = tuple[np.ndarray, np.ndarray]  # the bags to train on, and those to test on


def run_bag_probes(
    dataset: str, bags: pd.DataFrame, measured: Mapping[str, np.ndarray], noun: str
) -> list[Probe]:
    """`bags` has `label` and `block` (what folds keep whole). `measured` has bags × values for each probe."""
    rng = np.random.default_rng(0)
    rows = np.flatnonzero(bags.groupby("label")["block"].transform("nunique") >= 2)
    rows = np.sort(rng.permutation(rows)[:MOST_BAGS])
    labels, classes = pd.factorize(bags["label"].iloc[rows], sort=True)
    blocks = pd.factorize(bags["block"].iloc[rows])[0]
    if len(classes) < 2 or blocks.max() + 1 < 2 * LEAST_IN_A_FOLD:
        return [Probe(dataset=dataset, probe=name, bag=noun) for name in measured]
    folds = _draw_folds(blocks, rng)
    labellings = np.column_stack([labels, _shuffle(labels, blocks, rng)])
    probes = []
    for name, values in measured.items():
        probe = Probe(dataset=dataset, probe=name, bag=noun, auc=0.5, ci=(0.5, 0.5))
        design = values[rows][:, np.ptp(values[rows], axis=0) > 0]
        if design.size:
            cases = (labellings == each for each in range(len(classes) if len(classes) > 2 else 1))
            aucs = np.array([_cross_validate(standardised(design), each, folds) for each in cases])
            clearest, probe.ci, p_value = _test(aucs)
            probe.auc = float(aucs[clearest, 0])
            probe.flagged = probe.auc >= LEAST_FLAGGED and p_value <= FALSE_FLAGS / len(BAG_PROBES)
            probe.label = str(classes[clearest]) if bags["label"].nunique() > 2 else None
        probes.append(probe)
    return probes


def _draw_folds(blocks: np.ndarray, rng: np.random.Generator) -> list[Fold]:
    """Not stratified: folds that suited the true labels would not be fair to the shuffled ones."""
    patients = blocks.max() + 1
    folds = min(FOLDS, patients // LEAST_IN_A_FOLD)
    deals = [(rng.permutation(patients) % folds)[blocks] for _ in range(math.ceil(LEAST_TESTS / patients))]
    return [
        (np.flatnonzero(deal != fold), np.flatnonzero(deal == fold))
        for deal in deals
        for fold in range(folds)
    ]


def _shuffle(labels: np.ndarray, blocks: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bags × shuffles. Patients with one label swap it with each other. Any other patient's bags swap theirs."""
    members = list(pd.Series(blocks).groupby(blocks).indices.values())
    alike = [at for at in members if np.ptp(labels[at]) == 0]
    shuffled = np.empty((len(labels), SHUFFLES), labels.dtype)
    of_patients = rng.permuted(np.tile(labels[[at[0] for at in alike]], (SHUFFLES, 1)), axis=1).T
    for at, drawn in zip(alike, of_patients, strict=True):
        shuffled[at] = drawn
    for at in (at for at in members if np.ptp(labels[at])):
        shuffled[at] = rng.permuted(np.tile(labels[at], (SHUFFLES, 1)), axis=1).T
    return shuffled


def _cross_validate(design: np.ndarray, is_case: np.ndarray, folds: list[Fold]) -> np.ndarray:
    """The AUC for each column of `is_case`, over all the pairs of a case and a control that share a test fold."""
    wins, pairs = np.zeros((2, is_case.shape[1]))
    penalty = design.shape[1] * np.eye(design.shape[1])
    for train, test in folds:
        known = design[train] - design[train].mean(axis=0)
        weights = np.linalg.solve(known.T @ known + penalty, known.T) @ is_case[train]
        # Rounded, so that equal bags tie whatever order the sums were taken in.
        ranks = rankdata(np.round(design[test] @ weights, 9), axis=0)
        cases = is_case[test].sum(axis=0)
        wins += (ranks * is_case[test]).sum(axis=0) - cases * (cases + 1) / 2
        pairs += cases * (len(test) - cases)
    return np.divide(wins, pairs, out=np.full(len(wins), 0.5), where=pairs > 0)


def _test(aucs: np.ndarray) -> tuple[int, tuple[float, float], float]:
    """From classes × labellings, the true one first: the clearest class, its 95% interval and its p-value."""
    spread = np.maximum(np.sqrt(np.square(aucs - 0.5).mean(axis=1)), 1e-9)
    scores = (aucs - 0.5) / spread[:, None]
    # Taking the clearest class of every shuffle too allows for that choice.
    clearest, best = int(scores[:, 0].argmax()), scores.max(axis=0)
    # Wilson's interval reaches down to 0.5 just when the AUC is one that 2.5% of the shuffles exceed.
    margin = np.quantile(best, 0.975, method="higher") * spread[clearest]
    if margin <= 0:
        return clearest, (0.0, 1.0), 1.0
    auc, shrinkage = aucs[clearest, 0], 4 * margin**2
    # An AUC below 0.5 only shows that the folds disagreed, so it rules out no more than 0.5 does.
    interval = wilson_interval(auc, shrinkage)[0], wilson_interval(max(auc, 0.5), shrinkage)[1]
    return clearest, interval, float((best >= best[0] - 1e-9).mean())
