"""Once a repeat's folds have ended: calibrating each on the others, and giving its model its rules.

It starts from the networks' own outputs each time, so a crash part of the way through loses nothing.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tfcyto.analysis.calibration import Calibration
from tfcyto.analysis.cross_fitting import CrossFitted
from tfcyto.analysis.evidence import Fit, Tested, class_indices
from tfcyto.analysis.rule import Rules
from tfcyto.analysis.scoring import Cases
from tfcyto.analysis.study_rules import StudyRules
from tfcyto.files import write_text
from tfcyto.folder import study_folder as names
from tfcyto.folder.record import FitKey
from tfcyto.folder.study_folder import StudyFolder, read_rows
from tfcyto.models.card import read_card, replace_card
from tfcyto.study.plan import card_facts
from tfcyto.study.task import Task
from tfcyto.tables import write_csv

PARTS = {"test": names.PREDICTIONS, "validation": names.VALIDATION_PREDICTIONS}


def settle(folder: StudyFolder, tasks: Sequence[Task], labels: np.ndarray) -> None:
    """`tasks` are one arm's folds of one repeat and training set. `labels` are those of the tasks' images."""
    results = [folder.result(task.key) for task in tasks]
    if not all(results):
        return
    done = [task for task, result in zip(tasks, results, strict=True) if result and result.status == "done"]
    # Fits stored in format 1 have no outputs file, and stay as they are.
    own = [task for task in done if (task.folder / names.NETWORK_OUTPUTS).is_file()]
    if all((task.folder / names.CALIBRATION).is_file() for task in own):
        return
    key = own[0].key
    outputs = _outputs(folder, key) if folder.record.calibrated else None
    calibrations = {task.key: calibrate(task, labels, outputs) if outputs else Rules() for task in own}
    for fit, rules in calibrations.items():
        _rewrite(folder, fit, rules)
    study = StudyRules(folder, key.arm, key.train_set, repeat=key.repeat or None)
    for fit, rules in calibrations.items():
        if (here := study.of(fit)).target:
            _rewrite(folder, fit, here.of_network(rules), study.of(None).of_network(rules))
            result = folder.result(fit)
            assert result
            result = result.model_copy(update={"threshold": here.image_threshold()})
            write_text(folder.fit_folder(fit) / names.RESULT, result.model_dump_json(indent=1))
        _update_card(folder, fit, here.of_network(rules))
    for fit, rules in calibrations.items():
        write_text(folder.fit_folder(fit) / names.CALIBRATION, rules.model_dump_json(exclude_none=True))


def update_cards(folder: StudyFolder) -> None:
    """At a study's end: the rules for whole slides, and any change of data.aggregate or data.grades."""
    studies: dict[tuple[str, str], StudyRules] = {}
    for key in folder.models() | folder.models(final=True):
        if (file := folder.fit_folder(key) / names.CALIBRATION).is_file():
            study = studies.setdefault((key.arm, key.train_set), StudyRules(folder, key.arm, key.train_set))
            rules = study.with_slides(key).of_network(Rules.model_validate_json(file.read_bytes()))
            used = study.slides.table["fingerprint"][~study.slides.tested_by(key)] if rules.slide else []
            _update_card(folder, key, rules, threshold_slides=sorted(used))


def _update_card(folder: StudyFolder, key: FitKey, rules: Rules, **more: object) -> None:
    if (file := folder.fit_folder(key) / names.MODEL).is_file():
        card = read_card(file)
        changes = card_facts(folder.record, key.train_set) | {
            "rules": rules,
            "threshold": rules.image_threshold(),
        }
        if (updated := card.model_copy(update=changes | more)) != card:
            replace_card(file, updated)


def calibrate(task: Task, labels: np.ndarray, outputs: CrossFitted) -> Rules:
    classes, weights = labels.max() + 1, None
    calibration = Calibration(shifts=(0,) * classes)
    if task.arm.train.balance != "none":
        # Balancing taught the network that the classes are equally common. Their real shares undo that.
        shares = np.maximum(np.bincount(labels[task.split.train], minlength=classes), 1) / len(
            task.split.train
        )
        calibration, weights = Calibration(shifts=tuple(np.log(shares))), tuple(1 / shares)
    place = (task.key.repeat, task.key.fold)
    own = next((fit for fit in outputs.tested.fits if (fit.repeat, fit.fold) == place), None)
    if held_out := outputs.held_out(None if task.key.is_final else own):
        columns = zip(*((f.cases.probabilities, f.cases.labels, f.blocks) for f in held_out), strict=True)
        calibration = calibration.refitted(*map(np.concatenate, columns))
    return Rules(calibration=calibration, class_weights=weights)


def _outputs(folder: StudyFolder, key: FitKey) -> CrossFitted:
    """The uncalibrated answers of the key's repeat. For the final model: of every repeat, or else its own."""
    keys = [
        each.key
        for each in folder.results()
        if (each.arm, each.train_set, each.status) == (key.arm, key.train_set, "done")
        and key.repeat in (0, each.repeat)
    ]
    blocks = pd.Series(pd.factorize(folder.images["block"])[0], folder.images["path"])

    def read(fit: FitKey, part: str) -> Fit | None:
        table, chances = _stored(folder, fit, part)
        labels, own = class_indices(table["label"], folder.record.classes), blocks[table["path"]].to_numpy()
        cases = Cases(labels, chances, labels, None)
        return Fit(fit.repeat, fit.fold, cases, own, own, own) if len(table) else None

    fits = [
        replace(test, validation=read(each, "validation")) for each in keys if (test := read(each, "test"))
    ]
    return CrossFitted(
        Tested(fits or list(filter(None, [read(key, "validation")])), folds=folder.record.folds)
    )


def _stored(folder: StudyFolder, key: FitKey, part: str) -> tuple[pd.DataFrame, np.ndarray]:
    with np.load(folder.fit_folder(key) / names.NETWORK_OUTPUTS) as outputs:
        return read_rows(folder.fit_folder(key) / PARTS[part]), outputs[part]


def _rewrite(folder: StudyFolder, key: FitKey, rules: Rules, elsewhere: Rules | None = None) -> None:
    """`elsewhere` decides the images of an external study's other data sets."""
    classes, positive = folder.record.classes, folder.record.positive
    for part, name in PARTS.items():
        table, chances = _stored(folder, key, part)
        chances = (rules.calibration(chances) if rules.calibration else chances).astype(np.float32)
        table[[f"p_{name}" for name in classes]] = chances
        # Thresholds are set on the probabilities as the file spells them, so they are applied to the same.
        chances = chances.astype(str).astype(float) if rules.target else chances
        index = classes.index(positive) if positive else None
        decided = rules.decide_images(chances, index)
        if elsewhere and key.train_set:
            decided = np.where(
                table["test_set"] == key.train_set, decided, elsewhere.decide_images(chances, index)
            )
        write_csv(table.assign(prediction=np.array(classes)[decided]), folder.fit_folder(key) / name)
