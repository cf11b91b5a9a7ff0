"""The one rule from images to a patient's or a slide's score and decision. docs/patients.md explains it.

Studies, `compare`, `report`, `predict`, screening and severity all use it, and a saved model carries it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field

from tfcyto.analysis.calibration import Calibration
from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.intervals import LEAST_GROUPS
from tfcyto.analysis.pooling import UNKNOWN, Tiers, pool_classes, tier_of, tier_or_worse
from tfcyto.analysis.scoring import centred_ranks, placements
from tfcyto.analysis.thresholds import Threshold, reaches
from tfcyto.config.aggregates import AUTO, MEAN
from tfcyto.config.schema import Aggregate
from tfcyto.folder.record import Stored

# What `auto` chooses among. Each is a mean, so more images make a score surer and not higher.
POWER_MEANS = (MEAN, "power2", "power4", "power8", "power16")
FOR_MIXED_LABELS = "power4"
# In standard errors: the gain in AUC that moves `auto` from its start. The mean has theory on its side where images
# share a label, so it takes more to leave it.
GAIN_TO_LEAVE_MEAN, GAIN_TO_LEAVE_POWER = 2.0, 1.0
CLEAR_RISE = 2.0  # in standard errors: the rise of normal patients' scores with their size that bars a power
MOST_PARTS, LEAST_PER_SIDE = 20, 2


@dataclass(frozen=True)
class Scored:
    """Images, patients or slides with their labels, scored by each aggregate that a rule may choose."""

    labels: np.ndarray
    blocks: np.ndarray  # what is independent: the patient, as a number
    sizes: np.ndarray  # images
    scores: dict[str, np.ndarray]  # cases × classes

    def take(self, rows: np.ndarray) -> "Scored":
        scores = {name: each[rows] for name, each in self.scores.items()}
        return Scored(self.labels[rows], self.blocks[rows], self.sizes[rows], scores)

    @staticmethod
    def joined(parts: Sequence["Scored"]) -> "Scored":
        labels, blocks, sizes = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("labels", "blocks", "sizes")
        )
        scores = {name: np.concatenate([part.scores[name] for part in parts]) for name in parts[0].scores}
        return Scored(labels, blocks, sizes, scores)


class Rule(Stored):
    """How one kind of case is scored and decided: images, patients or slides."""

    tiers: tuple[tuple[int, ...], ...] = Field(min_length=1)
    aggregate: Aggregate = MEAN
    automatic: bool = False  # held-out patients may change the aggregate
    mixed: bool = True  # a positive case may have mostly normal images, so it cannot be decided at 0.5
    positive_last: bool = True  # the worst tier is the positive class, which its own threshold alone decides
    thresholds: tuple[Threshold | None, ...] = ()  # between each tier and the next
    calibration: Calibration | None = None  # from a score to the probability that the case is positive

    @classmethod
    def start(cls, tiers: Tiers, aggregate: str = AUTO, mixed: bool = True) -> Self:
        """The rule before any held-out patient is seen. It has no threshold."""
        automatic = aggregate == AUTO and len(tiers) > 1
        if aggregate == AUTO or len(tiers) == 1:
            aggregate = FOR_MIXED_LABELS if mixed and automatic else MEAN
        return cls(tiers=tuple(map(tuple, tiers)), aggregate=aggregate, automatic=automatic, mixed=mixed)

    @classmethod
    def for_patients(cls, scheme: ClassScheme, aggregate: str, mixed: bool) -> Self:
        """Where each patient's images share a label, the likeliest grade is the answer, and needs no threshold."""
        rule = cls.start(scheme.tiers(by_grade=mixed or aggregate not in (AUTO, MEAN)), aggregate, mixed)
        return rule.model_copy(update={"positive_last": scheme.positive is not None})

    @classmethod
    def for_slides(
        cls, classes: Sequence[str], suspicious: Sequence[str], aggregate: str, patient: "Rule | None"
    ) -> Self:
        """A slide is suspicious or not, and is never called either without a threshold."""
        tiers = [
            [at for at, name in enumerate(classes) if (name in suspicious) == side] for side in (False, True)
        ]
        return cls.start(tiers, aggregate, not patient or patient.mixed).model_copy(update={"mixed": True})

    @property
    def has_threshold(self) -> bool:
        return any(self.thresholds)

    @property
    def is_well_founded(self) -> bool:
        """Whether its thresholds rest on enough patients of each kind to be more than a rough guide."""
        return all(min(each.positives, each.negatives) >= LEAST_GROUPS for each in self.thresholds if each)

    @property
    def worst_threshold(self) -> Threshold | None:
        """The worst tier's, which is the positive class's if there is one."""
        return self.thresholds[-1] if self.thresholds else None

    def threshold(self, target: float | None) -> float | None:
        return self.worst_threshold.at(target) if self.worst_threshold else None

    def without_thresholds(self) -> Self:
        """For a score other than the one that they were set on."""
        return self.model_copy(update={"thresholds": (), "calibration": None, "automatic": False})

    def score(self, probabilities: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Groups × classes, from images × classes. Groups are numbered from 0."""
        return pool_classes(probabilities, groups, self.tiers, [self.aggregate])[self.aggregate]

    def score_every_way(self, probabilities: np.ndarray, groups: np.ndarray) -> dict[str, np.ndarray]:
        names = POWER_MEANS if self.automatic else [self.aggregate]
        return pool_classes(probabilities, groups, self.tiers, names)

    def suspicion(self, scores: np.ndarray) -> np.ndarray:
        """The score that `threshold` applies to."""
        return scores[:, list(self.tiers[-1])].sum(axis=1)

    def decide(
        self, scores: np.ndarray, target: float | None = None, fixed: float | None = None
    ) -> np.ndarray:
        """Each case's class, or UNKNOWN. `target` and `fixed` set the worst tier's threshold."""
        limits = [np.inf if each is None else each.at(None) for each in self.thresholds]
        limits = limits or [np.inf] * (len(self.tiers) - 1)
        if (top := self.threshold(target) if fixed is None else fixed) is not None:
            limits[-1] = top
        if limits and min(limits) == np.inf:
            sound = self.aggregate == MEAN and not self.mixed and target is None
            return scores.argmax(axis=1) if sound else np.full(len(scores), UNKNOWN)
        passed = reaches(tier_or_worse(scores, self.tiers), np.array(limits))
        # A rare grade's threshold is unsure, so a grade is given only if the milder ones were reached too.
        climbed = np.cumprod(passed | np.isinf(limits), axis=1).astype(bool) & passed
        if self.positive_last:
            climbed[:, -1:] = passed[:, -1:]
        tier = (climbed * np.arange(1, len(self.tiers))).max(axis=1, initial=0)
        in_tier = tier_of(np.arange(scores.shape[1]), self.tiers) == tier[:, None]
        return np.where(in_tier, scores, -1).argmax(axis=1)

    def can_be_set_on(self, cases: Scored) -> bool:
        """Whether there are enough patients on each side for a threshold that is to be used."""
        places = tier_of(cases.labels, self.tiers)
        return all(len(np.unique(cases.blocks[side])) >= LEAST_PER_SIDE for side in (places == 0, places > 0))

    def set_on(self, held_out: Scored, calibrate: bool = True) -> Self:
        """This rule with the aggregate and thresholds that these cases choose. Never judge them by it."""
        held_out = held_out.take(held_out.labels != UNKNOWN)
        places = tier_of(held_out.labels, self.tiers)
        aggregate = self._best_aggregate(held_out, places) if self.automatic else self.aggregate
        scores, thresholds = held_out.scores[aggregate], []
        for tier, column in enumerate(tier_or_worse(scores, self.tiers).T, 1):
            thresholds.append(Threshold.set_on(column, places >= tier, held_out.blocks))
        calibration = None
        if calibrate and scores.shape[1] == 2 and any(thresholds):
            calibration = Calibration.standardising(scores).refitted(scores, held_out.labels, held_out.blocks)
        found = {"aggregate": aggregate, "thresholds": tuple(thresholds), "calibration": calibration}
        return self.model_copy(update=found)

    def set_on_each_other(self, cases: Scored) -> tuple[list[Self], np.ndarray]:
        """With no other cases at hand: a rule for each part of these from the other parts, and each case's part."""
        fixed, parts = self.without_thresholds(), pd.factorize(cases.blocks, sort=True)[0] % MOST_PARTS
        return [fixed.set_on(cases.take(parts != part), False) for part in range(parts.max() + 1)], parts

    def _best_aggregate(self, cases: Scored, places: np.ndarray) -> str:
        """The start, unless another clearly tells the mildest tier from the rest better."""
        is_positive = places > 0
        if not self.can_be_set_on(cases):
            return self.aggregate
        scores = {name: tier_or_worse(each, self.tiers)[:, 0] for name, each in cases.scores.items()}
        # Where a few tiles make the score, a large normal slide is likelier to hold such a tile than a small one.
        sizes, normal = centred_ranks(cases.sizes[~is_positive]), len(np.unique(cases.blocks[~is_positive]))
        rises = {
            name: _correlation(centred_ranks(each[~is_positive]), sizes) * np.sqrt(normal - 1)
            for name, each in scores.items()
        }
        fair = [name for name in scores if name == MEAN or rises[name] < max(rises[MEAN], 0) + CLEAR_RISE]
        start = [name for name in fair if POWER_MEANS.index(name) <= POWER_MEANS.index(self.aggregate)][-1]
        wins = {name: placements(scores[name], is_positive) for name in fair}
        best = max(fair, key=lambda name: wins[name][is_positive].mean())
        gains = [
            _patient_means(wins[best] - wins[start], cases.blocks, side)
            for side in (is_positive, ~is_positive)
        ]
        error = np.sqrt(sum(each.var(ddof=1) / len(each) for each in gains))  # DeLong's
        needed = GAIN_TO_LEAVE_MEAN if start == MEAN else GAIN_TO_LEAVE_POWER
        return best if gains[0].mean() > needed * error else start


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Of centred values. 0 if either is constant."""
    return float(a @ b / (np.sqrt((a @ a) * (b @ b)) or 1))


def _patient_means(values: np.ndarray, blocks: np.ndarray, rows: np.ndarray) -> np.ndarray:
    patient = np.unique(blocks[rows], return_inverse=True)[1]
    return np.bincount(patient, values[rows]) / np.bincount(patient)


class Rules(Stored):
    """All that lies between a network's output and its decisions."""

    calibration: Calibration | None = None
    # A model trained with balanced classes also decides an image as if they were equally common.
    class_weights: tuple[float, ...] | None = None
    target: float | None = Field(default=None, gt=0, lt=1)
    image: Rule | None = None
    patient: Rule | None = None
    slide: Rule | None = None

    def suit(self, classes: int) -> bool:
        rules = [rule for rule in (self.image, self.patient, self.slide) if rule]
        vectors = [each.calibration.shifts for each in rules if each.calibration]
        vectors += [self.calibration.shifts] if self.calibration else []
        return all(len(each) == classes for each in filter(None, [self.class_weights, *vectors])) and all(
            sorted(sum(rule.tiers, ())) == list(range(classes))
            and len(rule.thresholds) in (0, len(rule.tiers) - 1)
            for rule in rules
        )

    def image_threshold(self) -> float | None:
        """None unless there is a target sensitivity."""
        return self.image.threshold(self.target) if self.image and self.target else None

    def decide_images(
        self, probabilities: np.ndarray, positive: int | None, fixed: float | None = None
    ) -> np.ndarray:
        """The positive class from the threshold up, and otherwise the likeliest class."""
        threshold = self.image_threshold() if fixed is None else fixed
        chances = probabilities * np.array(self.class_weights or 1.0)
        if threshold is not None and positive is not None:
            chances[:, positive] = np.where(reaches(probabilities[:, positive], threshold), np.inf, -np.inf)
        return chances.argmax(axis=1)

    def of_network(self, other: "Rules") -> "Rules":
        """These rules, for the network that `other` calibrates."""
        return self.model_copy(
            update={"calibration": other.calibration, "class_weights": other.class_weights}
        )
