"""Two arms side by side: would one beat the other on new patients?"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfcyto.analysis.intervals import ALPHA, NOISE, Estimate, paired_difference, unpaired_difference
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.config.metrics import LOWER_IS_BETTER


@dataclass
class Pair:
    a: str
    b: str
    metric: str
    difference: Estimate  # b minus a
    p: float = np.nan  # adjusted for the number of pairs
    paired: bool = False
    identical: bool = False
    left_out: int = 0  # fits that only one of the two has
    grouped: bool = True

    @property
    def significant(self) -> bool:
        return bool(self.p < ALPHA)

    @property
    def better(self) -> str | None:
        if not self.significant:
            return None
        return self.b if (self.difference.value > 0) != (self.metric in LOWER_IS_BETTER) else self.a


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
        pair.difference = Estimate(reason=f"no fit of {' or '.join(empty)} has finished")
    elif matched := match(first, second):
        pair.difference = paired_difference(first.with_fits(matched[0]), second.with_fits(matched[1]), metric)
        pair.paired, pair.identical = True, all(map(_same_answers, *matched))
        pair.left_out = len(first.fits) + len(second.fits) - 2 * len(matched[0])
    elif first.cohort == second.cohort:
        pair.difference = unpaired_difference(first, second, metric)
    else:
        cases = " and ".join(dict.fromkeys([f"{first.unit.noun}s", "patients"]))
        reason = f"they were not tested on the same {cases}, so the test sets may explain any difference"
        pair.difference = Estimate(reason=reason)
    return pair


def _same_answers(a: Predictions, b: Predictions) -> bool:
    return np.array_equal(a.predicted, b.predicted) and np.allclose(
        a.probabilities, b.probabilities, rtol=NOISE, atol=0
    )


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's adjustment. A NaN is no test, and does not count.

    pingouin has the same, but takes seconds to load, and the end of a run needs nothing else from it.
    """
    adjusted = np.array(p_values, float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.minimum(np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted
