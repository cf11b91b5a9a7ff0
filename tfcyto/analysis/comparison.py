"""Arms side by side: their scores, and the difference between each pair."""

import functools
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme, ask_for_grades
from tfcyto.analysis.cross_fitting import BAG, GROUP, IMAGE, CrossFitted
from tfcyto.analysis.foreign import ScoreTable
from tfcyto.analysis.intervals import Estimate, estimate
from tfcyto.analysis.pairs import Pair, arm_pairs, compare_pair, holm, match
from tfcyto.analysis.predictions import ArmPredictions, Predictions, Sets, by_sets
from tfcyto.analysis.scoring import mean_score, score
from tfcyto.analysis.sources import Results, arm_factors, arm_names, choose
from tfcyto.config.metrics import LOWER_IS_BETTER, METRICS
from tfcyto.config.schema import CompareSettings
from tfcyto.data.draws import CAUTION, Draws
from tfcyto.errors import UserError
from tfcyto.spelling import column_key
from tfcyto.wording import some_of

SCORES_ALONE = (
    "a table of scores does not say which patients were tested, so `tfcyto compare` needs the predictions"
)
NO_ORDER = "patients have images of several classes, and the classes have no known order"
NO_PATIENTS = "the images only took the labels of their {}s, and the study names no patients to score instead"
LEVEL_NAMES = {"patient": GROUP, GROUP: GROUP, IMAGE: IMAGE, "slide": BAG, "scan": BAG, BAG: BAG}


def lower_is_better(metric: str) -> bool:
    """Of one of ours, or of a column in a user's table."""
    return metric in LOWER_IS_BETTER or bool(re.search("(?i)brier|loss|error|seconds|time", metric))


@dataclass
class Evaluation:
    """The arms on one test design. An external study has one for each training and test set."""

    results: Results
    metric: str
    level: str
    sets: Sets
    baseline: str | None = None
    scores: pd.DataFrame | None = None  # in place of predictions: arm, repeat and a column for each metric
    partial_repeats: int = 0  # left out of `scores` for lacking a fold

    @property
    def cross_fitted(self) -> dict[str, CrossFitted]:
        """Empty where there are only scores."""
        return self.results.arms.get(self.sets, {})

    @property
    def draws(self) -> Draws:
        """How the images that were tested came by their labels."""
        return self.results.draws.get(self.sets[1] if self.sets else "", Draws())

    def at(self, level: str) -> dict[str, ArmPredictions]:
        arms = {name: arm.at(level) for name, arm in self.cross_fitted.items()}
        if level == GROUP and self.results.has_unlike_cases(self.sets):
            # `gather` has checked that they have one cohort of patients.
            return {name: replace(arm.map(Predictions.as_patients), cohort=b"") for name, arm in arms.items()}
        return arms

    @functools.cached_property
    def arms(self) -> dict[str, ArmPredictions]:
        """At the level of the headline."""
        return self.at(self.level)

    @property
    def levels(self) -> list[str]:
        """Those that have results: by patient first, where some patient has several images or bags."""
        if self.results.has_unlike_cases(self.sets):
            return [GROUP]
        arms = self.cross_fitted.values()
        by_patient = any(arm.by_patient for arm in arms) and self.results.scheme.decides_patients
        return [GROUP] * by_patient + [IMAGE] * all(arm.by_row for arm in arms)

    @property
    def _tested(self) -> CrossFitted | None:
        return next((arm for arm in self.cross_fitted.values() if arm.predictions.fits), None)

    def noun(self, level: str) -> str:
        """What one case of this level is: an image, a slide, a scan, a bag or a patient."""
        return self._tested.noun(level) if self._tested else "patient"

    def level_name(self, level: str) -> str:
        """What files call it."""
        return self._tested.level_name(level) if self._tested else level

    @property
    def grouped(self) -> bool:
        return all(arm.grouped for arm in self.arms.values())

    @functools.cached_property
    def estimates(self) -> dict[str, Estimate]:
        if self.scores is not None:
            return {arm: Estimate(runs.mean(), reason=SCORES_ALONE) for arm, runs in self.by_repeat().items()}
        found = {name: estimate(arm, self.metric) for name, arm in self.arms.items()}
        return found | self._unscorable

    @property
    def _unscorable(self) -> dict[str, Estimate]:
        """The arms that were tested, but have no case with a label at this level."""
        tested = {name: arm.predictions for name, arm in self.cross_fitted.items()}
        return {
            name: Estimate(reason=NO_ORDER if arm.grouped else NO_PATIENTS.format(arm.unit.inherited_from))
            for name, arm in tested.items()
            if arm.fits and not self.arms[name].fits
        }

    @functools.cached_property
    def ranked(self) -> list[str]:
        """The arms that have a score, the best first."""
        values = {name: found.value for name, found in self.estimates.items() if not np.isnan(found.value)}
        return sorted(values, key=values.__getitem__, reverse=not lower_is_better(self.metric))

    @functools.cached_property
    def whole_repeats(self) -> dict[str, dict[int, list[Predictions]]]:
        return {name: arm.whole_repeats() for name, arm in self.arms.items()}

    def by_repeat(self, metric: str | None = None) -> pd.DataFrame:
        """A row for each repeat and a column for each arm: the mean over the folds where the metric is defined."""
        metric = metric or self.metric
        if self.scores is not None:
            runs = self.scores.pivot(index="repeat", columns="arm", values=metric)
            return runs[self.scores["arm"].unique()]
        means = {
            name: {repeat: mean_score(fits, metric) for repeat, fits in repeats.items()}
            for name, repeats in self.whole_repeats.items()
        }
        return pd.DataFrame(means, dtype=float).sort_index()

    def training_by_repeat(self, measures: list[str]) -> dict[str, pd.DataFrame]:
        """As `by_repeat`, for test_accuracy and columns of fits.csv. Empty if no fit's training is on record."""
        if (fits := self.results.training).empty:
            return {}
        if self.sets:
            fits = fits[fits["train_set"] == self.sets[0]]
        tested = [
            (name, fit.repeat, fit.fold, score(fit, "accuracy"))
            for name, arm in self.at(self.levels[-1]).items()
            for fit in arm.fits
        ]
        fits = pd.DataFrame(tested, columns=["arm", "repeat", "fold", "test_accuracy"]).merge(fits)
        fits = fits[fits["status"] == "done"]
        means = fits[measures].astype(float).groupby([fits["repeat"], fits["arm"]]).mean()
        return {name: means[name].unstack()[fits["arm"].unique()] for name in measures if len(fits)}

    @functools.cached_property
    def picked(self) -> list[tuple[str, Predictions]]:
        """In each fold, the arm that did best on the validation part, with its predictions on the test part.

        Empty unless the arms share their splits and have validation parts. Ties go to the lower Brier score.
        """
        arms = {name: arm for name, arm in self.arms.items() if arm.fits}
        sign = 1 if lower_is_better(self.metric) else -1
        rivals: dict[tuple, dict[tuple[str, Predictions], tuple[float, float]]] = {}
        for name, arm in arms.items():
            for fit in arm.fits:
                if (held := fit.validation) and not np.isnan(value := score(held, self.metric)):
                    losses = rivals.setdefault((fit.repeat, fit.fold, fit.part, held.part), {})
                    losses[name, fit] = sign * round(value, 10), score(held, "brier")
        return [min(each, key=each.__getitem__) for each in rivals.values() if len(each) == len(arms) > 1]

    @functools.cached_property
    def picked_estimate(self) -> Estimate:
        tested = next(arm for arm in self.arms.values() if arm.fits)
        return estimate(tested.with_fits([fit for _, fit in self.picked]), self.metric)

    @property
    def times_picked(self) -> dict[str, int]:
        return pd.Series([name for name, _ in self.picked]).value_counts().to_dict()

    @functools.cached_property
    def pairs(self) -> list[Pair]:
        return [self._pair(a, b) for a, b in arm_pairs(list(self.estimates), self.baseline)]

    def _pair(self, a: str, b: str) -> Pair:
        if unscorable := self._unscorable.get(a) or self._unscorable.get(b):
            return Pair(a, b, self.metric, unscorable, grouped=self.grouped)
        if self.scores is None:
            return compare_pair(self.arms, a, b, self.metric)
        runs = self.by_repeat()
        gap = (runs[b] - runs[a]).dropna()
        value = gap.mean() if len(gap) else self.estimates[b].value - self.estimates[a].value
        return Pair(a, b, self.metric, Estimate(value, reason=SCORES_ALONE), paired=len(gap) > 0)

    @property
    def share_splits(self) -> bool:
        if self.scores is not None:
            return all(pair.paired for pair in self.pairs)
        arms = [arm for arm in self.arms.values() if arm.fits]
        return all(match(arms[0], other) for other in arms[1:])

    def has_copied_repeats(self, arm: str) -> bool:
        sizes = pd.Series([fit.repeat for fit in self.arms[arm].fits]).value_counts()
        return (sizes == self.arms[arm].folds).sum() > len(self.whole_repeats[arm])

    def reused_divisions(self, name: str) -> int:
        """How many divisions of the patients an arm's repeats use, if fewer than there are repeats. Otherwise 0."""
        arm, repeats = self.arms[name], self.whole_repeats[name]
        divisions = len({frozenset(fit.part for fit in fits) for fits in repeats.values()})
        resampled = len({fit.part for fit in arm.fits}) > 1 and not arm.fixed
        return divisions if resampled and divisions < len(repeats) else 0


@dataclass
class Comparison:
    """Every evaluation, with Holm's adjustment over all their pairs."""

    results: Results
    metric: str
    level: str
    baseline: str | None
    evaluations: list[Evaluation]

    def __post_init__(self) -> None:
        for pair, p in zip(self.pairs, holm([pair.difference.p for pair in self.pairs]), strict=True):
            pair.p = float(p)

    @property
    def pairs(self) -> list[Pair]:
        return [pair for each in self.evaluations for pair in each.pairs]

    @property
    def estimates(self) -> list[Estimate]:
        return [found for each in self.evaluations for found in each.estimates.values()]

    @property
    def level_name(self) -> str:
        """What files call the headline's level."""
        has_bags = any(unit.is_bag for unit in self.results.units)
        return BAG if has_bags and self.level == IMAGE else self.level

    @property
    def has_scores(self) -> bool:
        return any(each.ranked for each in self.evaluations)


def compare_results(
    results: Results, metric: str | None = None, level: str | None = None, baseline: str | None = None
) -> Comparison:
    chosen, scheme = results.settings or CompareSettings(), results.scheme
    metric, level = choose("--metric", metric or chosen.metric, list(METRICS)), _level(results, level)
    needs_positive = level == GROUP or metric in ("sensitivity", "specificity", "ppv", "npv", "pr_auc")
    if needs_positive and not scheme.decides_patients:
        raise UserError(
            f"Which of {' and '.join(map(repr, scheme.names))} is the positive class? Add --positive CLASS."
        )
    if metric == "kappa" and scheme.multiclass and not scheme.grades:
        raise UserError(f"Weighted kappa needs an order of the classes. {ask_for_grades(scheme.names)}")
    if baseline:
        baseline = choose("--baseline", baseline, list(results.factors))
    elif chosen.baseline:
        baseline = results.names.get(chosen.baseline)
    evaluations = [Evaluation(results, metric, level, sets, baseline) for sets in results.arms]
    return Comparison(results, metric, level, baseline, evaluations)


def _level(results: Results, asked: str | None) -> str:
    if asked is None:
        return results.planned_level
    if (name := _level_name(asked)) == GROUP:
        return GROUP
    for unit in results.units:
        if name == BAG and not unit.is_bag:
            raise UserError(
                f"--level {asked} needs every source to be a study of bags, such as one run with slide_labels.yaml. "
                "Use --level patient."
            )
        if name == IMAGE and not unit.is_labelled_image:
            other = f" or --level {unit.noun}" * (unit.is_bag and unit.noun != "patient")
            raise UserError(
                f"--level {asked} cannot be used, because the labels belong to {unit.inherited_from or unit.noun}s "
                f"and not to single images. Use --level patient{other}."
            )
    if any(map(results.has_unlike_cases, results.arms)):
        raise UserError("These studies have different kinds of bag, so they need --level patient.")
    return IMAGE


def _level_name(asked: str) -> str:
    return LEVEL_NAMES[choose("--level", asked, list(LEVEL_NAMES))]


def _level_of_scores(table: pd.DataFrame, asked: str | None) -> str:
    """One of the table's own levels. Where a study has no scores by image, the patient's is the default."""
    levels = list(table["level"].unique())
    wanted = asked or next((name for name in (IMAGE, GROUP) if name in map(column_key, levels)), levels[0])
    return choose("--level", wanted if wanted in levels else LEVEL_NAMES.get(wanted.lower(), wanted), levels)


def compare_scores(
    sources: dict[Path, ScoreTable], metric: str | None, level: str | None, baseline: str | None
) -> Comparison:
    results, tables = Results(ClassScheme([])), []
    spelling: dict[str, str] = {}
    names = arm_names({path: list(source.table["arm"].unique()) for path, source in sources.items()})
    for path, source in sources.items():
        table = source.table.assign(arm=source.table["arm"].map(names[path]))
        results.factors |= arm_factors(table["arm"], source.others)
        results.score_cautions += filter(None, source.others.get(CAUTION, pd.Series()).unique())
        if "level" in table:
            level = _level_of_scores(table, level)
            table = table[table["level"] == level]
        spelt = {name: spelling.setdefault(column_key(name), name) for name in source.metrics}
        tables.append(table.rename(columns=spelt))
    if len({"test_set" in table for table in tables}) > 1:
        raise UserError(f"Only some of {some_of(sources)} have the columns train_set and test_set.")
    columns, table, level = list(spelling.values()), pd.concat(tables), level or IMAGE
    if metric is None and "auc" not in spelling and len(columns) > 1:
        raise UserError(
            f"{some_of(sources)}: say which scores to compare, with --metric. There are: {some_of(columns, 30)}."
        )
    metric = choose("--metric", metric or spelling.get("auc", columns[0]), columns)
    baseline = baseline and choose("--baseline", baseline, list(table["arm"].unique()))
    results.score_columns, results.unscored_rows, evaluations = columns, int(table[metric].isna().sum()), []
    for sets, rows in by_sets(table):
        by_repeat = rows.groupby(["arm", "repeat"], sort=False)
        means, folds = by_repeat[columns].mean(), by_repeat.size()
        whole = folds == folds.groupby("arm").transform("max")
        scores, partial = means[whole].reset_index(), int((~whole).sum())
        evaluations.append(Evaluation(results, metric, level, sets, baseline, scores, partial))
    return Comparison(results, metric, level, baseline, evaluations)
