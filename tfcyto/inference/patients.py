"""`predict`'s table of patients."""

import numpy as np
import pandas as pd

from tfcyto.analysis.evidence import worst_classes
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.rule import Rule
from tfcyto.analysis.rule_words import ask_for_grades
from tfcyto.errors import count
from tfcyto.inference.decisions import decide, rows_by_rule
from tfcyto.inference.inputs import Inputs
from tfcyto.inference.predictor import Predictor
from tfcyto.progress import note, warn


def judge_patients(
    predictor: Predictor, table: pd.DataFrame, inputs: Inputs, scored: np.ndarray, threshold: float | None
) -> tuple[pd.DataFrame, list[str]]:
    """A row for each patient, and how they were decided. Only the labels of `scored` images count."""
    judge, classes, rows = predictor.judge, predictor.classes, np.flatnonzero(inputs.table["group"] != "")
    if unknown := len(table) - len(rows):
        note(f"No patient is given for {count(unknown, 'image')}; the table of groups leaves them out.")
    ids, first, numbers, sizes = np.unique(inputs.table["group"].to_numpy(str)[rows], True, True, True)
    columns = [f"p_{name}" for name in classes]
    probabilities = table[columns].to_numpy()[rows]
    labels = _labels(predictor, inputs.table["label"].where(scored, "").iloc[rows], numbers)
    names = np.array([*classes, ""])
    known = {"label": names[labels]} if (labels != UNKNOWN).any() else {}
    if (sizes == 1).all() and threshold is None and not judge.patient_rule(judge.new).has_threshold:
        own = table.iloc[rows[first]][["group", "prediction", *columns]].reset_index(drop=True)
        return own.assign(images=1, **known), ["Each patient has one image, and is given that image's class."]

    rules = _rules(predictor, inputs, rows, numbers)
    scores = np.empty((len(ids), len(classes)))
    for rule, patients in rows_by_rule(rules):
        own = np.isin(numbers, patients)
        scores[patients] = rule.score(probabilities[own], np.searchsorted(patients, numbers[own]))
    decisions = decide(rules, scores, labels, np.arange(len(ids)), judge.target, threshold)
    groups = pd.DataFrame({"group": ids, "prediction": names[decisions.predicted]})
    groups[columns] = scores
    groups = groups.assign(images=sizes, aggregate=[rule.aggregate for rule in rules], **known)
    if judge.positive is not None:
        groups["threshold"] = decisions.thresholds
        for rule, patients in rows_by_rule(rules):
            if rule.calibration and rule.is_well_founded:
                groups.loc[patients, "probability"] = rule.calibration(scores[patients])[:, judge.positive]
    return groups, decisions.describe("patient", "image", "--patient-threshold")


def _labels(predictor: Predictor, given: pd.Series, numbers: np.ndarray) -> np.ndarray:
    classes = predictor.classes
    labels = worst_classes(given, numbers, classes, predictor.positive, predictor.judge.grades)
    if mixed := int((labels[np.unique(numbers[given != ""])] == UNKNOWN).sum()):
        warn(
            f"Not scored by patient, for having images of several classes: {count(mixed, 'patient')}. "
            + ask_for_grades(classes)
        )
    return labels


def _rules(predictor: Predictor, inputs: Inputs, rows: np.ndarray, numbers: np.ndarray) -> list[Rule]:
    """Unlabelled tiles mean whole slides, whose scores are not those of a study's chosen, labelled tiles."""
    judge, table = predictor.judge, inputs.table.iloc[rows]
    known = [
        max(own, key=lambda row: inputs.routes[row].familiarity)
        for own in pd.Series(rows).groupby(numbers).agg(list)
    ]
    whole = (table["tile"] & (table["given_label"] == "")).any()
    if whole and predictor.positive:
        return [
            judge.slide_rule((predictor.positive,), judge.block_of(inputs.identities[row])) for row in known
        ]
    if whole:
        return [judge.patient_rule(judge.new).without_thresholds()] * len(known)
    return [judge.patient_rule(inputs.routes[row].choices[0]) for row in known]
