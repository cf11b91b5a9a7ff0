"""The headline's tables, in the form that the terminal, JSON and the report share."""

import pandas as pd

from tfcyto.analysis.comparison import Comparison, Evaluation
from tfcyto.analysis.pairs import Pair
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.report.clinical import MAIN_METRICS, estimate_row, leading_arms, metric_table, refer_to
from tfcyto.report.table import Table
from tfcyto.report.verdict import MOST_SENTENCES
from tfcyto.report.wording import NOUNS, heading, interval_note, measure_of, p_text, rounded, span, unit_of
from tfcyto.wording import count

PICKED = "the arm that validation picked"


def main_results(comparison: Comparison) -> Table | None:
    """What a reader looks for first: the leading arms by patient and by image."""
    rows: dict[tuple, ArmPredictions] = {}

    def shown(evaluation: Evaluation) -> list[str]:
        # An external study has a row for each pair of data sets already.
        return leading_arms(evaluation, 1) if evaluation.sets else leading_arms(evaluation)

    for evaluation in comparison.evaluations:
        for level in evaluation.levels:
            arms = evaluation.at(level)
            rows |= {(*evaluation.sets, NOUNS[level], name): arms[name] for name in shown(evaluation)}
    if not rows:
        return None
    first = comparison.evaluations[0]
    caption = (
        f"The main results. Sensitivity and specificity {refer_to(comparison.results.scheme.positive)}. "
        f"Each figure is the mean over the test parts. {interval_note(first)}"
    )
    if len(first.ranked) > len(shown(first)):
        caption += " Only the baseline or the best arms are shown."
    keys = ["trained on", "tested on"] * bool(first.sets) + ["by", "arm"]
    return metric_table("main_results", caption, keys, rows, MAIN_METRICS)


def arm_scores(evaluation: Evaluation) -> Table:
    measure, unit = measure_of(evaluation), unit_of(evaluation)
    runs, estimates = evaluation.by_repeat(), dict(evaluation.estimates)
    caption = (
        f"{heading(measure)}, as the mean over test parts. The interval allows for other "
        f"{unit}; seed variation is the SD between repeats on these same images."
    )
    if evaluation.picked:
        estimates[PICKED] = evaluation.picked_estimate
        caption += (
            " The best of several arms is optimistic, because it was chosen on the test data. The last row is the "
            "fair score of choosing among these arms: in each fold, the one that did best on the validation part."
        )
    exact, shown = [], []
    for arm, found in estimates.items():
        own = runs.get(arm, pd.Series(dtype=float))
        exact.append({"arm": arm, **estimate_row(found), "seed_sd": own.std(), "repeats": own.count()})
        variation = f"{rounded(own.std())} ({count(own.count(), 'repeat')})" if own.count() else "–"
        shown.append([arm, rounded(found.value), span(found.low, found.high), variation, found.fits or "–"])
    header = ["Arm", f"Mean {measure}", f"95% interval over {unit}", "Seed variation (SD)", "Fits"]
    return Table("results", caption, pd.DataFrame(shown, columns=header), pd.DataFrame(exact))


def leading_pairs(evaluation: Evaluation) -> list[Pair]:
    """Every pair if they are few, or else those of the baseline or the best arm."""
    if len(evaluation.pairs) <= MOST_SENTENCES or evaluation.baseline or not evaluation.ranked:
        return evaluation.pairs
    return [pair for pair in evaluation.pairs if evaluation.ranked[0] in (pair.a, pair.b)]


def _outcome(pair: Pair) -> str:
    if pair.identical:
        return "identical predictions"
    if pair.difference.reason:
        return "cannot be answered"
    return f"{pair.better} is better" if pair.better else "no difference shown"


def differences(evaluation: Evaluation, pairs: list[Pair]) -> Table:
    exact, shown = [], []
    for pair in pairs:
        found, outcome = pair.difference, _outcome(pair)
        exact.append(
            [pair.a, pair.b, found.value, found.low, found.high, found.p, pair.p, found.method, outcome]
        )
        if pair.better:
            outcome = f"{'A' if pair.better == pair.a else 'B'} is better"
        shown.append(
            [pair.a, pair.b, rounded(found.value), span(found.low, found.high), p_text(pair.p), outcome]
        )
    return Table(
        "differences",
        f"Differences in {measure_of(evaluation)} on new {unit_of(evaluation)}. The p-values are adjusted "
        "for the number of comparisons; the intervals are not.",
        pd.DataFrame(shown, columns=["A", "B", "B − A", "95% CI", "Holm p", "Verdict"]),
        pd.DataFrame(
            exact, columns=["a", "b", "difference", "low", "high", "p_unadjusted", "p", "method", "verdict"]
        ),
    )
