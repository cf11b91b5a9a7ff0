"""`tfcyto predict` on images: the table of predictions, a row for each patient, and scores if there are labels."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ask_for_grades
from tfcyto.analysis.cross_fitting import decide
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.rule import Rule
from tfcyto.data.cache import ImageCache
from tfcyto.errors import UserError
from tfcyto.files import require_new
from tfcyto.inference.inputs import InputOptions, load_inputs
from tfcyto.inference.predictor import Batch, Predictor
from tfcyto.inference.saved_answers import SavedAnswers
from tfcyto.inference.scores import rows_to_score, score_predictions, scores_as_text
from tfcyto.iterables import positions
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import note, warn
from tfcyto.report.rule_words import describe
from tfcyto.tables import write_safe_csv
from tfcyto.wording import count, some_of


@dataclass(frozen=True, kw_only=True, repr=False)
class ClassificationResult(Displayable):
    images: pd.DataFrame  # path, prediction, p_<class>; then label, group and in_training where they apply
    groups: pd.DataFrame | None  # group, prediction, p_<class>, images, aggregate, threshold and more
    scores: pd.DataFrame | None  # level, metric, value, low, high, n
    remark: str  # how to read the scores
    files: list[Path]

    def overview(self) -> Overview:
        called = self.images["prediction"].value_counts()
        totals = some_of((f"{name} {number:,}" for name, number in called.items()), 10)
        metrics = [] if self.scores is None else scores_as_text(self.scores).items()
        lines = [f"{level}: {'; '.join(cells.index + ' ' + cells)}." for level, cells in metrics]
        return Overview(
            headline=f"Predicted {count(len(self.images), 'image')}: {totals}.",
            table=self.images if self.groups is None else self.groups,
            notes=[*lines, self.remark] if lines else [],
            files={_holds(file, self.files[0]): file for file in self.files},
        )


def _holds(file: Path, first: Path) -> str:
    return file.stem.removeprefix(first.stem).strip("_").capitalize() or "Images"


def classify_images(
    predictor: Predictor,
    paths: Sequence[Path],
    out: Path | None,
    options: InputOptions,
    score: str = "all",
    patient_threshold: float | None = None,
) -> ClassificationResult:
    """`score`: `all` labelled images, refusing if the model was trained on any; the `unseen` ones; or `none`."""
    files = _output_files(out) if out else []
    checkpoint = SavedAnswers(files[0], predictor.ensemble) if out else None
    predictor.rules.require_image_threshold()
    if patient_threshold is not None and (predictor.positive is None or not 0 <= patient_threshold <= 1):
        raise UserError("--patient-threshold needs a model with a positive class, and a value from 0 to 1.")
    with ImageCache() as cache:
        inputs, batch = load_inputs(paths, predictor, cache, options)
        inputs["scored"] = rows_to_score(inputs, predictor.classes, score)
        probabilities = np.concatenate(list(_predict(predictor, inputs, batch, checkpoint)))
    decided = predictor.rules.decide_images(probabilities, batch.selections)
    images = inputs[["path"]].assign(prediction=np.array(predictor.classes)[decided])
    images[[f"p_{name}" for name in predictor.classes]] = probabilities
    for name in ("label", "group"):
        if (inputs[name] != "").any():
            images[name] = inputs[name]
    if seen := int(inputs["seen"].sum()):
        images["in_training"] = inputs["seen"]
        warn(
            f"The model was trained on {seen:,} of these images, or on their patients. Its answers for them "
            "will look better than its answers for new patients. The column in_training marks them."
        )
    groups, rule, scores, remark = None, "", None, ""
    if "group" in images:
        groups, rule = _decide_patients(predictor, images, inputs, patient_threshold)
    if inputs["scored"].any():
        scores, remark = score_predictions(predictor, images, groups, inputs)

    tables = {
        file: table for file, table in zip(files, (images, groups, scores), strict=False) if table is not None
    }
    for file, table in tables.items():
        write_safe_csv(table, file)
    if checkpoint:
        checkpoint.remove()
    if (threshold := predictor.rules.image_threshold()) is not None:
        note(f"A new image is called {predictor.positive} if its probability is {threshold:.4g} or more.")
    if rule:
        note(rule)
    return ClassificationResult(images=images, groups=groups, scores=scores, remark=remark, files=[*tables])


def _predict(
    predictor: Predictor, inputs: pd.DataFrame, batch: Batch, checkpoint: SavedAnswers | None
) -> Iterator[np.ndarray]:
    for rows, chunk in predictor.in_chunks(batch):
        models = [[str(member.path) for member in sum(each.members, ())] for each in chunk.selections]
        what, ask = [list(inputs["content"].iloc[rows]), models], functools.partial(predictor.predict, chunk)
        yield checkpoint.array(what, ask) if checkpoint else ask()


def _decide_patients(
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
        return own.assign(images=1, **known), "Each patient has one image, and is given that image's class."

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
    return groups, " ".join(describe(decisions, "patient", "image", "--patient-threshold"))


def _patient_labels(predictor: Predictor, given: pd.Series, numbers: np.ndarray) -> np.ndarray:
    labels = predictor.scheme.worst_labels(given, numbers)
    if mixed := int((labels[np.unique(numbers[given != ""])] == UNKNOWN).sum()):
        warn(
            f"The metrics by patient leave out {count(mixed, 'patient')} whose images have several classes. "
            + ask_for_grades(predictor.classes)
        )
    return labels


def _patient_rules(predictor: Predictor, inputs: pd.DataFrame, numbers: np.ndarray) -> list[Rule]:
    """Unlabelled tiles mean whole slides, whose scores are not those of a study's chosen, labelled tiles."""
    rules, by_patient = predictor.rules, inputs["selection"].groupby(numbers).agg(list)
    selections = [max(own, key=lambda each: each.familiarity) for own in by_patient]
    if not (inputs["tile"] & (inputs["given_label"] == "")).any():
        return [rules.for_patient(each) for each in selections]
    if predictor.positive is None:
        return [rules.for_patient().without_thresholds()] * len(selections)
    blocks = (predictor.provenance.block_of(each.identity) for each in selections)
    return [rules.for_slide((predictor.positive,), block) for block in blocks]


def _output_files(out: Path) -> list[Path]:
    """For the images, the groups and the scores. None of them may exist yet."""
    if out.is_dir() or not out.suffix:
        out = out / "predictions.csv"
    if out.suffix.lower() != ".csv":
        raise UserError(f"--out is {out}. Give a .csv file, or a folder for predictions.csv.")
    files = [out.with_stem(out.stem + ending) for ending in ("", "_groups", "_scores")]
    for file in files:
        require_new(file)
    return files
