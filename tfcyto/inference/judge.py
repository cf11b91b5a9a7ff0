"""Which rules and thresholds hold for a predictor's scores. One that was set for another score never does."""

import functools
from collections.abc import Callable

import numpy as np

from tfcyto.analysis.cross_fitting import patient_start
from tfcyto.analysis.evidence import grade_indices
from tfcyto.analysis.held_out_slides import slide_start
from tfcyto.analysis.rule import Rule, Rules
from tfcyto.analysis.study_fits import study_grades
from tfcyto.analysis.study_rules import StudyRules
from tfcyto.analysis.thresholds import check_target
from tfcyto.config.aggregates import AUTO, aggregate_option
from tfcyto.data.grades import grades_of
from tfcyto.data.labels import class_finder
from tfcyto.errors import UserError
from tfcyto.inference.members import Choice, Identity, Models, SingleModel


class Judge:
    """`same_scores` says that the predictor scores as its first source's study did: alone, and without --tta."""

    def __init__(
        self,
        source: Models,
        same_scores: bool,
        threshold: float | None = None,
        target: float | None = None,
        aggregate: str | None = None,
    ) -> None:
        self._source, self._same_scores, self._fixed, self._asked_target = (
            source,
            same_scores,
            threshold,
            target,
        )
        self._card = card = source.members[0].card
        record = source.cohort.folder.record if source.cohort else None
        self._own_aggregate = record.settings.data.aggregate if record else card.aggregate
        self._aggregate = aggregate_option(aggregate) or self._own_aggregate
        self._study = None
        if source.cohort and (key := source.members[0].key):
            repeat = key.repeat if isinstance(source, SingleModel) else 0
            self._study = StudyRules(
                source.cohort.folder, key.arm, key.train_set, self._aggregate, repeat or None
            )
        self.grades = study_grades(record) if record else card.grades or grades_of(card.classes)
        self.class_of: Callable[[str], str] = class_finder(
            card.classes, source.cohort.data.classes if source.cohort else card.merged_labels
        )
        self.positive = card.classes.index(card.positive) if card.positive else None
        self.rules = functools.cache(self._rules)
        self.patient_rule = functools.cache(self._patient_rule)
        self.slide_rule = functools.cache(self._slide_rule)
        check_target(target, card.positive)
        if target is not None and threshold is not None:
            raise UserError("Give --threshold or --target-sensitivity, not both.")

    def with_aggregate(self, aggregate: str | None) -> "Judge":
        return Judge(self._source, self._same_scores, self._fixed, self._asked_target, aggregate)

    @functools.cached_property
    def new(self) -> Choice:
        """The choice for an image that no model knows."""
        return self._source.choose(Identity(""))

    @property
    def target(self) -> float | None:
        return self.rules(self.new).target

    @property
    def drops_threshold(self) -> bool:
        """Whether the model has a threshold for images that does not hold here."""
        return not self._same_scores and self._fixed is None and self._card.threshold is not None

    def image_threshold(self, choice: Choice) -> float | None:
        if self._fixed is not None:
            return self._fixed
        # A model of format 1 has its threshold and no rules.
        alone = isinstance(self._source, SingleModel) and self._same_scores and not self._asked_target
        return self._card.threshold if alone else self.rules(choice).image_threshold()

    def require_image_threshold(self) -> None:
        if self._asked_target and self.image_threshold(self.new) is None:
            why = (
                "this model has none. Give --model its study's folder, once that has a test part"
                if self._same_scores
                else "an ensemble or --tta gives other scores than the study's. Leave those out, or give --threshold"
            )
            raise UserError(f"--target-sensitivity needs held-out scores to set a threshold on, and {why}.")

    def decide_images(self, probabilities: np.ndarray, choice: Choice) -> np.ndarray:
        return self.rules(choice).decide_images(probabilities, self.positive, self.image_threshold(choice))

    def block_of(self, image: Identity, fingerprint: str = "") -> str | None:
        """The study's patient that a tile or slide is from, even one who has no labelled tile."""
        source = self._source
        if not source.cohort or not self._study:
            return None
        return source.cohort.block_of(image) or self._study.slides.block_of(image.group, fingerprint)

    def _slide_rule(
        self, suspicious: tuple[str, ...], block: str | None = None, same_tiles: bool = True
    ) -> Rule:
        """`block` is the slide's patient, if the study knows them."""
        source, card, patient = self._source, self._card, self._stored(self.new).patient
        start = slide_start(card.classes, suspicious, self._aggregate, patient)
        rule = card.rules.slide
        if self._study:
            own = self.new.key if isinstance(source, SingleModel) else None
            rule = self._study.slides.rule_for(start, block, own)
        elif rule and (rule.tiers != start.tiers or not self._aggregate_holds(rule)):
            rule = None
        if rule and rule.has_threshold:
            return rule if self._same_scores and same_tiles else rule.without_thresholds()
        # With nothing known of whole slides, they are scored as the study's patients were.
        measured = (
            patient.aggregate if patient and self._aggregate == AUTO and patient.mixed else start.aggregate
        )
        return start.model_copy(update={"aggregate": measured}).without_thresholds()

    def _aggregate_holds(self, rule: Rule) -> bool:
        return self._study is not None or self._aggregate in (self._own_aggregate, rule.aggregate)

    def _stored(self, choice: Choice) -> Rules:
        card = choice.members[0].card
        return self._study.of(choice.key).of_network(card.rules) if self._study else card.rules

    def _rules(self, choice: Choice) -> Rules:
        rules = self._stored(choice)
        rules = rules.model_copy(update={"target": self._asked_target or rules.target})
        return rules if self._same_scores else rules.model_copy(update={"image": None})

    def _patient_rule(self, choice: Choice) -> Rule:
        rule, classes = self._stored(choice).patient, self._card.classes
        if rule and self._aggregate_holds(rule):
            return rule if self._same_scores else rule.without_thresholds()
        grades, mixed = grade_indices(self.grades, classes), not rule or rule.mixed
        return patient_start(len(classes), self.positive, grades, self._aggregate, mixed).without_thresholds()
