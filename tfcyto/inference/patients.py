"""`predict`'s table of patients."""

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ask_for_grades
from tfcyto.analysis.decisions import decide
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.rule import Rule
from tfcyto.inference.predictor import Predictor
from tfcyto.iterables import positions
from tfcyto.progress import note, warn
from tfcyto.report.decisions import describe
from tfcyto.wording import count


def decide_patients(
    predictor: Predictor, images: pd.DataFrame, inputs: pd.DataFrame, threshold: float | None
) -> tuple[pd.DataFrame, str]:
    """A row for each patient, and how they were decided. Only the labels of scored images count."""
    classes, has_patient = predictor.classes, inputs["group"] != ""
    if unknown := int((~has_patient).sum()):
        note(f"No patient is given for {count(unknown, 'image')}; the table of groups leaves them out.")
    images, inputs = images[has_patient], inputs[has_patient]
    ids, first, numbers, sizes = np.unique(inputs["group"].to_numpy(str), True, True, True)
    columns, names = [f"p_{name}" for name in classes], np.array([*classes, ""])
    labels = _labels(predictor, inputs["label"].where(inputs["scored"], ""), numbers)
    known = {"label": names[labels]} if (labels != UNKNOWN).any() else {}
    if (sizes == 1).all() and threshold is None and not predictor.rules.for_patient().has_threshold:
        own = images.iloc[first][["group", "prediction", *columns]].reset_index(drop=True)
        return own.assign(images=1, **known), "Each patient has one image, and is given that image's class."

    rules, probabilities = _rules(predictor, inputs, numbers), images[columns].to_numpy()
    scores = np.empty((len(ids), len(classes)))
    for patients in positions(map(id, rules)).values():
        own = np.isin(numbers, patients)
        scores[patients] = rules[patients[0]].score(
            probabilities[own], np.searchsorted(patients, numbers[own])
        )
    decisions = decide(rules, scores, labels, np.arange(len(ids)), predictor.rules.target, threshold)
    groups = pd.DataFrame({"group": ids, "prediction": names[decisions.predicted]})
    groups[columns] = scores
    groups = groups.assign(images=sizes, aggregate=[rule.aggregate for rule in rules], **known)
    if (positive := predictor.scheme.positive_index) is not None:
        groups["threshold"] = decisions.thresholds
        for patients in positions(map(id, rules)).values():
            if (rule := rules[patients[0]]).calibration and rule.is_well_founded:
                groups.loc[patients, "probability"] = rule.calibration(scores[patients])[:, positive]
    return groups, " ".join(describe(decisions, "patient", "image", "--patient-threshold"))


def _labels(predictor: Predictor, given: pd.Series, numbers: np.ndarray) -> np.ndarray:
    labels = predictor.scheme.worst_labels(given, numbers)
    if mixed := int((labels[np.unique(numbers[given != ""])] == UNKNOWN).sum()):
        warn(
            f"Not scored by patient, for having images of several classes: {count(mixed, 'patient')}. "
            + ask_for_grades(predictor.classes)
        )
    return labels


def _rules(predictor: Predictor, inputs: pd.DataFrame, numbers: np.ndarray) -> list[Rule]:
    """Unlabelled tiles mean whole slides, whose scores are not those of a study's chosen, labelled tiles."""
    rules, by_patient = predictor.rules, inputs["selection"].groupby(numbers).agg(list)
    selections = [max(own, key=lambda each: each.familiarity) for own in by_patient]
    if not (inputs["tile"] & (inputs["given_label"] == "")).any():
        return [rules.for_patient(each) for each in selections]
    if predictor.positive is None:
        return [rules.for_patient().without_thresholds()] * len(selections)
    blocks = (predictor.provenance.block_of(each.identity) for each in selections)
    return [rules.for_slide((predictor.positive,), block) for block in blocks]
