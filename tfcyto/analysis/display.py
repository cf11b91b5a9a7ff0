"""The headline's tables, in the form that the terminal, JSON and the report share."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tfcyto.analysis.comparison import Comparison, Panel
from tfcyto.analysis.intervals import Estimate, number
from tfcyto.analysis.verdict import p_text
from tfcyto.errors import count

PICKED = "the arm that validation picked"


class Listing(NamedTuple):
    name: str
    caption: str
    shown: pd.DataFrame  # text for people
    exact: pd.DataFrame  # unrounded numbers


def heading(words: str) -> str:
    return words[:1].upper() + words[1:]


def figure(value: float) -> str:
    return "–" if np.isnan(value) else number(value)


def span(low: float, high: float) -> str:
    return "–" if np.isnan(low) else f"{number(low)} to {number(high)}"


def mean_and_sd(values: pd.Series, decimals: int = 3) -> str:
    parts = [f"{value:.{decimals}f}" for value in (values.mean(), values.std()) if not pd.isna(value)]
    return " ± ".join(parts).replace("-", "−") or "–"


def estimate_row(found: Estimate) -> dict[str, object]:
    return {
        "mean": found.value,
        "low": found.low,
        "high": found.high,
        "fits": found.fits,
        "groups": found.groups,
    }


def results(comparison: Comparison, panel: Panel) -> Listing:
    runs, estimates = panel.by_repeat(), dict(panel.estimates)
    caption = (
        f"{heading(comparison.measure)}, as the mean over test parts. The interval allows for other "
        f"{panel.unit}; seed variation is the SD between repeats on these same images."
    )
    if panel.picked:
        estimates[PICKED] = panel.picked.estimate
        caption += (
            " The best of several arms is optimistic, because it was chosen on the test data. The last row is the "
            "fair score of choosing among these arms: in each fold, the one that did best on the validation part."
        )
    exact, shown = [], []
    for arm, found in estimates.items():
        own = runs.get(arm, pd.Series(dtype=float))
        exact.append({"arm": arm, **estimate_row(found), "seed_sd": own.std(), "repeats": own.count()})
        variation = f"{figure(own.std())} ({count(own.count(), 'repeat')})" if own.count() else "–"
        shown.append([arm, figure(found.value), span(found.low, found.high), variation, found.fits or "–"])
    header = [
        "Arm",
        f"Mean {comparison.measure}",
        f"95% interval over {panel.unit}",
        "Seed variation (SD)",
        "Fits",
    ]
    return Listing("results", caption, pd.DataFrame(shown, columns=header), pd.DataFrame(exact))


def differences(comparison: Comparison, panel: Panel) -> Listing:
    exact, shown = [], []
    for pair in panel.pairs:
        found = pair.difference
        exact.append(
            [pair.a, pair.b, found.value, found.low, found.high, found.p, pair.p, found.method, pair.outcome]
        )
        outcome = pair.outcome if not pair.better else f"{'A' if pair.better == pair.a else 'B'} is better"
        shown.append(
            [pair.a, pair.b, figure(found.value), span(found.low, found.high), p_text(pair.p), outcome]
        )
    return Listing(
        "differences",
        f"Differences in {comparison.measure} on new {panel.unit}. The p-values are adjusted for the number "
        "of comparisons; the intervals are not.",
        pd.DataFrame(shown, columns=["A", "B", "B − A", "95% CI", "Holm p", "Verdict"]),
        pd.DataFrame(
            exact, columns=["a", "b", "difference", "low", "high", "p_unadjusted", "p", "method", "verdict"]
        ),
    )
