"""Judging images, patients and slides by rules that were set on other patients."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.pooling import UNKNOWN, has_mixed_labels, worst_labels
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.analysis.rule import Rule, Scored
from tfcyto.config.aggregates import AUTO, MEAN
from tfcyto.iterables import positions

# The levels. In a bag study the level IMAGE is that of the bags, which files and JSON call BAG.
IMAGE, GROUP, BAG = "image", "group", "bag"
# Patients with no worst label are not a random few. Past this share, the rest do not stand for the cohort.
MOST_UNLABELLED = 0.1


@dataclass(frozen=True)
class Judged:
    """One fit's images or patients, each with its score and the rule that judges it."""

    fit: Predictions
    scores: np.ndarray
    sizes: np.ndarray
    rules: list[Rule]  # several, if the fit's own patients had to set them for one another
    rule_of: np.ndarray

    def at(self, target: float | None) -> Predictions:
        """Decided for a target sensitivity or, with none, at Youden's point."""
        predicted = np.empty(len(self.scores), int)
        for index, rule in enumerate(self.rules):
            predicted[self.rule_of == index] = rule.decide(self.scores[self.rule_of == index], target)
        return replace(self.fit, predicted=predicted)

    def thresholds(self, target: float | None) -> np.ndarray:
        return np.array([rule.threshold(target) for rule in self.rules], float)[self.rule_of]


class CrossFitted:
    """One arm on one test design, with each case decided by a rule that its patient had no part in setting."""

    def __init__(
        self,
        predictions: ArmPredictions,
        scheme: ClassScheme,
        aggregate: str = AUTO,
        target: float | None = None,
    ) -> None:
        self.predictions, self.scheme, self.aggregate, self.target = predictions, scheme, aggregate, target
        self._rule_source = predictions
        self._patients = functools.cache(self._score_patients)
        self.judged = functools.cache(self._judged)
        self.at = functools.cache(self._at)

    def take_rules_from(self, internal: "CrossFitted") -> None:
        """Another hospital's patients are judged by the rules set at the hospital that trained the model."""
        if internal.predictions.fits:
            self._rule_source = internal.predictions

    @functools.cached_property
    def several_images(self) -> bool:
        """Whether any patient has more than one. If none has, patients are judged as their images are."""
        return self.predictions.grouped and any(
            len(np.unique(f.groups)) < len(f.groups) for f in self.predictions.fits
        )

    @functools.cached_property
    def unlabelled(self) -> tuple[int, int]:
        """How many patients have no worst label, for want of an order of classes; and how many there are."""
        if not self.several_images:
            return 0, 0
        groups = np.concatenate([np.unique(fit.groups) for fit in self.predictions.fits])
        labels = np.concatenate([self._patients(fit).labels for fit in self.predictions.fits])
        return len(np.unique(groups[labels == UNKNOWN])), len(np.unique(groups))

    @property
    def by_patient(self) -> bool:
        """Whether there are results by patient that differ from those by image."""
        return self.several_images and self.unlabelled[0] <= MOST_UNLABELLED * self.unlabelled[1]

    @property
    def by_row(self) -> bool:
        """Whether there are results at the level IMAGE. An inherited label counts only as its patient's."""
        return not self.predictions.unit.inherited_from or (
            self.predictions.grouped and not self.several_images
        )

    def noun(self, level: str) -> str:
        """What one case of this level is."""
        unit = self.predictions.unit
        is_whole_patient = not (self.several_images or unit.is_labelled_image)
        return self.predictions.independent_noun if level == GROUP or is_whole_patient else unit.noun

    def level_name(self, level: str) -> str:
        return {"image": IMAGE, "patient": GROUP}.get(self.noun(level), BAG)

    def rule(self, level: str, fit: Predictions | None = None) -> Rule:
        """For a fit's own test part. With no fit, for new patients."""
        start = self._start(level)
        parts = [self._score(each, level) for each in self._rule_source.held_out(fit)]
        if not parts:
            return start
        cases = Scored.joined(parts)
        return start.set_on(cases.take(~np.isin(cases.blocks, fit.blocks)) if fit else cases, level == GROUP)

    def rules(self, level: str) -> list[Rule]:
        return [rule for each in self.judged(level) for rule in each.rules]

    def decided(self, level: str, target: float | None) -> ArmPredictions:
        """The cases that have a label, decided for a target sensitivity or, with none, at Youden's point."""
        fits = [each.at(target) for each in self.judged(level)]
        return self.predictions.with_fits(fits).map(Predictions.labelled)

    def _at(self, level: str) -> ArmPredictions:
        """With the decisions that are in force."""
        if level == GROUP and self.several_images:
            return self.decided(GROUP, self.target) if self.by_patient else self.predictions.with_fits([])
        if not self.by_row:
            return self.predictions.with_fits([])
        return self.predictions if self.target is None else self.decided(IMAGE, self.target)

    def _judged(self, level: str) -> list[Judged]:
        found = []
        for fit in self.predictions.fits:
            rule, cases = self.rule(level, fit), self._score(fit, level)
            rules, rule_of = [rule], np.zeros(len(cases.labels), int)
            if not rule.has_threshold and len(rule.tiers) > 1 and not self.predictions.by_site:
                rules, rule_of = self._start(level).set_on_each_other(cases)
            if level == GROUP:
                fit = self._by_patient(fit, rules[0])
            found.append(Judged(fit, cases.scores[rules[0].aggregate], cases.sizes, rules, rule_of))
        return found

    def _by_patient(self, fit: Predictions, rule: Rule) -> Predictions:
        scored = self._patients(fit)
        scores = scored.scores[rule.aggregate]
        return replace(
            fit.take(np.unique(fit.groups, return_index=True)[1]),
            labels=scored.labels,
            probabilities=rule.calibration(scores) if rule.calibration else scores,
            predicted=rule.decide(scores, self.target),
            validation=fit.validation and self._by_patient(fit.validation, rule).labelled(),
        )

    @functools.cached_property
    def _patient_start(self) -> Rule:
        fits = self._rule_source.fits
        parts = [*fits, *(fit.validation for fit in fits if fit.validation)]
        mixed = any(has_mixed_labels(part.labels, part.groups) for part in parts)
        return Rule.for_patients(self.scheme, self.aggregate, mixed)

    def _start(self, level: str) -> Rule:
        return self._patient_start if level == GROUP else Rule.start(self.scheme.tiers(by_grade=False), MEAN)

    def _score(self, fit: Predictions, level: str) -> Scored:
        if level == GROUP:
            return self._patients(fit)
        return Scored(fit.labels, fit.blocks, np.ones(len(fit.blocks), int), {MEAN: fit.probabilities})

    def _score_patients(self, fit: Predictions) -> Scored:
        _, first, groups, sizes = np.unique(fit.groups, True, True, True)
        scores = self._patient_start.score_every_way(fit.probabilities, groups)
        return Scored(worst_labels(fit.labels, groups, self.scheme.tiers()), fit.blocks[first], sizes, scores)


@dataclass(frozen=True)
class Decisions:
    predicted: np.ndarray  # each case's class, or UNKNOWN
    thresholds: np.ndarray  # NaN where there is none
    rules: list[Rule]  # each case's
    target: float | None
    fixed: bool  # the user gave the threshold
    from_labels: Rule | None  # set on all the labelled cases here, for use on later ones


def decide(
    rules: Sequence[Rule],
    scores: np.ndarray,
    labels: np.ndarray,
    patients: np.ndarray,
    target: float | None,
    fixed: float | None,
) -> Decisions:
    """Each case has its rule, a row of `scores`, a label or UNKNOWN, and its patient's number.

    Cases whose rule has no threshold get one from the labelled cases of other patients, if there are enough.
    """
    rules, from_labels = list(rules), None

    def by_own_rules() -> np.ndarray:
        predicted = np.full(len(rules), UNKNOWN)
        for rows in positions(map(id, rules)).values():
            predicted[rows] = rules[rows[0]].decide(scores[rows], target, fixed)
        return predicted

    predicted = by_own_rules()
    if len(waiting := np.flatnonzero(predicted == UNKNOWN)):
        start = rules[waiting[0]].without_thresholds()
        rows = np.array([row for row in waiting if rules[row].aggregate == start.aggregate])
        cases = Scored(labels[rows], patients[rows], np.ones(len(rows), int), {start.aggregate: scores[rows]})
        if start.can_be_set_on(cases):
            from_labels, (parts, part_of) = start.set_on(cases, False), start.set_on_each_other(cases)
            has_label = np.isin(cases.blocks, cases.blocks[cases.labels != UNKNOWN])
            for row, part, labelled in zip(rows, part_of, has_label, strict=True):
                rules[row] = parts[part] if labelled else from_labels
            predicted = by_own_rules()
    thresholds = np.array([rule.threshold(target) if fixed is None else fixed for rule in rules], float)
    return Decisions(predicted, thresholds, rules, target, fixed is not None, from_labels)
