"""Figures for clinicians, each with an interval over patients: by arm, by class, by subgroup, and calibration."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from tfcyto.analysis.comparison import Comparison, Panel
from tfcyto.analysis.cross_fitting import GROUP, IMAGE, NOUNS
from tfcyto.analysis.display import Listing, estimate_row, figure, heading
from tfcyto.analysis.intervals import LEAST_GROUPS, estimate
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.config.metrics import METRICS
from tfcyto.data.grades import known_order
from tfcyto.data.labels import natural_order
from tfcyto.errors import UserError
from tfcyto.tables import unify_spellings

CLINICAL = ["auc", "accuracy", "sensitivity", "specificity", "ppv", "npv", "pr_auc", "brier"]
SHORT = METRICS | {"ppv": "PPV", "npv": "NPV"}
CALIBRATION = {IMAGE: "calibration", GROUP: "calibration_by_group"}
CALIBRATION_BINS = 5
MOST_SUBGROUPS = 50
NOT_GIVEN = "(not given)"


def interval_note(panel: Panel) -> str:
    return f"95% confidence intervals are shown where at least {LEAST_GROUPS} {panel.unit} contribute."


def levels_of(comparison: Comparison, panel: Panel) -> list[str]:
    """By patient first, where some patient has several images."""
    results = comparison.results
    decidable = results.positive or len(results.classes) > 2
    return [GROUP, IMAGE] if panel.evidence and panel.evidence.by_patient and decidable else [IMAGE]


def listing(
    name: str, caption: str, keys: list[str], rows: Mapping[tuple, ArmPredictions], metrics: Sequence[str]
) -> Listing:
    """A row for each key of `rows`, and a column for each metric."""
    exact, shown = [], []
    for key, tested in rows.items():
        found = {metric: estimate(tested, metric) for metric in metrics}
        named = dict(zip(keys, key, strict=True))
        exact += [{**named, "metric": metric, **estimate_row(each)} for metric, each in found.items()]
        shown.append([*key, *map(str, found.values())])
    header = [heading(word) for word in (*keys, *(SHORT[metric] for metric in metrics))]
    return Listing(name, caption, pd.DataFrame(shown, columns=header), pd.DataFrame(exact))


def clinical(comparison: Comparison, panel: Panel) -> Iterator[Listing]:
    assert panel.evidence
    results, several = comparison.results, len(comparison.results.classes) > 2
    metrics = CLINICAL + ["kappa"] * (several and bool(results.grades))
    about = (
        f"Sensitivity, specificity and the predictive values (PPV, NPV) refer to '{results.positive}'."
        if results.positive
        else "Sensitivity, specificity and the predictive values (PPV, NPV) are means over the classes."
    ) + " Predictive values hold only where the classes are as common as here."
    if "kappa" in metrics:
        about += f" Kappa has quadratic weights, for grades in this order: {', '.join(results.grades or [])}."
    for level in levels_of(comparison, panel):
        rows = {(name,): arm for name, arm in panel.evidence.at(level).items()}
        # With more than two classes a patient's scores are not calibrated, so a Brier score would mislead.
        shown = [name for name in metrics if not (name == "brier" and several and level == GROUP)]
        caption = f"Results by {NOUNS[level]}. {interval_note(panel)} {about}"
        yield listing(f"clinical_by_{level}", caption, ["arm"], rows, shown)


def main_results(comparison: Comparison) -> Listing | None:
    """What a reader looks for first: the leading arms by patient and by image."""
    rows: dict[tuple, ArmPredictions] = {}

    def shown(panel: Panel) -> list[str]:
        # An external study has a row for each pair of data sets already.
        return comparison.leading_arms(panel, 1) if panel.sets else comparison.leading_arms(panel)

    for panel in (each for each in comparison.panels if each.evidence):
        assert panel.evidence
        for level in levels_of(comparison, panel):
            arms = panel.evidence.at(level)
            rows |= {(*panel.sets.values(), NOUNS[level], name): arms[name] for name in shown(panel)}
    if not rows:
        return None
    positive, first = comparison.results.positive, comparison.panels[0]
    caption = (
        "The main results. "
        + (
            f"Sensitivity and specificity refer to '{positive}'."
            if positive
            else "Sensitivity and specificity are means over the classes."
        )
        + f" Each figure is the mean over the test parts. {interval_note(first)}"
    )
    if len(first.ranked) > len(shown(first)):
        caption += " Only the baseline or the best arms are shown."
    keys = ["trained on", "tested on"] * bool(first.sets) + ["by", "arm"]
    return listing("main_results", caption, keys, rows, ["auc", "sensitivity", "specificity", "accuracy"])


def per_class(comparison: Comparison, panel: Panel) -> Listing | None:
    classes = comparison.results.classes
    if len(classes) < 3:
        return None

    rows = {
        (name, label): arm.one_against_rest(classes.index(label))
        for name, arm in panel.arms.items()
        for label in comparison.results.grades or classes
    }
    caption = f"Each class against the rest, by {NOUNS[panel.level]}. {interval_note(panel)}"
    return listing(
        "by_class", caption, ["arm", "class"], rows, ["auc", "sensitivity", "specificity", "ppv", "npv"]
    )


def subgroups(comparison: Comparison, panel: Panel, column: str) -> Listing:
    """Each arm on the images that have each value of a manifest column."""
    assert panel.evidence
    values = unify_spellings(comparison.results.columns[column].fillna("")).replace("", NOT_GIVEN)
    if values.nunique() > MOST_SUBGROUPS:
        raise UserError(
            f"--by: the column '{column}' has {values.nunique():,} different values, and the limit is "
            f"{MOST_SUBGROUPS}. Add a column that puts them in bands."
        )
    names = known_order(list(values.unique())) or sorted(values.unique(), key=natural_order)
    value_of = np.zeros(values.index.max() + 1, int)
    value_of[values.index] = pd.Index(names).get_indexer(values)

    rows = {}
    for index, value in enumerate(names):
        for name, arm in panel.evidence.at(IMAGE).items():
            if (part := _having(arm, value_of == index, "images")).fits:
                images, groups = (
                    np.concatenate([getattr(f, of) for f in part.fits]) for of in ("images", "groups")
                )
                if panel.level == GROUP:
                    chosen = np.bincount(groups, minlength=len(comparison.results.numbering.number_of)) > 0
                    part = _having(panel.arms[name], chosen, "groups")
                rows[value, name, len(np.unique(images))] = part
    caption = (
        f"Results by {column}, for {NOUNS[panel.level]}s. {interval_note(panel)} A figure is undefined where a "
        "subgroup lacks a class that it needs. Gaps between subgroups are not tested."
    )
    metrics = list(dict.fromkeys([panel.metric, "accuracy", "sensitivity", "specificity"]))
    return listing("subgroups", caption, ["subgroup", "arm", "images"], rows, metrics)


def _having(arm: ArmPredictions, chosen: np.ndarray, numbers: str) -> ArmPredictions:
    return arm.map(lambda fit: fit.take(chosen[getattr(fit, numbers)]))


def forecast(cases: Predictions) -> tuple[np.ndarray, np.ndarray]:
    """The probability of the positive class or, with none, of the likeliest; and whether it came true."""
    named = cases.probabilities.argmax(axis=1) if cases.positive is None else cases.positive
    return cases.probabilities[np.arange(len(cases.labels)), named], cases.labels == named


def calibration(comparison: Comparison, panel: Panel, level: str = IMAGE) -> Listing:
    assert panel.evidence

    def in_band(fit: Predictions, band: int) -> Predictions:
        """The cases in the band, scored so that accuracy is the share that came true."""
        chance, happened = forecast(fit)
        return fit.as_binary(happened, chance, np.ones(len(chance), int)).take(
            np.minimum(chance * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int) == band
        )

    exact, shown = [], []
    for name, arm in panel.evidence.at(level).items():
        for band in range(CALIBRATION_BINS):
            if (
                part := arm.with_fits([each for fit in arm.fits if len((each := in_band(fit, band)).images)])
            ).fits:
                found, bounds = (
                    estimate(part, "accuracy"),
                    f"{band / CALIBRATION_BINS:g} to {(band + 1) / CALIBRATION_BINS:g}",
                )
                predicted = float(np.mean([fit.probabilities[:, 1].mean() for fit in part.fits]))
                share = sum(len(fit.images) for fit in part.fits) / sum(len(fit.images) for fit in arm.fits)
                exact.append(
                    {
                        "arm": name,
                        "band": bounds,
                        "share": share,
                        "predicted": predicted,
                        **estimate_row(found),
                    }
                )
                shown.append([name, bounds, f"{share:.1%}", figure(predicted), str(found)])
    about = f"'{comparison.results.positive}'" if comparison.results.positive else "the likeliest class"
    return Listing(
        CALIBRATION[level],
        f"Calibration by {NOUNS[level]}: the predicted probability of {about}, and how often it came true. "
        f"{interval_note(panel)}",
        pd.DataFrame(shown, columns=["Arm", "Probability", "Share of cases", "Mean predicted", "Observed"]),
        pd.DataFrame(exact),
    )
