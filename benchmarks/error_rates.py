"""How often the headline test names a false winner, finds a true one, and how often an interval covers the truth.

    python benchmarks/error_rates.py [--trials 1000] [--seed 2] [errors] [power]

Each trial draws a synthetic cohort, splits it with tfcyto's splitter, trains two ridge classifiers, each on
eight features of its own, and gives their predictions to the functions behind `tfcyto compare`.
"""

import argparse
import functools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

from tfcyto.analysis.evidence import Fit, Tested
from tfcyto.analysis.intervals import ALPHA, estimate, paired_difference
from tfcyto.analysis.scoring import Cases
from tfcyto.data.splits import Groups, Split, holdout_splits, kfold_splits

FEATURES, TILES, PATIENT_SD, TILE_SD, PENALTY = 8, 20, 0.6, 0.8, 1.0
SHIFT, BETTER_SHIFT = 1.5, 2.1
METRICS = ("accuracy", "auc")
DESIGNS = ("k-fold", "hold-out", "fixed")
HOLDOUT_SHARE, FIXED_SHARE, VALIDATION = 0.2, 0.4, 0.1
# Splitting is slow and never sees the features, so trials share this many cohort layouts and their splits.
LAYOUTS = 20


@dataclass(frozen=True)
class Cohort:
    name: str
    positive_share: float = 0.5  # of patients; there are always at least two
    size_sd: float = 0.0  # of the logarithm of a patient's number of tiles
    mixed: bool = False  # only 20% to 80% of a positive patient's tiles are positive

    def positives(self, patients: int) -> int:
        return max(2, round(self.positive_share * patients))


COHORTS = [
    Cohort("plain"),
    Cohort("unequal sizes", size_sd=0.8),
    Cohort("mixed labels", mixed=True),
    Cohort("15% positive", positive_share=0.15),
    Cohort("all three", 0.15, 0.8, True),
]


@functools.lru_cache(LAYOUTS)
def layout(cohort: Cohort, patients: int, design: str, repeats: int, seed: int) -> tuple:
    rng = np.random.default_rng([seed, patients])
    sizes = np.maximum(2, TILES * rng.lognormal(-(cohort.size_sd**2) / 2, cohort.size_sd, patients)).round()
    groups = np.repeat(np.arange(patients), sizes.astype(int))
    shares = (np.arange(patients) < cohort.positives(patients)) * (
        rng.uniform(0.2, 0.8, patients) if cohort.mixed else 1
    )
    place = np.arange(len(groups)) - groups.searchsorted(groups)
    labels = (place < np.maximum((shares * sizes).round(), shares > 0)[groups]).astype(int)
    common = {"validation": VALIDATION, "seed": seed}
    if design == "k-fold":
        return labels, groups, kfold_splits(labels, groups, folds=4, repeats=repeats, **common)
    if design == "hold-out":
        return labels, groups, holdout_splits(labels, groups, test=HOLDOUT_SHARE, repeats=repeats, **common)
    (given,) = holdout_splits(labels, groups, test=FIXED_SHARE, repeats=1, **common)
    data, tested = Groups(labels, groups), np.isin(np.arange(patients), groups[given.test])
    return (
        labels,
        groups,
        [data.split(repeat, 1, tested, VALIDATION, seed) for repeat in range(1, repeats + 1)],
    )


def learn(
    rng: np.random.Generator,
    shift: float,
    labels: np.ndarray,
    groups: np.ndarray,
    splits: list[Split],
    prevalence: float,
) -> tuple[list[Fit], dict[str, float]]:
    """One arm's fits, and their mean scores on endless new patients, which have a closed form."""
    step = shift / np.sqrt(FEATURES)
    features = rng.normal(0, TILE_SD, (len(labels), FEATURES)) + step * labels[:, None]
    features += rng.normal(0, PATIENT_SD, (groups.max() + 1, FEATURES))[groups]
    columns = np.column_stack([features, np.ones(len(labels)), 2 * labels - 1])
    moments = np.array([(rows := columns.take(split.train, axis=0)).T @ rows for split in splits])
    ridge = np.diag([PENALTY] * FEATURES + [0])
    weights = np.linalg.solve(moments[:, :-1, :-1] + ridge, moments[:, :-1, -1:])[..., 0]
    fits = []
    for split, fitted in zip(splits, weights, strict=True):
        chance = expit(columns.take(split.test, axis=0)[:, :-1] @ fitted)
        cases = Cases(labels[split.test], np.array([1 - chance, chance]).T, (chance > 0.5).astype(int), 1)
        fits.append(Fit(split.repeat, split.fold, cases, split.test, groups[split.test], groups[split.test]))
    spread = np.linalg.norm(weights[:, :-1], axis=1) * np.hypot(PATIENT_SD, TILE_SD)
    gap, offset = step * weights[:, :-1].sum(axis=1) / spread, weights[:, -1] / spread
    accuracy = prevalence * ndtr(gap + offset) + (1 - prevalence) * ndtr(-offset)
    return fits, {"accuracy": accuracy.mean(), "auc": ndtr(gap / np.sqrt(2)).mean()}


def simulate(
    cohort: Cohort,
    patients: int,
    design: str,
    trials: int,
    seed: int,
    shift: float = SHIFT,
    repeats: int = 10,
) -> dict[str, dict[str, float]]:
    """For each metric, the shares of trials that are `answered`, name a `winner`, and name the `second` arm;
    and the share of the first arm's intervals that `covered` the truth."""
    rng = np.random.default_rng([seed, patients, DESIGNS.index(design), COHORTS.index(cohort)])
    prevalence = cohort.positives(patients) / patients * (0.5 if cohort.mixed else 1)
    seen: dict[str, dict[str, list[bool]]] = {metric: defaultdict(list) for metric in METRICS}
    for trial in range(trials):
        labels, groups, splits = layout(cohort, patients, design, repeats, seed * LAYOUTS + trial % LAYOUTS)
        share = 1.0 if design == "fixed" else np.mean([len(split.test) for split in splits]) / len(labels)
        (first, truth), (second, _) = (
            learn(rng, each, labels, groups, splits, prevalence) for each in (SHIFT, shift)
        )
        for metric, outcomes in seen.items():
            difference = paired_difference(Tested(first, share), Tested(second, share), metric)
            outcomes["answered"].append(not difference.reason)
            outcomes["winner"].append(difference.p < ALPHA)
            outcomes["second"].append(difference.p < ALPHA and difference.value > 0)
            if shift == SHIFT and not (alone := estimate(Tested(first, share), metric)).reason:
                outcomes["covered"].append(alone.low <= truth[metric] <= alone.high)
    return {
        metric: {name: float(np.mean(each)) for name, each in found.items()} for metric, found in seen.items()
    }


def both(rates: dict[str, dict[str, float]], name: str) -> str:
    return " / ".join(f"{100 * each[name]:.1f}" if each["answered"] else "refused" for each in rates.values())


def print_errors(trials: int, seed: int) -> None:
    print(
        "Percent, for accuracy / AUC\n\n| Design | Cohort | Patients | Answered | False winners | Coverage |"
    )
    print("| --- " * 6 + "|")
    for design in DESIGNS:
        for cohort in COHORTS:
            for patients in (8, 24, 100):
                rates = simulate(cohort, patients, design, trials, seed)
                cells = [
                    design,
                    cohort.name,
                    str(patients),
                    *(both(rates, name) for name in ("answered", "winner", "covered")),
                ]
                print(f"| {' | '.join(cells)} |", flush=True)


def print_power(trials: int, seed: int) -> None:
    print(
        f"Power in percent, for accuracy / AUC\n\n| Patients | {' | '.join(DESIGNS)} |\n" + "| --- " * 4 + "|"
    )
    for patients in (8, 24, 50, 100, 200):
        rates = [simulate(COHORTS[0], patients, design, trials, seed, BETTER_SHIFT) for design in DESIGNS]
        print(f"| {patients} | {' | '.join(both(each, 'second') for each in rates)} |", flush=True)


if __name__ == "__main__":
    tables = {"errors": print_errors, "power": print_power}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help="errors, power or both (the default)")
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    for table in options.tables or tables:
        tables[table](options.trials, options.seed)
        print()
