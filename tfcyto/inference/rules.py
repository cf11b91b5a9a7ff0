"""Which rules and thresholds hold for a predictor's scores. One that was set for another score never does."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfcyto.analysis.rule import Rule, Rules
from tfcyto.analysis.study_rules import StudyRules
from tfcyto.analysis.thresholds import check_target
from tfcyto.config.aggregates import AUTO, aggregate_option
from tfcyto.errors import UserError
from tfcyto.inference.provenance import Selection
from tfcyto.inference.sources import ModelSource
from tfcyto.iterables import positions


@dataclass(kw_only=True, eq=False)
class DecisionRules:
    """Without a selection, each method answers for a new patient. A bag model's "images" are its bags."""

    source: ModelSource
    same_scores: bool  # the predictor scores as this source's study did: alone, and without --tta
    given_threshold: float | None = None
    given_target: float | None = None
    given_aggregate: str | None = None

    def __post_init__(self) -> None:
        if self.given_threshold is not None and not 0 <= self.given_threshold <= 1:
            raise UserError(f"--threshold is {self.given_threshold}. It must be from 0 to 1.")
        study, card = self.source.study, self.source.card
        self._own_aggregate = study.record.settings.data.aggregate if study else card.aggregate
        self._aggregate = aggregate_option(self.given_aggregate) or self._own_aggregate
        self._own_key = key = self.source.members[0].key if self.source.is_file else None
        repeat = key.repeat if key and not key.is_final else None
        self._study = study and StudyRules(
            study, self.source.arm, self.source.train_set, self._aggregate, repeat
        )
        self._scheme = self.source.scheme
        self.for_images = functools.cache(self._for_images)
        self.for_patient = functools.cache(self._for_patient)
        self.for_slide = functools.cache(self._for_slide)
        check_target(self.given_target, card.positive)
        if self.given_target is not None and self.given_threshold is not None:
            raise UserError("Give --threshold or --target-sensitivity, not both.")

    @property
    def target(self) -> float | None:
        return self.for_images().target

    def image_threshold(self, selection: Selection | None = None) -> float | None:
        """With none, an image gets the likeliest class."""
        if self.given_threshold is not None:
            return self.given_threshold
        # A model of format 1 has its threshold and no rules.
        alone = self.source.is_file and self.same_scores and not self.given_target
        return self.source.card.threshold if alone else self.for_images(selection).image_threshold()

    def threshold_for(self, classes: Sequence[str], selection: Selection) -> float | None:
        """The probability from which `decide_images` gives one of these classes, if one number says that."""
        names, own = self._scheme.names, self.image_threshold(selection)
        if own is not None:
            return own if list(classes) == [self._scheme.positive] else None
        if len(names) > 2:
            return None
        weights = self.for_images(selection).class_weights or (1.0, 1.0)
        return 1 - weights[names.index(classes[0])] / sum(weights)

    def require_image_threshold(self) -> None:
        if self.given_target and self.image_threshold() is None:
            why = (
                "this model has none. For --model, give the folder of a study that has a test part"
                if self.same_scores
                else "an ensemble or --tta gives other scores than the study did. Use one model without --tta, "
                "or give --threshold"
            )
            raise UserError(f"--target-sensitivity sets its threshold on a study's test results, but {why}.")

    def decide_images(self, probabilities: np.ndarray, selections: Sequence[Selection]) -> np.ndarray:
        """Each image's class, as an index."""
        decided, positive = np.zeros(len(probabilities), int), self._scheme.positive_index
        for selection, rows in positions(selections).items():
            threshold = self.image_threshold(selection)
            decided[rows] = self.for_images(selection).decide_images(probabilities[rows], positive, threshold)
        return decided

    def _for_images(self, selection: Selection | None = None) -> Rules:
        rules = self._stored(selection, images_only=True)
        image = rules.image if self.same_scores else None
        return rules.model_copy(update={"target": self.given_target or rules.target, "image": image})

    def _for_patient(self, selection: Selection | None = None) -> Rule:
        rule = self._stored(selection).patient
        if rule and self._aggregate_holds(rule):
            return rule if self.same_scores else rule.without_thresholds()
        return Rule.for_patients(self._scheme, self._aggregate, not rule or rule.mixed).without_thresholds()

    def _for_slide(
        self, suspicious: tuple[str, ...], block: str | None = None, same_tiles: bool = True
    ) -> Rule:
        """`block` is the slide's patient, if the study knows them."""
        card, patient = self.source.card, self._stored(None).patient
        start = Rule.for_slides(card.classes, suspicious, self._aggregate, patient)
        rule = card.rules.slide
        if self._study:
            rule = self._study.slides.rule_for(start, block, self._own_key)
        elif rule and (rule.tiers != start.tiers or not self._aggregate_holds(rule)):
            rule = None
        if rule and rule.has_threshold:
            return rule if self.same_scores and same_tiles else rule.without_thresholds()
        # With nothing known of whole slides, they are scored as the study's patients were.
        if patient and patient.mixed and self._aggregate == AUTO:
            start = start.model_copy(update={"aggregate": patient.aggregate})
        return start.without_thresholds()

    def _aggregate_holds(self, rule: Rule) -> bool:
        return self._study is not None or self._aggregate in (self._own_aggregate, rule.aggregate)

    def _stored(self, selection: Selection | None, *, images_only: bool = False) -> Rules:
        key = selection.key if selection else self._own_key
        card = selection.members[0][0].card if selection else self.source.card
        if not self._study:
            return card.rules
        return (self._study.for_images(key) if images_only else self._study.of(key)).of_network(card.rules)
