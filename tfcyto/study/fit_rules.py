"""Once a repeat's folds have ended: calibrating each on the others, and giving its model its rules.

It starts from the networks' own outputs each time, so a crash part of the way through loses nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tfcyto.analysis.calibration import Calibration
from tfcyto.analysis.classes import ClassScheme
from tfcyto.analysis.predictions import ArmPredictions, Predictions, StudyFits
from tfcyto.analysis.rule import Rules
from tfcyto.analysis.study_rules import StudyRules
from tfcyto.files import write_text
from tfcyto.folder import study_folder as names
from tfcyto.folder.record import FitKey, FitResult, StudyRecord
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.models.card import read_card, replace_card
from tfcyto.study.task import Task
from tfcyto.tables import write_csv

PARTS = {"test": names.PREDICTIONS, "validation": names.VALIDATION_PREDICTIONS}


def set_rules(folder: StudyFolder, tasks: Sequence[Task], labels: np.ndarray) -> None:
    """`tasks` are one arm's folds of one repeat and training set. Nothing is done until all have ended."""
    results = {task.key: result for task in tasks if (result := folder.result(task.key))}
    if len(results) < len(tasks):
        return
    done = [task for task in tasks if results[task.key].status == "done"]
    # Fits stored in format 1 have no outputs file, and stay as they are.
    own = [task for task in done if (task.folder / names.NETWORK_OUTPUTS).is_file()]
    if all((task.folder / names.CALIBRATION).is_file() for task in own):
        return
    outputs = _network_outputs(folder, own[0].key) if folder.record.calibrated else None
    calibrations = {task.key: calibrate(task, labels, outputs) if outputs else Rules() for task in own}
    _apply_rules(folder, calibrations, results)
    # Written last, since these files say that the work is done.
    for key, rules in calibrations.items():
        write_text(folder.fit_folder(key) / names.CALIBRATION, rules.model_dump_json(exclude_none=True))


def _apply_rules(
    folder: StudyFolder, calibrations: dict[FitKey, Rules], results: dict[FitKey, FitResult]
) -> None:
    """Set thresholds on the calibrated probabilities, and store the predictions, results and cards that follow."""
    first, record = next(iter(calibrations)), folder.record
    tables = {
        key: {
            folder.fit_folder(key) / name: _answers(folder, key, part, rules) for part, name in PARTS.items()
        }
        for key, rules in calibrations.items()
    }
    spelt = {file: _as_spelt(table) for each in tables.values() for file, table in each.items()}
    study = StudyRules(
        folder.with_predictions(spelt), first.arm, first.train_set, repeat=first.repeat or None
    )
    for key, calibration in calibrations.items():
        rules = study.of(key).of_network(calibration)
        elsewhere = study.of(None).of_network(calibration) if rules.target and key.train_set else None
        for file, table in tables[key].items():
            # Thresholds are set on the probabilities as the file spells them, so they are applied to the same.
            decisions = _decisions(record, spelt[file] if rules.target else table, rules, elsewhere)
            write_csv(table.assign(prediction=decisions), file)
        if rules.target:
            result = results[key].model_copy(update={"threshold": rules.image_threshold()})
            write_text(folder.fit_folder(key) / names.RESULT, result.model_dump_json(indent=1))
        _update_card(folder, key, rules)


def update_cards(folder: StudyFolder) -> None:
    """At a study's end: the rules for whole slides, and any change of data.aggregate or data.grades."""
    studies: dict[tuple[str, str], StudyRules] = {}
    for key in folder.models() | folder.models(final=True):
        if (file := folder.fit_folder(key) / names.CALIBRATION).is_file():
            study = studies.setdefault((key.arm, key.train_set), StudyRules(folder, key.arm, key.train_set))
            rules = study.with_slides(key).of_network(Rules.model_validate_json(file.read_bytes()))
            used = study.slides.table["fingerprint"][~study.slides.tested_by(key)] if rules.slide else []
            _update_card(folder, key, rules, threshold_slides=sorted(used))


def card_facts(record: StudyRecord, dataset: str) -> dict[str, Any]:
    """What a saved model must know of its study, to read labels and judge patients as the study did."""
    return {
        "grades": ClassScheme.of_study(record).grades,
        "merged_labels": record.data_of(dataset).classes,
        "bag_column": record.datasets[dataset].bag_column,
        "aggregate": record.settings.data.aggregate,
    }


def _update_card(folder: StudyFolder, key: FitKey, rules: Rules, **more: object) -> None:
    if (file := folder.fit_folder(key) / names.MODEL).is_file():
        card = read_card(file)
        changes = {"rules": rules, "threshold": rules.image_threshold(), **more}
        if (updated := card.model_copy(update=card_facts(folder.record, key.train_set) | changes)) != card:
            replace_card(file, updated)


def calibrate(task: Task, labels: np.ndarray, outputs: ArmPredictions) -> Rules:
    classes, weights = labels.max() + 1, None
    calibration = Calibration(shifts=(0,) * classes)
    if task.arm.train.balance != "none":
        # Balancing taught the network that the classes are equally common. Their real shares undo that.
        trained_on = labels[task.split.train]
        shares = np.maximum(np.bincount(trained_on, minlength=classes), 1) / len(trained_on)
        calibration, weights = Calibration(shifts=tuple(np.log(shares))), tuple(1 / shares)
    own = None if task.key.is_final else outputs.find(task.key.repeat, task.key.fold)
    if held_out := outputs.held_out(own):
        columns = zip(*((fit.probabilities, fit.labels, fit.blocks) for fit in held_out), strict=True)
        calibration = calibration.refitted(*map(np.concatenate, columns))
    return Rules(calibration=calibration, class_weights=weights)


def _network_outputs(folder: StudyFolder, key: FitKey) -> ArmPredictions:
    """The uncalibrated answers of the key's repeat. For the final model: of every repeat, or else its own."""
    reader = StudyFits(folder)

    def read(fit: FitKey, part: str) -> Predictions | None:
        return next(iter(reader.read(_answers(folder, fit, part))), None)

    fits = [
        replace(test, validation=read(each, "validation"))
        for each in folder.results()
        if (each.arm, each.train_set, each.status) == (key.arm, key.train_set, "done")
        if key.repeat in (0, each.repeat) and (test := read(each, "test"))
    ]
    fits = fits or reader.read(_answers(folder, key, "validation"))
    return ArmPredictions(fits, folds=folder.record.folds, by_site=bool(folder.record.sites))


def _answers(folder: StudyFolder, key: FitKey, part: str, rules: Rules | None = None) -> pd.DataFrame:
    """A fit's table with the network's own probabilities, or with those that `rules` make of them."""
    table = folder.fit_predictions(key, validation=part == "validation")
    with np.load(folder.fit_folder(key) / names.NETWORK_OUTPUTS) as outputs:
        chances = outputs[part]
    if rules:
        chances = (rules.calibration(chances) if rules.calibration else chances).astype(np.float32)
    table[folder.record.probability_columns] = chances
    return table


def _as_spelt(table: pd.DataFrame) -> pd.DataFrame:
    """With each probability as it will be read from a file, which holds the fewest digits that it needs."""
    short = table.select_dtypes(np.float32)
    return table.assign(**{name: short[name].to_numpy().astype(str).astype(float) for name in short})


def _decisions(record: StudyRecord, table: pd.DataFrame, rules: Rules, elsewhere: Rules | None) -> np.ndarray:
    """`elsewhere` decides the examples of an external study's other data sets."""
    chances = table[record.probability_columns].to_numpy()
    positive = ClassScheme.of_study(record).positive_index
    decided = rules.decide_images(chances, positive)
    if elsewhere:
        at_home = table["test_set"] == table["train_set"]
        decided = np.where(at_home, decided, elsewhere.decide_images(chances, positive))
    return np.array(record.classes)[decided]
