"""The words and number formats that sentences, tables and figures share."""

import numpy as np
import pandas as pd

from tfcyto.analysis.comparison import Comparison, Evaluation
from tfcyto.analysis.cross_fitting import GROUP, IMAGE
from tfcyto.analysis.intervals import ALPHA, LEAST_GROUPS, number
from tfcyto.config.metrics import METRICS

NOUNS = {IMAGE: "image", GROUP: "patient"}


def measure_of(subject: Comparison | Evaluation) -> str:
    """The headline's metric in words."""
    if subject.results.score_columns:
        return subject.metric
    return METRICS[subject.metric] + " by patient" * (subject.level == GROUP and subject.results.grouped)


def unit_of(*evaluations: Evaluation) -> str:
    """What the intervals are over."""
    return (
        " or ".join(dict.fromkeys("patients" if each.grouped else "images" for each in evaluations))
        or "patients"
    )


def title_of(evaluation: Evaluation) -> str:
    return "Trained on {}, tested on {}".format(*evaluation.sets) if evaluation.sets else ""


def interval_note(evaluation: Evaluation) -> str:
    return (
        f"95% confidence intervals are shown where at least {LEAST_GROUPS} {unit_of(evaluation)} contribute."
    )


def named(arm: str) -> str:
    """An arm in a sentence. A grid's arms have commas and spaces in their names."""
    return f"“{arm}”" if " " in arm else arm


def heading(words: str) -> str:
    return words[:1].upper() + words[1:]


def rounded(value: float) -> str:
    return "–" if np.isnan(value) else number(value)


def span(low: float, high: float) -> str:
    return "–" if np.isnan(low) else f"{number(low)} to {number(high)}"


def mean_and_sd(values: pd.Series, decimals: int = 3) -> str:
    parts = [f"{value:.{decimals}f}" for value in (values.mean(), values.std()) if not pd.isna(value)]
    return " ± ".join(parts).replace("-", "−") or "–"


def p_text(p: float, equals: str = "") -> str:
    if np.isnan(p):
        return "–"
    # Rounded down near the line, so that a significant p never prints as 0.050.
    return "< 0.001" if p < 0.001 else f"{equals}{min(p, 0.049) if p < ALPHA else p:.3f}"
