"""False winners and coverage of the AUC with split.hold_out, whose test parts are the same in every repeat.

    python benchmarks/site_error_rates.py [--trials 300] [--seed 3]

The patients and ridge classifiers are those of error_rates.py. Where sites differ, each arm's signal is stronger or
weaker at each site, so the two arms are equally good only over all possible sites.
"""

import argparse
import itertools

import numpy as np
from error_rates import FEATURES, PATIENT_SD, PENALTY, SHIFT, TILE_SD, Study, noise, print_row, signal
from scipy.special import ndtr

from tfcyto.analysis.intervals import ALPHA, estimate, paired_difference
from tfcyto.analysis.predictions import ArmPredictions, mean_size
from tfcyto.data.splits import site_splits

TILES = 20
LAYOUTS = ([50, 50], [8, 8, 8], [25, 25, 25, 25], [80, 12, 6, 2])  # each site's patients
SITE_SDS = (0, 0.3)  # of the logarithm of the signal's strength


def learn(
    rng: np.random.Generator, study: Study, site_of: np.ndarray, site_sd: float
) -> tuple[ArmPredictions, float, float]:
    """An arm; its true mean AUC at the study's sites; and its true AUC at one more site."""
    *strengths, elsewhere = rng.lognormal(0, site_sd, site_of.max() + 2)
    features = noise(rng, study.groups) + signal(SHIFT, study.labels * np.array(strengths)[site_of])
    columns, fits, here, there = np.column_stack([features, np.ones(len(features))]), [], [], []
    for split in study.splits:
        rows, targets = columns[split.train], 2 * study.labels[split.train] - 1
        weights = np.linalg.solve(rows.T @ rows + np.diag([PENALTY] * FEATURES + [0]), rows.T @ targets)
        fits.append(study.fit(split, columns[split.test] @ weights))
        spread = np.linalg.norm(weights[:-1]) * np.hypot(PATIENT_SD, TILE_SD) * np.sqrt(2)
        gap = SHIFT / np.sqrt(FEATURES) * weights[:-1].sum() / spread
        here.append(ndtr(gap * strengths[split.fold - 1]))
        there.append(ndtr(gap * elsewhere))
    arm = ArmPredictions(fits, mean_size(fits) / len(features), len(strengths), by_site=True)
    return arm, np.mean(here), np.mean(there)


def simulate(sizes: list[int], site_sd: float, repeats: int, trials: int, seed: int) -> np.ndarray:
    """The shares of trials with a winner, with the truth at these sites covered, and with another site's covered."""
    rng, groups = np.random.default_rng([seed, *sizes]), np.repeat(np.arange(sum(sizes)), TILES)
    labels, site_of = groups % 2, np.repeat(np.arange(len(sizes)), sizes)[groups]
    names = list(range(len(sizes)))
    splits = site_splits(labels, groups, site_of, names, repeats=repeats, validation=0.1, seed=seed)
    study, outcomes = Study(labels, groups, splits, 0.5), []
    for _ in range(trials):
        (first, *truths), (second, *_) = (learn(rng, study, site_of, site_sd) for _ in range(2))
        found = estimate(first, "auc")
        covered = [found.low <= truth <= found.high for truth in truths]
        outcomes.append([paired_difference(first, second, "auc").p < ALPHA, *covered])
    return np.mean(outcomes, axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--seed", type=int, default=3)
    options = parser.parse_args()
    outcomes = ("Winners", "Covers these sites", "Covers another site")
    print_row("Patients at each site", "Site SD", "Repeats", *outcomes, heading=True)
    for sizes, site_sd, repeats in itertools.product(LAYOUTS, SITE_SDS, (1, 5)):
        rates = simulate(sizes, site_sd, repeats, options.trials, options.seed)
        print_row(", ".join(map(str, sizes)), site_sd, repeats, *(f"{100 * rate:.1f}" for rate in rates))
