"""The headline: would one arm beat another on new patients?"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tfcyto.analysis.intervals import (
    ALPHA,
    NOISE,
    Estimate,
    number,
    paired_difference,
    unpaired_difference,
)
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.config.metrics import LOWER_IS_BETTER
from tfcyto.errors import count

UNGROUPED = (
    "Images were declared independent (group: none). If any patient gave more than one, the same patients "
    "were trained and tested on, and these results overstate how the models would do on new patients."
)


@dataclass(frozen=True)
class Pair:
    a: str
    b: str
    metric: str
    difference: Estimate  # b minus a
    p: float = np.nan  # adjusted
    paired: bool = False
    identical: bool = False
    left_out: int = 0  # fits that only one of the two has
    grouped: bool = True
    sets: dict[str, str] = field(default_factory=dict)

    @property
    def significant(self) -> bool:
        return bool(self.p < ALPHA)

    @property
    def better(self) -> str | None:
        if not self.significant:
            return None
        return self.b if (self.difference.value > 0) != (self.metric in LOWER_IS_BETTER) else self.a

    @property
    def outcome(self) -> str:
        if self.identical:
            return "identical predictions"
        if self.difference.reason:
            return "cannot be answered"
        return f"{self.better} is better" if self.better else "no difference shown"

    def sentence(self, measure: str) -> str:
        """`measure` is the metric in words: 'AUC by image'."""
        where = "Trained on {train_set} and tested on {test_set}: ".format(**self.sets) if self.sets else ""
        caveat = ""
        if not self.difference.reason and not self.paired:
            caveat = " The two were tested on different splits, so the test is unpaired and less sensitive."
        elif not self.difference.reason and self.left_out:
            caveat = f" This rests on the {count(self.difference.fits, 'test part')} that both arms finished."
        return where + self._claim(measure) + caveat

    def _claim(self, measure: str) -> str:
        a, b, found = named(self.a), named(self.b), self.difference
        on = "on new patients" if self.grouped else "on new images, with no regard to patients"
        if self.identical:
            return f"{a} and {b} gave identical predictions, so there is no difference to test."
        if found.reason:
            return f"Whether {b} would beat {a} {on} cannot be answered: {found.reason}."
        p = f"Holm-adjusted p {p_text(self.p, '= ')}"
        if self.better:
            near, far = sorted([abs(found.low), abs(found.high)])
            return (
                f"{named(self.better)} beats {a if self.better == self.b else b} {on}: its {measure} is "
                f"{'lower' if self.metric in LOWER_IS_BETTER else 'higher'} by {number(abs(found.value))} "
                f"(95% CI {number(near)} to {number(far)}; {p})."
            )
        figures = f"(difference {number(found.value, signed=True)}; {p})"
        allowed = f"the {measure} of {b} could be anywhere from {_gap(found.low)} to {_gap(found.high)}"
        if found.p < ALPHA:
            return (
                f"No difference shown between {a} and {b} {on}, once the number of comparisons is allowed for "
                f"{figures}. For this pair alone, {allowed}."
            )
        return f"No difference shown between {a} and {b} {on}: {allowed} {figures}."


def named(arm: str) -> str:
    """An arm in a sentence. A grid's arms have commas and spaces in their names."""
    return f"“{arm}”" if " " in arm else arm


def _gap(difference: float) -> str:
    return f"{number(abs(difference))} {'lower' if difference < 0 else 'higher'}"


def p_text(p: float, equals: str = "") -> str:
    if np.isnan(p):
        return "–"
    # Rounded down near the line, so that a significant p never prints as 0.050.
    return "< 0.001" if p < 0.001 else f"{equals}{min(p, 0.049) if p < ALPHA else p:.3f}"


def arm_pairs(arms: Sequence[str], baseline: str | None) -> list[tuple[str, str]]:
    if baseline is None:
        return list(itertools.combinations(arms, 2))
    return [(baseline, arm) for arm in arms if arm != baseline and baseline in arms]


def match(a: ArmPredictions, b: ArmPredictions) -> tuple[list[Predictions], list[Predictions]] | None:
    """The fits of one repeat on the same images, one for one. None if the arms were split differently."""
    waiting: dict[tuple[int, bytes], list[Predictions]] = {}
    for fit in b.fits:
        waiting.setdefault((fit.repeat, fit.part), []).append(fit)
    first, second, alone = [], [], set()
    for fit in a.fits:
        if partners := waiting.get((fit.repeat, fit.part)):
            first.append(fit)
            second.append(partners.pop(0))
        else:
            alone.add((fit.repeat, fit.fold))
    clash = any((fit.repeat, fit.fold) in alone for partners in waiting.values() for fit in partners)
    return None if clash or not first else (first, second)


def compare_pair(arms: dict[str, ArmPredictions], a: str, b: str, metric: str) -> Pair:
    first, second = arms[a], arms[b]
    pair = Pair(a, b, metric, Estimate(), grouped=first.grouped and second.grouped)
    if empty := [name for name in (a, b) if not arms[name].fits]:
        return replace(pair, difference=Estimate(reason=f"no fit of {' or '.join(empty)} has finished"))
    matched = match(first, second)
    if matched is None:
        if first.cohort != second.cohort:
            reason = "they were not tested on the same images in the same groups, so the test sets may explain any gap"
            return replace(pair, difference=Estimate(reason=reason))
        return replace(pair, difference=unpaired_difference(first, second, metric))
    return replace(
        pair,
        difference=paired_difference(first.with_fits(matched[0]), second.with_fits(matched[1]), metric),
        paired=True,
        identical=all(map(_same_answers, *matched)),
        left_out=len(first.fits) + len(second.fits) - 2 * len(matched[0]),
    )


def _same_answers(a: Predictions, b: Predictions) -> bool:
    return np.array_equal(a.predicted, b.predicted) and np.allclose(
        a.probabilities, b.probabilities, rtol=NOISE, atol=0
    )


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjustment. A NaN is no test, and does not count."""
    adjusted = np.array(p_values, float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.minimum(np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def adjust(pairs: Sequence[Pair]) -> list[Pair]:
    adjusted = holm([pair.difference.p for pair in pairs])
    return [replace(pair, p=float(p)) for pair, p in zip(pairs, adjusted, strict=True)]
