"""Whether a model's probability rises with the grade of disease. The patient is the unit throughout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from tfcyto.analysis.intervals import ALPHA, Estimate
from tfcyto.analysis.pooling import pool
from tfcyto.analysis.rule_words import aggregate_words
from tfcyto.analysis.verdict import holm
from tfcyto.data.grades import in_given_order, known_order
from tfcyto.errors import UserError, count, some_of

# Up to this many patients, the normal approximation gives way to permutations.
FEW_PATIENTS, PERMUTATIONS = 60, 9999


@dataclass(frozen=True)
class Trend:
    strata: pd.DataFrame  # stratum, patients, mean, low, high
    tau: float  # Kendall's τ-b between grade and score
    p: float  # two-sided

    @property
    def finding(self) -> str:
        if self.p >= ALPHA:
            return "no trend was found"
        if self.tau < 0:
            return "the probability falls as the grade rises"
        steady = (np.diff(self.strata["mean"]) > 0).all()
        return "the probability rises with the grade" + ("" if steady else ", but not at every step")


@dataclass(frozen=True)
class Severity:
    positive: str
    trends: dict[str, Trend]  # by curve, with p adjusted for their number
    patients: pd.DataFrame  # curve, group, stratum, probability
    images: pd.DataFrame  # curve, path, group, stratum, probability
    excluded: pd.DataFrame
    notes: list[str]

    def sentences(self) -> list[str]:
        adjusted = " after Holm's adjustment" * (len(self.trends) > 1)
        return [
            f"{name}: {each.finding} (Kendall's τ {each.tau:.2f}, "
            f"{'p < 0.001' if each.p < 0.001 else f'p = {each.p:.3f}'}{adjusted})."
            for name, each in self.trends.items()
        ]

    def exact(self) -> pd.DataFrame:
        tables = {name: each.strata for name, each in self.trends.items()}
        return pd.concat(tables, names=["curve"]).reset_index("curve").reset_index(drop=True)

    def shown(self) -> pd.DataFrame:
        """A row for each curve, and a column for each stratum."""
        strata = next(iter(self.trends.values())).strata
        headings = [
            f"{name} (n = {size:,})" for name, size in zip(strata["stratum"], strata["patients"], strict=True)
        ]
        rows = [
            [name, *(str(Estimate(*row)) for row in each.strata[["mean", "low", "high"]].to_numpy())]
            for name, each in self.trends.items()
        ]
        return pd.DataFrame(rows, columns=["curve", *headings])

    @property
    def caption(self) -> str:
        return f"The mean of the patients' scores for '{self.positive}' in each stratum, with its 95% CI."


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
    table = pd.Series(scores, dtype=float).groupby(np.asarray(grades)).agg(["size", "mean", "sem"])
    half = stats.t.ppf(1 - ALPHA / 2, table["size"] - 1) * table["sem"]
    strata = pd.DataFrame(
        {
            "stratum": [names[grade] for grade in table.index],
            "patients": table["size"],
            "mean": table["mean"],
            "low": (table["mean"] - half).clip(lower=0),
            "high": (table["mean"] + half).clip(upper=1),
        }
    )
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


def summarise(
    images: pd.DataFrame,
    scores: pd.DataFrame,
    strata: Sequence[str],
    positive: str,
    excluded: pd.DataFrame,
    notes: list[str],
    aggregates: Mapping[str, str],
) -> Severity:
    """`images` has path, group and stratum. `scores` has the same rows, and a column for each curve."""
    grades = pd.Series(pd.Index(strata).get_indexer(images["stratum"]), images.index).groupby(images["group"])
    worst, numbers = grades.max(), grades.ngroup().to_numpy()
    by_patient = pd.DataFrame(
        {name: pool(own.to_numpy(), numbers, aggregates[name]) for name, own in scores.items()}
    )
    curves_by = pd.Series(aggregates).groupby(aggregates, sort=False).groups
    for aggregate, names in curves_by.items():
        start = f"For {some_of(names)}, a" if len(curves_by) > 1 else "A"
        notes = [*notes, f"{start} patient's score is {aggregate_words([aggregate])}."]
    if mixed := int((grades.min() < worst).sum()):
        notes = [*notes, f"In several strata, and counted in the worst: {count(mixed, 'patient')}."]
    if worst.nunique() < 2:
        raise UserError(
            f"Every patient's worst stratum is '{strata[worst.iloc[0]]}', so there is no trend to test. "
            "Strata must grade patients, not slices."
        )
    trends = {name: trend(by_patient[name].to_numpy(), worst.to_numpy(), strata) for name in scores.columns}
    adjusted = holm([each.p for each in trends.values()])
    trends = {
        name: replace(each, p=float(p)) for (name, each), p in zip(trends.items(), adjusted, strict=True)
    }
    patients = pd.DataFrame({"group": worst.index, "stratum": np.array(strata)[worst]})
    return Severity(positive, trends, _long(patients, by_patient), _long(images, scores), excluded, notes)


def _long(rows: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    tables = [rows.assign(curve=name, probability=scores[name].to_numpy()) for name in scores.columns]
    return pd.concat(tables, ignore_index=True)[["curve", *rows.columns, "probability"]]
