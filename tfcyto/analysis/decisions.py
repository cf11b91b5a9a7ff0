"""Deciding patients and slides by a model's rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.rule import Rule, Scored
from tfcyto.iterables import positions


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


def _apply(
    rules: Sequence[Rule], scores: np.ndarray, target: float | None, fixed: float | None
) -> np.ndarray:
    predicted = np.full(len(rules), UNKNOWN)
    for rows in positions(map(id, rules)).values():
        predicted[rows] = rules[rows[0]].decide(scores[rows], target, fixed)
    return predicted
