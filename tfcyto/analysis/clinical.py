"""Figures for clinicians, each with an interval over patients: by arm, by class, by subgroup, and calibration."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tfcyto.analysis.comparison import Comparison, Panel
from tfcyto.analysis.display import Listing, estimate_row, figure, heading
from tfcyto.analysis.evidence import Fit, Tested
from tfcyto.analysis.intervals import LEAST_GROUPS, estimate
from tfcyto.analysis.scoring import METRICS, Cases
from tfcyto.data.labels import natural_order
from tfcyto.errors import UserError
from tfcyto.tables import unify_spellings

CLINICAL = ["auc", "accuracy", "sensitivity", "specificity", "ppv", "npv", "pr_auc", "brier"]
SHORT = METRICS | {"ppv": "PPV", "npv": "NPV"}
CALIBRATION_BINS = 5
MOST_SUBGROUPS = 50
NOT_GIVEN = "(not given)"


def _interval_note(panel: Panel) -> str:
    return f"With 95% intervals over {panel.unit}, where a figure rests on {LEAST_GROUPS} or more."


def _listing(
    name: str, caption: str, keys: list[str], rows: Mapping[tuple, Tested], metrics: Sequence[str]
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


def clinical(panel: Panel) -> Iterator[Listing]:
    """By image, and by patient too where some patient has several images."""
    if not (evidence := panel.evidence):
        return
    several = any(
        len(np.unique(fit.groups)) < len(fit.groups) for arm in evidence.arms.values() for fit in arm.fits[:1]
    )
    metrics = CLINICAL + ["kappa"] * (len(evidence.classes) > 2)
    about = (
        f"Sensitivity, specificity and the predictive values (PPV, NPV) refer to '{evidence.positive}'."
        if evidence.positive
        else "Sensitivity, specificity and the predictive values (PPV, NPV) are macro averages."
    ) + " Predictive values hold only where the classes are as common as here."
    if "kappa" in metrics:
        order = ", ".join(evidence.classes)
        about += (
            f" Kappa has quadratic weights. Ignore it unless the classes are grades in this order: {order}."
        )
    levels = {"image": "By image."}
    if several and (evidence.positive or len(evidence.classes) > 2):
        levels["group"] = (
            f"By patient, whose score is the {aggregate_words(evidence.aggregate)}, and whose label is their worst."
        )
    for level, title in levels.items():
        rows = {(name,): arm.at(level, evidence.aggregate) for name, arm in evidence.arms.items()}
        caption = f"{title} {_interval_note(panel)} {about if level == 'image' else ''}".strip()
        yield _listing(f"clinical_by_{level}", caption, ["arm"], rows, metrics)


def aggregate_words(aggregate: str) -> str:
    if aggregate == "mean":
        return "mean over their images"
    return (
        "score of their most suspicious image"
        if aggregate == "max"
        else f"mean over their {aggregate[3:]} most suspicious images"
    )


def per_class(comparison: Comparison, panel: Panel) -> Listing | None:
    classes = comparison.results.classes
    if len(classes) < 3:
        return None

    def alone(arm: Tested, index: int) -> Tested:
        return arm.changed(lambda fit: replace(fit, cases=fit.cases.one_against_rest(index)))

    rows = {
        (name, label): alone(arm, index)
        for name, arm in panel.arms.items()
        for index, label in enumerate(classes)
    }
    caption = f"Each class against the rest. {_interval_note(panel)}"
    return _listing(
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
    names = sorted(values.unique(), key=natural_order)
    value_of = np.zeros(values.index.max() + 1, int)
    value_of[values.index] = pd.Index(names).get_indexer(values)

    def only(arm: Tested, index: int) -> Tested:
        return arm.changed(lambda fit: fit.take(value_of[fit.images] == index))

    rows = {}
    for index, value in enumerate(names):
        for name, arm in panel.evidence.arms.items():
            if (part := only(arm, index)).fits:
                images = len(np.unique(np.concatenate([fit.images for fit in part.fits])))
                rows[value, name, images] = part.at(panel.level, panel.evidence.aggregate)
    caption = (
        f"Results by {column}. {_interval_note(panel)} A figure is undefined where a subgroup lacks a class "
        "that it needs. Gaps between subgroups are not tested."
    )
    metrics = list(dict.fromkeys([panel.metric, "accuracy", "sensitivity", "specificity"]))
    return _listing("subgroups", caption, ["subgroup", "arm", "images"], rows, metrics)


def forecast(cases: Cases) -> tuple[np.ndarray, np.ndarray]:
    """The probability of the positive class or, with none, of the likeliest; and whether it came true."""
    named = cases.probabilities.argmax(axis=1) if cases.positive is None else cases.positive
    return cases.probabilities[np.arange(len(cases.labels)), named], cases.labels == named


def calibration(comparison: Comparison, panel: Panel) -> Listing:
    def in_band(fit: Fit, band: int) -> Fit:
        """The cases in the band, scored so that accuracy is the share that came true."""
        chance, happened = forecast(fit.cases)
        cases = Cases(
            happened.astype(int), np.column_stack([1 - chance, chance]), np.ones(len(chance), int), 1
        )
        return replace(fit, cases=cases).take(
            np.minimum(chance * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int) == band
        )

    exact, shown = [], []
    for name, arm in panel.arms.items():
        for band in range(CALIBRATION_BINS):
            if (
                part := arm.having([each for fit in arm.fits if len((each := in_band(fit, band)).images)])
            ).fits:
                found, bounds = (
                    estimate(part, "accuracy"),
                    f"{band / CALIBRATION_BINS:g} to {(band + 1) / CALIBRATION_BINS:g}",
                )
                predicted = float(np.mean([fit.cases.probabilities[:, 1].mean() for fit in part.fits]))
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
        "calibration",
        f"Calibration: the predicted probability of {about}, and how often it came true. {_interval_note(panel)}",
        pd.DataFrame(shown, columns=["Arm", "Probability", "Share of cases", "Mean predicted", "Observed"]),
        pd.DataFrame(exact),
    )
