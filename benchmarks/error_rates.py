"""How often the headline test names a false winner, finds a true one, and how often an interval covers the truth.

    python benchmarks/error_rates.py [--trials 600] [--seed 3] [errors] [learners] [power] [--repeats 1 2 5]

Each trial draws a synthetic cohort, splits it with tfcyto's splitter, trains two ridge classifiers, each on
eight features of its own, and gives their predictions to the functions behind `tfcyto compare`. The table
`learners` puts other kinds of model in their place.
"""

import argparse
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, ndtr

from tfcyto.analysis.intervals import ALPHA, estimate, paired_difference
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.analysis.scoring import score
from tfcyto.data.splits import Groups, Split, holdout_splits, kfold_splits

FEATURES, TILES, PATIENT_SD, TILE_SD, PENALTY = 8, 20, 0.6, 0.8, 1.0
SHIFT, BETTER_SHIFT = 1.5, 2.1
METRICS = ("accuracy", "auc")
DESIGNS = ("k-fold", "hold-out", "fixed")
HOLDOUT_SHARE, FIXED_SHARE, VALIDATION = 0.2, 0.4, 0.1
# Splitting is slow and never sees the features, so trials share this many cohort layouts and their splits.
LAYOUTS = 20
HIDDEN, NEW_PATIENTS = 6, 2000
ERROR_HEADINGS = ("Patients", "Repeats", "Answered", "False winners", "Coverage")

Rates = dict[str, dict[str, float]]  # by metric and outcome
Arms = tuple[
    list[Predictions], list[Predictions], dict[str, np.ndarray]
]  # two arms, and the true score of each fit of the first
Learners = Callable[[np.random.Generator, "Study", float, float], Arms]
Model = Callable[[np.ndarray], np.ndarray]  # from features to logits


@dataclass(frozen=True)
class SimulatedPatients:
    name: str
    positive_share: float = 0.5  # of patients; there are always at least two
    size_sd: float = 0.0  # of the logarithm of a patient's number of tiles
    mixed: bool = False  # only 20% to 80% of a positive patient's tiles are positive

    def positives(self, patients: int) -> int:
        return max(2, round(self.positive_share * patients))


COHORTS = [
    SimulatedPatients("plain"),
    SimulatedPatients("unequal sizes", size_sd=0.8),
    SimulatedPatients("mixed labels", mixed=True),
    SimulatedPatients("15% positive", positive_share=0.15),
    SimulatedPatients("all three", 0.15, 0.8, True),
]


@functools.lru_cache(LAYOUTS)
def layout(cohort: SimulatedPatients, patients: int, design: str, repeats: int, seed: int) -> tuple:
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


@dataclass(frozen=True)
class Study:
    labels: np.ndarray
    groups: np.ndarray
    splits: list[Split]
    prevalence: float  # of tiles, among new patients

    def fit(self, split: Split, logits: np.ndarray) -> Predictions:
        found = predictions(self.labels[split.test], logits, split.test, self.groups[split.test])
        return replace(found, repeat=split.repeat, fold=split.fold)


def predictions(
    labels: np.ndarray, logits: np.ndarray, images: np.ndarray, groups: np.ndarray
) -> Predictions:
    chance = expit(logits)
    return Predictions(
        labels=labels,
        probabilities=np.array([1 - chance, chance]).T,
        predicted=(chance > 0.5).astype(int),
        images=images,
        groups=groups,
        blocks=groups,
        positive=1,
    )


def noise(rng: np.random.Generator, groups: np.ndarray) -> np.ndarray:
    tiles = rng.normal(0, TILE_SD, (len(groups), FEATURES))
    return tiles + rng.normal(0, PATIENT_SD, (groups.max() + 1, FEATURES))[groups]


def signal(shift: float, labels: np.ndarray) -> np.ndarray:
    return shift / np.sqrt(FEATURES) * labels[:, None]


def learn(
    rng: np.random.Generator, shift: float, study: Study
) -> tuple[list[Predictions], dict[str, np.ndarray]]:
    """One arm's ridge classifiers, and their scores on endless new patients, which have a closed form."""
    labels, splits, step = study.labels, study.splits, shift / np.sqrt(FEATURES)
    features = noise(rng, study.groups) + signal(shift, labels)
    columns = np.column_stack([features, np.ones(len(labels)), 2 * labels - 1])
    moments = np.array([(rows := columns.take(split.train, axis=0)).T @ rows for split in splits])
    ridge = np.diag([PENALTY] * FEATURES + [0])
    weights = np.linalg.solve(moments[:, :-1, :-1] + ridge, moments[:, :-1, -1:])[..., 0]
    fits = [
        study.fit(split, columns.take(split.test, axis=0)[:, :-1] @ fitted)
        for split, fitted in zip(splits, weights, strict=True)
    ]
    spread = np.linalg.norm(weights[:, :-1], axis=1) * np.hypot(PATIENT_SD, TILE_SD)
    gap, offset = step * weights[:, :-1].sum(axis=1) / spread, weights[:, -1] / spread
    accuracy = study.prevalence * ndtr(gap + offset) + (1 - study.prevalence) * ndtr(-offset)
    return fits, {"accuracy": accuracy, "auc": ndtr(gap / np.sqrt(2))}


def ridges(rng: np.random.Generator, study: Study, shift: float, second_shift: float) -> Arms:
    (first, truth), (second, _) = (learn(rng, each, study) for each in (shift, second_shift))
    return first, second, truth


def untuned(train: Callable[..., Model], shared: float) -> Learners:
    """Two arms of a model whose true score needs a sample of new patients. Their features correlate by `shared`,
    and arms that share features share their training seeds too."""

    def learners(rng: np.random.Generator, study: Study, shift: float, second_shift: float) -> Arms:
        common, seeds = noise(rng, study.groups), rng.integers(2**32, size=2)
        unseen = (np.arange(NEW_PATIENTS) < study.prevalence * NEW_PATIENTS).astype(int)
        patients = np.arange(NEW_PATIENTS)
        new = noise(rng, patients) + signal(shift, unseen)
        arms, scores = [], []
        for each, seed in zip((shift, second_shift), seeds[[0, 0]] if shared else seeds, strict=True):
            features = np.sqrt(shared) * common + np.sqrt(1 - shared) * noise(rng, study.groups)
            features += signal(each, study.labels)
            own = np.random.default_rng(seed)
            models = [
                train(own, features[split.train], study.labels[split.train], study.groups[split.train])
                for split in study.splits
            ]
            tested = zip(study.splits, models, strict=True)
            arms.append([study.fit(split, model(features[split.test])) for split, model in tested])
            scores = scores or [predictions(unseen, model(new), patients, patients) for model in models]
        return arms[0], arms[1], {name: np.array([score(each, name) for each in scores]) for name in METRICS}

    return learners


def network(rng: np.random.Generator, features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Model:
    """One small hidden layer that the seed draws and training leaves alone, so that seeds matter much."""
    weights = rng.normal(0, FEATURES**-0.5, (FEATURES, HIDDEN))

    def hidden(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.tanh(rows @ weights), np.ones(len(rows))])

    columns = hidden(features)
    fitted = np.linalg.solve(columns.T @ columns + PENALTY * np.eye(HIDDEN + 1), columns.T @ (2 * labels - 1))
    return lambda rows: hidden(rows) @ fitted


def neighbour(
    rng: np.random.Generator, features: np.ndarray, labels: np.ndarray, groups: np.ndarray
) -> Model:
    """Answers as the nearest training patient, so that who was trained on matters much."""
    starts, sizes = np.unique(groups, return_index=True, return_counts=True)[1:]
    centres, positive = np.add.reduceat(features, starts) / sizes[:, None], labels[starts] == 1

    def model(rows: np.ndarray) -> np.ndarray:
        nearness = centres @ rows.T - (centres**2).sum(axis=1, keepdims=True) / 2
        return nearness[positive].max(axis=0) - nearness[~positive].max(axis=0)

    return model


# Each has its arms and their class shift.
OTHER_LEARNERS = {
    "ridge, weak signal": (ridges, 0.7),
    "unstable networks": (untuned(network, 0.0), SHIFT),
    "correlated networks": (untuned(network, 0.9), SHIFT),
    "nearest patient": (untuned(neighbour, 0.0), SHIFT),
}


def simulate_repeats(
    cohort: SimulatedPatients,
    patients: int,
    design: str,
    trials: int,
    seed: int,
    repeats: Sequence[int],
    shifts: tuple[float, float] = (SHIFT, SHIFT),
    learners: Learners = ridges,
) -> dict[int, Rates]:
    """The same studies, stopped after each of these numbers of repeats."""
    rng = np.random.default_rng([seed, patients, DESIGNS.index(design), COHORTS.index(cohort)])
    prevalence = cohort.positives(patients) / patients * (0.5 if cohort.mixed else 1)
    seen: dict[tuple[int, str], dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for trial in range(trials):
        drawn = layout(cohort, patients, design, max(repeats), seed * LAYOUTS + trial % LAYOUTS)
        study = Study(*drawn, prevalence)
        first, second, truth = learners(rng, study, *shifts)
        for metric, done in itertools.product(METRICS, repeats):
            sizes = [len(split.test) for split in study.splits if split.repeat <= done]
            share = 1.0 if design == "fixed" else np.mean(sizes) / len(study.labels)
            a, b = (ArmPredictions(fits[: len(sizes)], share) for fits in (first, second))
            difference, outcomes = paired_difference(a, b, metric), seen[done, metric]
            outcomes["answered"].append(not difference.reason)
            outcomes["winner"].append(difference.p < ALPHA)
            outcomes["second"].append(difference.p < ALPHA and difference.value > 0)
            if shifts[0] == shifts[1] and not (alone := estimate(a, metric)).reason:
                outcomes["covered"].append(alone.low <= truth[metric][: len(sizes)].mean() <= alone.high)
    return {
        done: {
            metric: {name: float(np.mean(each)) for name, each in seen[done, metric].items()}
            for metric in METRICS
        }
        for done in repeats
    }


def simulate(
    cohort: SimulatedPatients,
    patients: int,
    design: str,
    trials: int,
    seed: int,
    shift: float = SHIFT,
    repeats: int = 5,
) -> Rates:
    """For each metric, the shares of trials that are `answered`, name a `winner`, and name the `second` arm;
    and the share of the first arm's intervals that `covered` the truth."""
    return simulate_repeats(cohort, patients, design, trials, seed, [repeats], (SHIFT, shift))[repeats]


def both(rates: Rates, name: str) -> str:
    return " / ".join(f"{100 * each[name]:.1f}" if each["answered"] else "refused" for each in rates.values())


def print_row(*cells: object, heading: bool = False) -> None:
    print(f"| {' | '.join(map(str, cells))} |" + heading * f"\n{'| --- ' * len(cells)}|", flush=True)


def print_error_rows(*cells: object, found: dict[int, Rates]) -> None:
    for repeats, rates in found.items():
        print_row(*cells, repeats, *(both(rates, name) for name in ("answered", "winner", "covered")))


def print_errors(trials: int, seed: int, repeats: list[int]) -> None:
    print_row("Design", "SimulatedPatients", *ERROR_HEADINGS, heading=True)
    for design, cohort, patients in itertools.product(DESIGNS, COHORTS, (8, 24, 100)):
        found = simulate_repeats(cohort, patients, design, trials, seed, repeats)
        print_error_rows(design, cohort.name, patients, found=found)


def print_learners(trials: int, seed: int, repeats: list[int]) -> None:
    print_row("Design", "Learners", *ERROR_HEADINGS, heading=True)
    for design, name, patients in itertools.product(DESIGNS, OTHER_LEARNERS, (24, 100)):
        learners, shift = OTHER_LEARNERS[name]
        found = simulate_repeats(
            COHORTS[0], patients, design, trials, seed, repeats, (shift, shift), learners
        )
        print_error_rows(design, name, patients, found=found)


def print_power(trials: int, seed: int, repeats: list[int]) -> None:
    print_row("Patients", "Repeats", *DESIGNS, heading=True)
    for patients in (8, 24, 50, 100, 200):
        found = [
            simulate_repeats(COHORTS[0], patients, design, trials, seed, repeats, (SHIFT, BETTER_SHIFT))
            for design in DESIGNS
        ]
        for done in repeats:
            print_row(patients, done, *(both(each[done], "second") for each in found))


if __name__ == "__main__":
    tables = {"errors": print_errors, "learners": print_learners, "power": print_power}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables", nargs="*", help="errors, learners, power or all three (the default)")
    parser.add_argument("--trials", type=int, default=600)
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument("--repeats", type=int, nargs="+", default=[1, 2, 5])
    options = parser.parse_args()
    for table in options.tables or tables:
        print(f"{table.capitalize()}, in percent, for accuracy / AUC\n")
        tables[table](options.trials, options.seed, options.repeats)
        print()
