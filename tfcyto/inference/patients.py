"""From the answers for images or bags to a row for each patient."""

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ask_for_grades
from tfcyto.analysis.cross_fitting import decide
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.rule import Rule
from tfcyto.inference.predictor import Predictor
from tfcyto.iterables import positions
from tfcyto.progress import note, warn
from tfcyto.report.rule_words import describe
from tfcyto.wording import count


def decide_patients(
    predictor: Predictor, images: pd.DataFrame, inputs: pd.DataFrame, threshold: float | None
) -> tuple[pd.DataFrame, str]:
    """A row for each patient, and how they were decided. Only the labels of scored images count."""
    classes, has_patient = predictor.classes, inputs["group"] != ""
    if unknown := int((~has_patient).sum()):
        note(f"No patient is given for {count(unknown, 'image')}, so the table of patients leaves them out.")
    images, inputs = images[has_patient], inputs[has_patient]
    ids, first, numbers, sizes = np.unique(inputs["group"].to_numpy(str), True, True, True)
    columns, names = [f"p_{name}" for name in classes], np.array([*classes, ""])
    labels = _patient_labels(predictor, inputs["label"].where(inputs["scored"], ""), numbers)
    known = {"label": names[labels]} if (labels != UNKNOWN).any() else {}
    if (sizes == 1).all() and threshold is None and not predictor.rules.for_patient().has_threshold:
        own = images.iloc[first][["group", "prediction", *columns]].reset_index(drop=True)
        noun = predictor.noun
        words = f"Each patient has one {noun}, and is given that {noun}'s class." * (noun != "patient")
        return own.assign(images=1, **known), words

    rules, probabilities = _patient_rules(predictor, inputs, numbers), images[columns].to_numpy()
    scores, by_rule = np.empty((len(ids), len(classes))), positions(map(id, rules)).values()
    for patients in by_rule:
        own = np.isin(numbers, patients)
        renumbered = np.searchsorted(patients, numbers[own])
        scores[patients] = rules[patients[0]].score(probabilities[own], renumbered)
    decisions = decide(rules, scores, labels, np.arange(len(ids)), predictor.rules.target, threshold)
    groups = pd.DataFrame({"group": ids, "prediction": names[decisions.predicted]})
    groups[columns] = scores
    groups = groups.assign(images=sizes, aggregate=[rule.aggregate for rule in rules], **known)
    if (positive := predictor.scheme.positive_index) is not None:
        groups["threshold"] = decisions.thresholds
        for patients in by_rule:
            if (rule := rules[patients[0]]).calibration and rule.is_well_founded:
                groups.loc[patients, "probability"] = rule.calibration(scores[patients])[:, positive]
    return groups, " ".join(
        describe(
            decisions,
            "patient",
            "bag" if predictor.noun == "patient" else predictor.noun,
            "--patient-threshold",
        )
    )


def _patient_labels(predictor: Predictor, given: pd.Series, numbers: np.ndarray) -> np.ndarray:
    labels = predictor.scheme.worst_labels(given, numbers)
    if mixed := int((labels[np.unique(numbers[given != ""])] == UNKNOWN).sum()):
        warn(
            f"The metrics by patient leave out {count(mixed, 'patient')} whose {predictor.noun}s have several classes. "
            + ask_for_grades(predictor.classes)
        )
    return labels


def _patient_rules(predictor: Predictor, inputs: pd.DataFrame, numbers: np.ndarray) -> list[Rule]:
    """Unlabelled tiles mean whole slides, whose scores are not those of a study's chosen, labelled tiles."""
    rules, by_patient = predictor.rules, inputs["selection"].groupby(numbers).agg(list)
    selections = [max(own, key=lambda each: each.familiarity) for own in by_patient]
    if predictor.has_bags or not (inputs["tile"] & (inputs["given_label"] == "")).any():
        return [rules.for_patient(each) for each in selections]
    if predictor.positive is None:
        return [rules.for_patient().without_thresholds()] * len(selections)
    blocks = (predictor.provenance.block_of(each.identity) for each in selections)
    return [rules.for_slide((predictor.positive,), block) for block in blocks]
