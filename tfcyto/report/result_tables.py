"""A comparison's tables, with intervals over patients, which the terminal, JSON and the report share."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tfcyto.analysis import seeds
from tfcyto.analysis.breakdowns import subgroups
from tfcyto.analysis.comparison import Comparison, Evaluation
from tfcyto.analysis.cross_fitting import IMAGE
from tfcyto.analysis.curves import calibration_bins, operating_targets, specificity_on_curve
from tfcyto.analysis.intervals import Estimate, estimate
from tfcyto.analysis.pairs import Pair
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.config.metrics import METRICS
from tfcyto.files import safe_name
from tfcyto.report import seed_tables
from tfcyto.report.rule_words import point_name, value_range
from tfcyto.report.table import Table
from tfcyto.report.verdict import MOST_SENTENCES
from tfcyto.report.wording import heading, interval_note, measure_of, p_text, rounded, span, unit_of
from tfcyto.wording import count

PICKED = "the arm that validation picked"
CLINICAL = ["auc", "accuracy", "sensitivity", "specificity", "ppv", "npv", "pr_auc", "brier"]
MAIN_METRICS = ["auc", "sensitivity", "specificity", "accuracy"]
SHORT = METRICS | {"ppv": "PPV", "npv": "NPV"}
MOST_LEADING_ARMS = 4


def main_results(comparison: Comparison) -> Table | None:
    """What a reader looks for first: the leading arms by patient, and by image or slide."""
    rows: dict[tuple, ArmPredictions] = {}
    for evaluation in comparison.evaluations:
        # An external study has a row for each pair of data sets already.
        most = 1 if evaluation.sets else MOST_LEADING_ARMS
        for level, name in itertools.product(evaluation.levels, leading_arms(evaluation, most)):
            rows[*evaluation.sets, evaluation.noun(level), name] = evaluation.at(level)[name]
    if not rows:
        return None
    first = comparison.evaluations[0]
    caption = (
        f"The main results. Sensitivity and specificity {refer_to(comparison.results.scheme.positive)}. "
        f"Each value is the mean over the test parts. {interval_note(first)}"
    )
    if len(first.ranked) > most:
        caption += " Only the best arms are shown, with the baseline if there is one."
    keys = ["trained on", "tested on"] * bool(first.sets) + ["by", "arm"]
    draws = comparison.results.all_draws
    table = metric_table("main_results", caption, keys, rows, draws.fair_metrics(MAIN_METRICS))
    return table.with_caution(draws.caution)


def arm_scores(evaluation: Evaluation) -> Table:
    measure, unit = measure_of(evaluation), unit_of(evaluation)
    runs, estimates = evaluation.by_repeat(), dict(evaluation.estimates)
    caption = (
        f"{heading(measure)}, as the mean over the test parts. The 95% confidence interval shows how much the "
        f"result could differ with other {unit}. Seed variation is the standard deviation (SD) between repeats on "
        "the same data."
    )
    if evaluation.picked:
        estimates[PICKED] = evaluation.picked_estimate
        caption += (
            " The best of several arms is optimistic, because it was chosen on the test data. The last row "
            "is a fair estimate: in each fold, it uses the arm that did best on the validation part."
        )
    exact, shown = [], []
    for arm, found in estimates.items():
        own = runs.get(arm, pd.Series(dtype=float))
        exact.append({"arm": arm, **estimate_row(found), "seed_sd": own.std(), "repeats": own.count()})
        variation = f"{rounded(own.std())} ({count(own.count(), 'repeat')})" if own.count() else "–"
        shown.append([arm, rounded(found.value), span(found.low, found.high), variation, found.fits or "–"])
    header = ["Arm", f"Mean {measure}", f"95% interval over {unit}", "Seed variation (SD)", "Fits"]
    table = Table("results", caption, pd.DataFrame(shown, columns=header), pd.DataFrame(exact))
    return table.with_caution(evaluation.draws.caution)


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
        "for the number of comparisons by Holm's method. The confidence intervals are not adjusted.",
        pd.DataFrame(shown, columns=["A", "B", "B − A", "95% CI", "Holm p", "Verdict"]),
        pd.DataFrame(
            exact, columns=["a", "b", "difference", "low", "high", "p_unadjusted", "p", "method", "verdict"]
        ),
    ).with_caution(evaluation.draws.caution)


@dataclass(frozen=True)
class Details:
    """The tables beyond the headline."""

    clinical: list[Table] = field(default_factory=list)
    papers: list[Table] = field(default_factory=list)
    ranking: seeds.Ranking | None = None
    varied: bool = False  # whether there were repeats to vary


def details(evaluation: Evaluation, by: Sequence[str] = ()) -> Details:
    """`by` names settings to pool the arms by, and manifest columns to divide the images by."""
    if not evaluation.ranked:
        return Details()
    figures = list(_clinical(evaluation)) if evaluation.scores is None else []
    tests, ranking = seed_tables.seed_tests(evaluation)
    papers = [seed_tables.every_metric(evaluation), *tests] if tests else []
    for name in evaluation.results.groupings(by):
        if name in evaluation.results.columns:
            figures.append(_by(by_subgroup(evaluation, name), name))
        else:
            papers += [_by(table, name) for table in seed_tables.seed_tests(evaluation, name)[0]]
    if training := seed_tables.training(evaluation):
        papers.append(training)
    caution = evaluation.draws.caution
    figures, papers = ([table.with_caution(caution) for table in each] for each in (figures, papers))
    return Details(figures, papers, ranking, bool(tests))


def _clinical(evaluation: Evaluation) -> Iterator[Table]:
    scheme = evaluation.results.scheme
    yield from by_arm(evaluation)
    if scheme.multiclass:
        yield by_class(evaluation)
    if scheme.positive is not None:
        yield from (by_operating_point(evaluation, level) for level in evaluation.levels)
    yield from (calibration(evaluation, level) for level in calibrated_levels(evaluation))


def calibrated_levels(evaluation: Evaluation) -> list[str]:
    """With more than two classes, a score that joins a patient's images is not a calibrated probability."""
    return [
        level for level in evaluation.levels if level == IMAGE or not evaluation.results.scheme.multiclass
    ]


def name_at(name: str, evaluation: Evaluation, level: str) -> str:
    """The name of a table or figure, which is plain at the level of images."""
    level_name = evaluation.level_name(level)
    return name + f"_by_{level_name}" * (level_name != IMAGE)


def _by(table: Table, name: str) -> Table:
    return replace(table, name=f"{table.name}_by_{safe_name(name)}")


def leading_arms(evaluation: Evaluation, most: int = MOST_LEADING_ARMS) -> list[str]:
    """The baseline and the best few, in the study's order."""
    first = sorted(evaluation.ranked, key=lambda arm: arm != evaluation.baseline)[:most]
    return [arm for arm in evaluation.estimates if arm in first]


def refer_to(positive: str | None) -> str:
    """Completes 'sensitivity and specificity ...'."""
    return f"refer to '{positive}'" if positive else "are means over the classes"


def estimate_row(found: Estimate) -> dict[str, object]:
    return {
        "mean": found.value,
        "low": found.low,
        "high": found.high,
        "fits": found.fits,
        "groups": found.groups,
    }


def metric_table(
    name: str, caption: str, keys: list[str], rows: Mapping[tuple, ArmPredictions], metrics: Sequence[str]
) -> Table:
    """A row for each key of `rows`, and a column for each metric."""
    exact, shown = [], []
    for key, tested in rows.items():
        found = {metric: estimate(tested, metric) for metric in metrics}
        about = dict(zip(keys, key, strict=True))
        exact += [{**about, "metric": metric, **estimate_row(each)} for metric, each in found.items()]
        shown.append([*key, *map(str, found.values())])
    header = [heading(word) for word in (*keys, *(SHORT[metric] for metric in metrics))]
    return Table(name, caption, pd.DataFrame(shown, columns=header), pd.DataFrame(exact))


def by_arm(evaluation: Evaluation) -> Iterator[Table]:
    scheme = evaluation.results.scheme
    metrics = evaluation.draws.fair_metrics(
        CLINICAL + ["kappa"] * (scheme.multiclass and bool(scheme.grades))
    )
    about = (
        f"Sensitivity, specificity and the predictive values (PPV, NPV) {refer_to(scheme.positive)}. "
        "Predictive values apply only to populations in which each class is as common as in this study."
    )
    if "ppv" not in metrics:
        about = f"Sensitivity and specificity {refer_to(scheme.positive)}."
    if "kappa" in metrics:
        about += f" Kappa has quadratic weights, for grades in this order: {', '.join(scheme.grades or [])}."
    for level in evaluation.levels:
        rows = {(name,): arm for name, arm in evaluation.at(level).items()}
        shown = [name for name in metrics if name != "brier" or level in calibrated_levels(evaluation)]
        caption = f"Results by {evaluation.noun(level)}. {interval_note(evaluation)} {about}"
        yield metric_table(f"clinical_by_{evaluation.level_name(level)}", caption, ["arm"], rows, shown)


def by_class(evaluation: Evaluation) -> Table:
    scheme = evaluation.results.scheme
    rows: dict[tuple, ArmPredictions] = {
        (name, label): arm.one_against_rest(scheme.names.index(label))
        for name, arm in evaluation.arms.items()
        for label in scheme.in_order
    }
    noun = evaluation.noun(evaluation.level)
    caption = f"Results for each class against all the others, by {noun}. {interval_note(evaluation)}"
    metrics = evaluation.draws.fair_metrics(["auc", "sensitivity", "specificity", "ppv", "npv"])
    return metric_table("by_class", caption, ["arm", "class"], rows, metrics)


def by_subgroup(evaluation: Evaluation, column: str) -> Table:
    caption = (
        f"Results by {column}, for {evaluation.noun(evaluation.level)}s. {interval_note(evaluation)} A value is "
        "undefined if the subgroup lacks a class that it needs. Differences between subgroups were not tested."
    )
    usual = evaluation.draws.fair_metrics(["accuracy", "sensitivity", "specificity"])
    metrics = list(dict.fromkeys([evaluation.metric, *usual]))
    has_bags = any(unit.is_bag for unit in evaluation.results.units)
    keys = ["subgroup", "arm", f"{evaluation.noun(evaluation.level)}s" if has_bags else "images"]
    return metric_table("subgroups", caption, keys, subgroups(evaluation, column), metrics)


def by_operating_point(evaluation: Evaluation, level: str) -> Table:
    exact, shown = [], []
    for name in leading_arms(evaluation):
        arm = evaluation.cross_fitted[name]
        own = level if arm.several_images else IMAGE
        for target in operating_targets(arm.target) if own == IMAGE or arm.by_patient else ():
            decided, point = arm.decided(own, target), point_name(target)
            thresholds = pd.Series([rule.threshold(target) for rule in arm.rules(own)], dtype=float)
            found = {metric: estimate(decided, metric) for metric in ("sensitivity", "specificity")}
            about = {"arm": name, "point": point, "target": target}
            about |= {"lowest_threshold": thresholds.min(), "highest_threshold": thresholds.max()}
            exact += [about | {"metric": metric, **estimate_row(each)} for metric, each in found.items()]
            on_curve = np.nan if target is None else specificity_on_curve(decided, target)
            if target is not None:
                exact.append(about | {"metric": "specificity_on_curve", "mean": on_curve})
            shown.append([name, point, value_range(thresholds), *map(str, found.values()), rounded(on_curve)])
    expected = "on images that are chosen in the same way" if evaluation.draws.chosen else "in use"
    caption = (
        f"Operating points by {evaluation.noun(level)}. Each threshold was set on other patients, so its "
        f"sensitivity and specificity are what you can expect {expected}. Youden's point is the threshold at which "
        "their sum is highest. The last column is read from the ROC curve of the test patients themselves, so a "
        "threshold that is chosen in advance may not reach it. " + interval_note(evaluation)
    )
    header = ["Arm", "Operating point", "Threshold", "Sensitivity", "Specificity", "Specificity on the curve"]
    return Table(
        f"operating_points_by_{evaluation.level_name(level)}",
        caption,
        pd.DataFrame(shown, columns=header),
        pd.DataFrame(exact),
    )


def calibration(evaluation: Evaluation, level: str) -> Table:
    exact, shown = [], []
    for name, arm in evaluation.at(level).items():
        for band, share, predicted, observed in calibration_bins(arm):
            about = {"arm": name, "band": band, "share": share, "predicted": predicted}
            exact.append(about | estimate_row(observed))
            shown.append([name, band, f"{share:.1%}", rounded(predicted), str(observed)])
    positive = evaluation.results.scheme.positive
    event = f"'{positive}'" if positive else "the most likely class"
    return Table(
        name_at("calibration", evaluation, level),
        f"Calibration by {evaluation.noun(level)}: the predicted probability of {event}, and how often that class "
        f"was the true one. {interval_note(evaluation)}",
        pd.DataFrame(shown, columns=["Arm", "Probability", "Share of cases", "Mean predicted", "Observed"]),
        pd.DataFrame(exact),
    )
