"""Deciding patients and slides by a model's rule, and saying what the decisions rest on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.rule import Rule, Scored
from tfcyto.analysis.rule_words import aggregate_words, point_name, too_few_for_target, value_range
from tfcyto.errors import count


@dataclass(frozen=True)
class Decisions:
    predicted: np.ndarray  # each case's class, or UNKNOWN
    thresholds: np.ndarray  # NaN where there is none
    rules: list[Rule]  # each case's
    target: float | None
    fixed: bool  # the user gave the threshold
    from_labels: Rule | None  # set on all the labelled cases here, for use on later ones

    def describe(self, noun: str, parts: str, option: str) -> list[str]:
        """`noun` is patient or slide, `parts` is image or tile, and `option` gives a threshold by hand."""
        if not self.rules:
            return []
        lines = [f"A {noun}'s score is {aggregate_words((rule.aggregate for rule in self.rules), parts)}."]
        shown, rule = (
            value_range(self.thresholds),
            self.from_labels or max(self.rules, key=lambda r: r.has_threshold),
        )
        if self.fixed:
            return [*lines, f"The threshold is {shown}, as given."]
        if (self.predicted == UNKNOWN).any():
            lines.append(
                f"No threshold has been set for this score, so {count(int((self.predicted == UNKNOWN).sum()), noun)} "
                f"got a score and no decision. To set one, include {noun}s with a known diagnosis, at least two "
                f"of each kind; or give {option}."
            )
        if not rule.has_threshold:
            return lines + [f"Each {noun} is given the likeliest class."] * bool(
                (self.predicted != UNKNOWN).all()
            )
        limit = [each for each in rule.thresholds if each][-1]
        where = f"the labelled {noun}s given here" if self.from_labels else f"the study's held-out {noun}s"
        lines.append(
            f"The threshold ({shown}) was set for {point_name(self.target)} on {where}: {limit.positives:,} "
            f"positive and {count(limit.negatives, 'negative patient')}. No patient is judged by a threshold that "
            "rests on their own label."
        )
        if self.from_labels and (value := rule.threshold(self.target)) is not None:
            lines.append(f"To use it again, give --aggregate {rule.aggregate} {option} {value:.6g}.")
        if not rule.is_well_founded:
            lines.append(
                "With so few patients the threshold is uncertain. Check it on more before you rely on it."
            )
        return lines + list(filter(None, [too_few_for_target([rule], self.target)]))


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
    predicted = _apply(rules, scores, target, fixed)
    if len(waiting := np.flatnonzero(predicted == UNKNOWN)):
        start = rules[waiting[0]].without_thresholds()
        rows = np.array([row for row in waiting if rules[row].aggregate == start.aggregate])
        cases = Scored(labels[rows], patients[rows], np.ones(len(rows), int), {start.aggregate: scores[rows]})
        if start.can_be_set_on(cases):
            from_labels, (parts, part_of) = start.set_on(cases, False), start.set_on_each_other(cases)
            has_label = np.isin(cases.blocks, cases.blocks[cases.labels != UNKNOWN])
            for row, part, labelled in zip(rows, part_of, has_label, strict=True):
                rules[row] = parts[part] if labelled else from_labels
            predicted = _apply(rules, scores, target, fixed)
    thresholds = np.array([rule.threshold(target) if fixed is None else fixed for rule in rules], float)
    return Decisions(predicted, thresholds, rules, target, fixed is not None, from_labels)


def rows_by_rule(rules: Sequence[Rule]) -> list[tuple[Rule, list[int]]]:
    found: dict[int, tuple[Rule, list[int]]] = {}
    for row, rule in enumerate(rules):
        found.setdefault(id(rule), (rule, []))[1].append(row)
    return list(found.values())


def _apply(
    rules: Sequence[Rule], scores: np.ndarray, target: float | None, fixed: float | None
) -> np.ndarray:
    predicted = np.full(len(rules), UNKNOWN)
    for rule, rows in rows_by_rule(rules):
        predicted[rows] = rule.decide(scores[rows], target, fixed)
    return predicted
