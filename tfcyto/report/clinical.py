"""Tables for clinicians, each figure with an interval over patients."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from tfcyto.analysis.comparison import Evaluation
from tfcyto.analysis.cross_fitting import GROUP, IMAGE
from tfcyto.analysis.curves import calibration_bins, operating_points
from tfcyto.analysis.intervals import Estimate, estimate
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.analysis.subgroups import subgroups
from tfcyto.config.metrics import METRICS
from tfcyto.report.rule_words import point_name, value_range
from tfcyto.report.table import Table
from tfcyto.report.wording import NOUNS, heading, interval_note, rounded

CLINICAL = ["auc", "accuracy", "sensitivity", "specificity", "ppv", "npv", "pr_auc", "brier"]
MAIN_METRICS = ["auc", "sensitivity", "specificity", "accuracy"]
SHORT = METRICS | {"ppv": "PPV", "npv": "NPV"}
CALIBRATION = {IMAGE: "calibration", GROUP: "calibration_by_group"}
MOST_LEADING_ARMS = 4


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
    metrics = CLINICAL + ["kappa"] * (scheme.multiclass and bool(scheme.grades))
    about = (
        f"Sensitivity, specificity and the predictive values (PPV, NPV) {refer_to(scheme.positive)}. "
        "Predictive values hold only where the classes are as common as here."
    )
    if "kappa" in metrics:
        about += f" Kappa has quadratic weights, for grades in this order: {', '.join(scheme.grades or [])}."
    for level in evaluation.levels:
        rows = {(name,): arm for name, arm in evaluation.at(level).items()}
        # With more than two classes a patient's scores are not calibrated, so a Brier score would mislead.
        shown = [name for name in metrics if not (name == "brier" and scheme.multiclass and level == GROUP)]
        caption = f"Results by {NOUNS[level]}. {interval_note(evaluation)} {about}"
        yield metric_table(f"clinical_by_{level}", caption, ["arm"], rows, shown)


def by_class(evaluation: Evaluation) -> Table:
    scheme = evaluation.results.scheme
    rows: dict[tuple, ArmPredictions] = {
        (name, label): arm.one_against_rest(scheme.names.index(label))
        for name, arm in evaluation.arms.items()
        for label in scheme.in_order
    }
    caption = f"Each class against the rest, by {NOUNS[evaluation.level]}. {interval_note(evaluation)}"
    return metric_table(
        "by_class", caption, ["arm", "class"], rows, ["auc", "sensitivity", "specificity", "ppv", "npv"]
    )


def by_subgroup(evaluation: Evaluation, column: str) -> Table:
    caption = (
        f"Results by {column}, for {NOUNS[evaluation.level]}s. {interval_note(evaluation)} A figure is undefined "
        "where a subgroup lacks a class that it needs. Gaps between subgroups are not tested."
    )
    metrics = list(dict.fromkeys([evaluation.metric, "accuracy", "sensitivity", "specificity"]))
    return metric_table(
        "subgroups", caption, ["subgroup", "arm", "images"], subgroups(evaluation, column), metrics
    )


def by_operating_point(evaluation: Evaluation, level: str) -> Table:
    exact, shown = [], []
    for name in leading_arms(evaluation):
        arm = evaluation.cross_fitted[name]
        for point in operating_points(arm, level) if level == IMAGE or arm.by_patient else ():
            words, thresholds = point_name(point.target), pd.Series(point.thresholds, dtype=float)
            found = {"sensitivity": point.sensitivity, "specificity": point.specificity}
            about = {"arm": name, "point": words, "target": point.target}
            about |= {"lowest_threshold": thresholds.min(), "highest_threshold": thresholds.max()}
            exact += [about | {"metric": metric, **estimate_row(each)} for metric, each in found.items()]
            if point.target is not None:
                exact.append(about | {"metric": "specificity_on_curve", "mean": point.specificity_on_curve})
            shown.append(
                [
                    name,
                    words,
                    value_range(thresholds),
                    *map(str, found.values()),
                    rounded(point.specificity_on_curve),
                ]
            )
    caption = (
        f"Operating points by {NOUNS[level]}. Each threshold was set on other patients, so the sensitivity and "
        "specificity beside it are what to expect when it is used. Youden's point is where their sum is highest. "
        "The last column is read from the test patients' own ROC curve: it describes them, and no "
        "threshold chosen beforehand is sure to reach it. " + interval_note(evaluation)
    )
    header = ["Arm", "Operating point", "Threshold", "Sensitivity", "Specificity", "Specificity on the curve"]
    return Table(
        f"operating_points_by_{level}", caption, pd.DataFrame(shown, columns=header), pd.DataFrame(exact)
    )


def calibration(evaluation: Evaluation, level: str) -> Table:
    exact, shown = [], []
    for name, arm in evaluation.at(level).items():
        for each in calibration_bins(arm):
            band = f"{each.low:g} to {each.high:g}"
            about = {"arm": name, "band": band, "share": each.share, "predicted": each.predicted}
            exact.append(about | estimate_row(each.observed))
            shown.append([name, band, f"{each.share:.1%}", rounded(each.predicted), str(each.observed)])
    positive = evaluation.results.scheme.positive
    event = f"'{positive}'" if positive else "the likeliest class"
    return Table(
        CALIBRATION[level],
        f"Calibration by {NOUNS[level]}: the predicted probability of {event}, and how often it came true. "
        f"{interval_note(evaluation)}",
        pd.DataFrame(shown, columns=["Arm", "Probability", "Share of cases", "Mean predicted", "Observed"]),
        pd.DataFrame(exact),
    )
