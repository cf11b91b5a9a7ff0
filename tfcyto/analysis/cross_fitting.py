"""Judging each test part's images and patients by rules that were set on other patients."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from tfcyto.analysis.evidence import Fit, Tested
from tfcyto.analysis.pooling import UNKNOWN, has_mixed_labels, tiers_of, worst_labels
from tfcyto.analysis.rule import Rule, Scored
from tfcyto.config.aggregates import AUTO, MEAN

IMAGE, GROUP = "image", "group"
NOUNS = {IMAGE: "image", GROUP: "patient"}
# Patients with no worst label are not a random few. Past this share, the rest do not stand for the cohort.
MOST_UNLABELLED = 0.1


@dataclass(frozen=True)
class Judged:
    """One fit's images or patients, each with its score and the rule that judges it."""

    fit: Fit
    scores: np.ndarray
    sizes: np.ndarray
    rules: list[Rule]  # several, if the fit's own patients had to set them for one another
    rule_of: np.ndarray

    def at(self, target: float | None) -> Fit:
        """Decided for a target sensitivity or, with none, at Youden's point."""
        predicted = np.empty(len(self.scores), int)
        for index, rule in enumerate(self.rules):
            predicted[self.rule_of == index] = rule.decide(self.scores[self.rule_of == index], target)
        return replace(self.fit, cases=replace(self.fit.cases, predicted=predicted))

    def thresholds(self, target: float | None) -> np.ndarray:
        return np.array([rule.threshold(target) for rule in self.rules], float)[self.rule_of]


class CrossFitted:
    """One arm on one test design."""

    def __init__(self, tested: Tested, aggregate: str = AUTO, target: float | None = None) -> None:
        self.tested, self.aggregate, self.target = tested, aggregate, target
        self._home = self
        self._scored: dict[tuple[str, int], Scored] = {}
        self.judged = functools.cache(self._judged)
        self.at = functools.cache(self._at)

    def take_rules_from(self, internal: "CrossFitted") -> None:
        """Another hospital's patients are judged by the rules set at the hospital that trained the model."""
        self._home = internal if internal.tested.fits else self

    @functools.cached_property
    def several_images(self) -> bool:
        """Whether any patient has more than one. If none has, patients are judged as their images are."""
        return self.tested.grouped and any(len(np.unique(f.groups)) < len(f.groups) for f in self.tested.fits)

    @functools.cached_property
    def unlabelled(self) -> tuple[int, int]:
        """How many patients have no worst label, for want of an order of classes; and how many there are."""
        if not self.several_images:
            return 0, 0
        groups = np.concatenate([np.unique(fit.groups) for fit in self.tested.fits])
        labels = np.concatenate([self._score(fit, GROUP).labels for fit in self.tested.fits])
        return len(np.unique(groups[labels == UNKNOWN])), len(np.unique(groups))

    @property
    def by_patient(self) -> bool:
        """Whether there are results by patient that differ from those by image."""
        return self.several_images and self.unlabelled[0] <= MOST_UNLABELLED * self.unlabelled[1]

    def held_out(self, fit: Fit | None = None) -> list[Fit]:
        """What sets a fit's rules: its repeat's other folds, or else its validation part.

        With no fit, all that sets the rules for new patients.
        """
        fits = [each for each in self._home.tested.fits if fit is None or each.repeat == fit.repeat]
        if fit and self._home is self:
            return [each for each in fits if each is not fit] or list(filter(None, [fit.validation]))
        return fits + [each.validation for each in fits if each.validation and self._home.tested.folds == 1]

    def rule(self, level: str, fit: Fit | None = None) -> Rule:
        start, parts = self._start(level), [self._score(each, level) for each in self.held_out(fit)]
        if not parts:
            return start
        cases = Scored.joined(parts)
        return start.set_on(cases.take(~np.isin(cases.blocks, fit.blocks)) if fit else cases, level == GROUP)

    def _at(self, level: str) -> Tested:
        """With the decisions that are in force."""
        if level == GROUP and self.several_images:
            fits = [each.at(self.target) for each in self.judged(GROUP)] if self.by_patient else []
            return self.tested.having(fits).changed(lambda fit: fit.take(fit.cases.labels != UNKNOWN))
        if self.target is None:
            return self.tested
        return self.tested.having([each.at(self.target) for each in self.judged(IMAGE)])

    def _judged(self, level: str) -> list[Judged]:
        found = []
        for fit in self.tested.fits:
            rule, cases = self.rule(level, fit), self._score(fit, level)
            rules, rule_of = [rule], np.zeros(len(cases.labels), int)
            if not rule.has_threshold and len(rule.tiers) > 1:
                rules, rule_of = self._start(level).set_on_each_other(cases)
            if level == GROUP:
                fit = self._by_patient(fit, rules[0])
            found.append(Judged(fit, cases.scores[rules[0].aggregate], cases.sizes, rules, rule_of))
        return found

    def _by_patient(self, fit: Fit, rule: Rule) -> Fit:
        scored = self._score(fit, GROUP)
        scores = scored.scores[rule.aggregate]
        cases = replace(
            fit.cases,
            labels=scored.labels,
            probabilities=rule.calibration(scores) if rule.calibration else scores,
            predicted=rule.decide(scores, self.target),
        )
        validation = fit.validation and self._by_patient(fit.validation, rule)
        return replace(
            fit.take(np.unique(fit.groups, return_index=True)[1]),
            cases=cases,
            validation=validation and validation.take(validation.cases.labels != UNKNOWN),
        )

    @functools.cached_property
    def _patient_start(self) -> Rule:
        cases, fits = self.tested.fits[0].cases, list(self._home.tested.fits)
        fits += [fit.validation for fit in fits if fit.validation]
        mixed = any(has_mixed_labels(fit.cases.labels, fit.groups) for fit in fits)
        return patient_start(cases.classes, cases.positive, cases.grades, self.aggregate, mixed)

    def _start(self, level: str) -> Rule:
        cases = self.tested.fits[0].cases
        return (
            self._patient_start
            if level == GROUP
            else Rule.start(tiers_of(cases.classes, cases.positive), MEAN)
        )

    def _score(self, fit: Fit, level: str) -> Scored:
        cases = fit.cases
        if level == IMAGE:
            return Scored(
                cases.labels, fit.blocks, np.ones(len(fit.blocks), int), {MEAN: cases.probabilities}
            )
        if (level, id(fit)) not in self._scored:
            _, first, groups, sizes = np.unique(fit.groups, True, True, True)
            labels = worst_labels(cases.labels, groups, tiers_of(cases.classes, cases.positive, cases.grades))
            scores = self._start(level).score_every_way(cases.probabilities, groups)
            self._scored[level, id(fit)] = Scored(labels, fit.blocks[first], sizes, scores)
        return self._scored[level, id(fit)]


def patient_start(
    classes: int, positive: int | None, grades: tuple[int, ...] | None, aggregate: str, mixed: bool
) -> Rule:
    """Where each patient's images share a label, the likeliest grade is the answer, and needs no threshold."""
    by_grade = mixed or aggregate not in (AUTO, MEAN)
    rule = Rule.start(tiers_of(classes, positive, grades if by_grade else None), aggregate, mixed)
    return rule.model_copy(update={"positive_last": positive is not None})
