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
from tfcyto.inference.unfamiliar import mostly
from tfcyto.report.rule_words import describe, point_name, value_range
from tfcyto.report.screened_slide import Method
from tfcyto.report.screening import FAILED, INADEQUATE, NEGATIVE, RANKED, SUSPICIOUS, UNFAMILIAR
from tfcyto.wording import count

MOST_BLURRED = 0.75  # of the tiles with cells: the Bethesda system's limit for obscured cells
# Slides that still need a person or a new scan come before the negative ones.
URGENCY = [SUSPICIOUS, RANKED, UNFAMILIAR, INADEQUATE, FAILED, NEGATIVE]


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
    is_photograph: bool  # and is judged alone
    tiles: int  # or cells
    blurred: int
    suspicious_tiles: int
    by_class: dict[str, int]
    highest: float | None
    unfamiliar_share: float | None  # None if it was not checked

    @property
    def unfamiliar(self) -> bool | None:
        return None if self.unfamiliar_share is None else bool(mostly(self.unfamiliar_share))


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
    lacks = {record.name: _lacks(record, method) for record in records}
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
        words = describe(decisions, "slide", method.noun, "--threshold")
        how = words[1:]  # the first sentence is about the score
    if predictor.has_bags:
        classes = " or ".join(method.classes)
        words = [
            f"A slide's score is the model's probability of {classes}, from all its {method.noun}s together.",
            *how,
        ]
    rows = [_row(record, INADEQUATE, lacks[record.name], method) for record in records if lacks[record.name]]
    for at, record in enumerate(adequate):
        result = [NEGATIVE, SUSPICIOUS, RANKED][tier_of(predicted, record.rule.tiers)[at]]
        result = UNFAMILIAR if result == NEGATIVE and record.unfamiliar else result
        score = record.rule.suspicion(scores[[at]])[0]
        rows.append(_row(record, result, [], method) | {"score": score, "threshold": thresholds[at]})
    for name, problem in problems.items():
        rows.append({"slide": name, "result": FAILED, "note": problem, "folder": "", "trained_on": False})
    return _ranked(rows, method), words


def _own_rule_words(predictor: Predictor, thresholds: np.ndarray) -> str:
    if predictor.rules.image_threshold() is not None:
        return (
            f"The threshold ({value_range(thresholds)}) was set for {point_name(predictor.rules.target)} on the "
            "study's test results. No slide is judged by a threshold that used its own patient's diagnosis."
        )
    is_balanced = predictor.rules.for_images().class_weights is not None
    return f"A slide is given the most likely class{', as if all classes were equally common' * is_balanced}."


def _lacks(record: SlideRecord, method: Method) -> list[str]:
    lacks, least = [], method.least_tiles(record.is_photograph)
    if record.tiles < least:
        usable = count(record.tiles, f"usable {method.noun}")
        lacks.append(f"It has {usable}, but at least {least:,} {'is' if least == 1 else 'are'} needed.")
    if record.blurred > MOST_BLURRED * (record.blurred + record.tiles):
        blurred = "cells" if method.has_cells else "tiles with cells"
        lacks.append(f"More than {MOST_BLURRED:.0%} of its {blurred} are blurred.")
    return lacks


def _row(record: SlideRecord, result: str, lacks: list[str], method: Method) -> dict[str, Any]:
    notes, noun = list(lacks), method.noun
    if record.unfamiliar:
        notes.append(
            f"{record.unfamiliar_share:.0%} of its {noun}s are unlike the training data, so do not trust its score."
        )
    if record.suspicious_tiles and not record.own and result in (NEGATIVE, UNFAMILIAR, INADEQUATE):
        notes.append(f"It still has {count(record.suspicious_tiles, f'suspicious {noun}')} to look at.")
    if record.seen:
        notes.append("The model was trained on this slide or its patient.")
    elif record.held_out:
        notes.append("It is from the study, so only models that were not trained on it were used.")
    return {
        **record.model_dump(include={"folder", "highest", "blurred", "unfamiliar_share"}),
        **{column: record.by_class[name] for name, column in method.count_columns.items()},
        "slide": record.name,
        "result": result,
        f"suspicious_{noun}s": record.suspicious_tiles,
        f"{noun}s": record.tiles,
        "unfamiliar": record.unfamiliar,
        "trained_on": record.seen,
        "note": " ".join(notes),
    }


def _ranked(rows: list[dict[str, Any]], method: Method) -> pd.DataFrame:
    # Even a normal slide has tiles whose evidence is above zero, so a bag model calls none of them suspicious.
    suspicious = [] if method.has_bags else [f"suspicious_{method.noun}s"]
    counts = [*suspicious, f"{method.noun}s", *method.count_columns.values(), "blurred"]
    kinds = {
        **dict.fromkeys(["score", "threshold", "highest"], "float64"),
        **dict.fromkeys(counts, "Int64"),
        "unfamiliar": "boolean",
        "unfamiliar_share": "float64",
    }
    columns = ["slide", "result", *kinds, "trained_on", "note", "folder"]
    worklist = pd.DataFrame(rows, columns=columns).astype(kinds)
    order = worklist.assign(urgency=worklist["result"].map(URGENCY.index)).sort_values(
        ["urgency", "score", "highest", "slide"], ascending=[True, False, False, True]
    )
    worklist = worklist.loc[order.index].reset_index(drop=True)
    worklist.insert(0, "rank", worklist.index + 1)
    return worklist
