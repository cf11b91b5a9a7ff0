"""Whether a model's probability rises with the grade of disease. The patient is the unit throughout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from tfcyto.analysis.intervals import ALPHA
from tfcyto.analysis.pairs import holm
from tfcyto.analysis.pooling import pool
from tfcyto.data.grades import in_given_order, known_order
from tfcyto.errors import UserError
from tfcyto.wording import some_of

# Up to this many patients, the normal approximation gives way to permutations.
FEW_PATIENTS, PERMUTATIONS = 60, 9999


@dataclass(frozen=True)
class Trend:
    strata: pd.DataFrame  # stratum, patients, mean, low, high
    tau: float  # Kendall's τ-b between grade and score
    p: float  # two-sided


def order_strata(present: Sequence[str], order: Sequence[str] = ()) -> list[str]:
    """Mildest first."""
    if order:
        return in_given_order(present, order, "--order")
    if (known := list(present) if len(present) < 2 else known_order(present)) is not None:
        return known
    raise UserError(
        f"The order of the strata {some_of(map(repr, present), 30)} cannot be told from their names. "
        "Give them mildest first, as --order FIRST,SECOND,THIRD. Any that it does not name are left out."
    )


def trend(scores: np.ndarray, grades: np.ndarray, names: Sequence[str]) -> Trend:
    """From a score and a grade for each patient. A grade is a position in `names`."""
    by_grade = pd.Series(scores, dtype=float).groupby(np.asarray(grades))
    strata = by_grade.agg(patients="size", mean="mean")
    half = stats.t.ppf(1 - ALPHA / 2, strata["patients"] - 1) * by_grade.sem()
    strata["low"], strata["high"] = (
        (strata["mean"] - half).clip(lower=0),
        (strata["mean"] + half).clip(upper=1),
    )
    strata.insert(0, "stratum", [names[grade] for grade in strata.index])
    return Trend(strata.reset_index(drop=True), *jonckheere_terpstra(scores, grades))


def jonckheere_terpstra(scores: np.ndarray, grades: np.ndarray) -> tuple[float, float]:
    """Kendall's τ-b and its two-sided p, which is the Jonckheere–Terpstra test with ties allowed for."""
    scores, grades = np.asarray(scores, float), np.asarray(grades, int)
    if np.ptp(scores) == 0 or np.ptp(grades) == 0:
        return 0.0, 1.0
    if len(scores) > FEW_PATIENTS:
        tested = stats.kendalltau(grades, scores, method="asymptotic")
        return float(tested.statistic), float(tested.pvalue)
    higher = np.sign(scores[:, None] - scores)
    shuffled = np.random.default_rng(0).permuted(np.tile(grades, (PERMUTATIONS, 1)), axis=1)
    dealt = np.vstack([grades, shuffled])
    agreement = np.abs(sum((((dealt < g) @ higher) * (dealt == g)).sum(axis=1) for g in np.unique(grades)))
    return float(stats.kendalltau(grades, scores).statistic), float((agreement >= agreement[0]).mean())


def patient_scores(
    images: pd.DataFrame, scores: pd.DataFrame, strata: Sequence[str], aggregates: Mapping[str, str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Two tables with a row for each patient: their `min` and `max` grade, and their score on each curve."""
    grades = pd.Series(pd.Index(strata).get_indexer(images["stratum"]), images.index).groupby(images["group"])
    numbers = grades.ngroup().to_numpy()
    pooled = {name: pool(own.to_numpy(), numbers, aggregates[name]) for name, own in scores.items()}
    return grades.agg(["min", "max"]), pd.DataFrame(pooled)


def trends_by_curve(scores: pd.DataFrame, grades: np.ndarray, strata: Sequence[str]) -> dict[str, Trend]:
    """`scores` has a row for each patient and a column for each curve. p is adjusted for the number of curves."""
    if np.ptp(grades) == 0:
        raise UserError(
            f"Every patient's worst stratum is '{strata[grades[0]]}', so there is no trend to test. "
            "Strata must grade patients, not slices."
        )
    trends = {name: trend(own.to_numpy(), grades, strata) for name, own in scores.items()}
    adjusted = holm([each.p for each in trends.values()])
    return {name: replace(each, p=float(p)) for (name, each), p in zip(trends.items(), adjusted, strict=True)}
