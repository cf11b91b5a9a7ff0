"""From scored slides to a work list: each slide's result, and their order."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tfcyto.analysis.cross_fitting import decide
from tfcyto.analysis.pooling import tier_of
from tfcyto.analysis.rule import Rule
from tfcyto.data.patient_ids import patient_key
from tfcyto.folder.record import Stored
from tfcyto.inference.predictor import Predictor
from tfcyto.report.rule_words import describe, point_name, value_range
from tfcyto.report.screening import FAILED, INADEQUATE, NEGATIVE, RANKED, SUSPICIOUS, Method
from tfcyto.wording import count

MOST_BLURRED = 0.75  # of the tiles with cells: the Bethesda system's limit for obscured cells
COUNTS = ["suspicious_tiles", "tiles", "blurred"]
COLUMNS = ["slide", "result", "score", "threshold", "highest", *COUNTS, "trained_on", "note", "folder"]
# Slides that still need a person or a new scan come before the negative ones.
URGENCY = [SUSPICIOUS, RANKED, INADEQUATE, FAILED, NEGATIVE]


class OwnDecision(Stored):
    """A bag model's own, by its study's rules."""

    predicted: int
    threshold: float | None


class SlideRecord(Stored):
    name: str
    folder: str
    rule: Rule
    scores: list[float] | None  # by that rule, for each class
    own: OwnDecision | None = None
    seen: bool
    held_out: bool
    tiles: int
    blurred: int
    suspicious_tiles: int
    highest: float | None


def make_worklist(
    predictor: Predictor,
    records: Sequence[SlideRecord],
    *,
    problems: Mapping[str, str],
    diagnoses: Mapping[str, str],
    patients: Mapping[str, str],
    method: Method,
    threshold_from_labels: bool,
) -> tuple[pd.DataFrame, list[str]]:
    """Also says how the slides were decided."""
    lacks = {record.name: _lacks(record, max(method.min_tiles, 1)) for record in records}
    adequate = [record for record in records if not lacks[record.name]]
    scores = np.reshape([record.scores for record in adequate], (-1, len(predictor.classes)))
    labels = predictor.scheme.indices(
        ["" if each.seen else diagnoses.get(each.name, "") for each in adequate]
    )
    people = pd.factorize(np.array([patient_key(patients[record.name]) for record in adequate]))[0]
    rules = [record.rule for record in adequate]
    target, fixed = predictor.rules.target, predictor.rules.given_threshold
    if predictor.has_bags and fixed is None and not threshold_from_labels:
        own = [record.own for record in adequate if record.own]
        predicted, thresholds = (
            np.array([e.predicted for e in own], int),
            np.array([e.threshold for e in own], float),
        )
        how = [_own_rule_words(predictor, thresholds)]
    else:
        decisions = decide(rules, scores, labels, people, target, fixed)
        predicted, thresholds = decisions.predicted, decisions.thresholds
        words = describe(decisions, "slide", "tile", "--threshold")
        how = words[1:]  # the first sentence is about the score
    if predictor.has_bags:
        classes = " or ".join(method.classes)
        words = [
            f"A slide's score is the model's probability of {classes}, from all its tiles together.",
            *how,
        ]
    rows = [_row(record, INADEQUATE, lacks[record.name]) for record in records if lacks[record.name]]
    for at, record in enumerate(adequate):
        result = [NEGATIVE, SUSPICIOUS, RANKED][tier_of(predicted, record.rule.tiers)[at]]
        score = record.rule.suspicion(scores[[at]])[0]
        rows.append(_row(record, result, []) | {"score": score, "threshold": thresholds[at]})
    for name, problem in problems.items():
        rows.append({"slide": name, "result": FAILED, "note": problem, "folder": "", "trained_on": False})
    # Even a normal slide has tiles whose evidence is above zero, so their number would only alarm.
    return _ranked(rows).drop(columns=["suspicious_tiles"] * predictor.has_bags), words


def _own_rule_words(predictor: Predictor, thresholds: np.ndarray) -> str:
    if predictor.rules.image_threshold() is not None:
        return (
            f"The threshold ({value_range(thresholds)}) was set for {point_name(predictor.rules.target)} on the "
            "study's test results. No slide is judged by a threshold that used its own patient's diagnosis."
        )
    is_balanced = predictor.rules.for_images().class_weights is not None
    return f"A slide is given the most likely class{', as if all classes were equally common' * is_balanced}."


def _lacks(record: SlideRecord, min_tiles: int) -> list[str]:
    lacks = []
    if record.tiles < min_tiles:
        lacks.append(f"It has {count(record.tiles, 'usable tile')}, but at least {min_tiles:,} are needed.")
    if record.blurred > MOST_BLURRED * (record.blurred + record.tiles):
        lacks.append(f"More than {MOST_BLURRED:.0%} of its tiles with cells are blurred.")
    return lacks


def _row(record: SlideRecord, result: str, lacks: list[str]) -> dict[str, Any]:
    notes = list(lacks)
    if record.suspicious_tiles and not record.own and result in (NEGATIVE, INADEQUATE):
        notes.append(f"It still has {count(record.suspicious_tiles, 'suspicious tile')} to look at.")
    if record.seen:
        notes.append("The model was trained on this slide or its patient.")
    elif record.held_out:
        notes.append("It is from the study, so only models that were not trained on it were used.")
    facts = record.model_dump(include={"folder", "highest", *COUNTS})
    return facts | {
        "slide": record.name,
        "result": result,
        "trained_on": record.seen,
        "note": " ".join(notes),
    }


def _ranked(rows: list[dict[str, Any]]) -> pd.DataFrame:
    kinds = dict.fromkeys(COUNTS, "Int64") | dict.fromkeys(["score", "threshold", "highest"], "float64")
    worklist = pd.DataFrame(rows, columns=COLUMNS).astype(kinds)
    order = worklist.assign(urgency=worklist["result"].map(URGENCY.index)).sort_values(
        ["urgency", "score", "highest", "slide"], ascending=[True, False, False, True]
    )
    worklist = worklist.loc[order.index].reset_index(drop=True)
    worklist.insert(0, "rank", worklist.index + 1)
    return worklist
