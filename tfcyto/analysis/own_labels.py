"""Scoring single images where only some have labels of their own, and the rest have a diagnosis."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tfcyto.analysis.evidence import held_out_evidence
from tfcyto.analysis.pooling import UNKNOWN
from tfcyto.analysis.predictions import ArmPredictions, Predictions
from tfcyto.analysis.sources import Results
from tfcyto.analysis.units import label_owners
from tfcyto.data.bags import BAG, IMAGE_LABEL
from tfcyto.data.inherited_labels import is_healthy
from tfcyto.data.labels import class_finder
from tfcyto.data.vocabulary import POSITIVE_NAMES, is_usual_class
from tfcyto.folder.record import StudyRecord
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.spelling import spelling_key

TOP = 10


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A yes-or-no question about one image, which its evidence answers."""

    name: str
    classes: list[str]  # the diagnoses that have it
    column: int  # the class whose evidence is used
    sign: int = 1  # -1 if that is the healthy class
    is_any_disease: bool = False  # so that words such as normal and abnormal answer it too


def findings_of(record: StudyRecord) -> list[Finding]:
    """The positive class; or else anything but the healthy class; or else each class in turn."""
    classes, healthy = record.classes, list(filter(is_healthy, record.classes))
    others = [name for name in classes if name not in healthy]
    if record.positive:
        column, is_only_disease = classes.index(record.positive), others == [record.positive]
        return [
            Finding(
                name=record.positive, classes=[record.positive], column=column, is_any_disease=is_only_disease
            )
        ]
    if len(healthy) == 1:
        column = classes.index(healthy[0])
        return [
            Finding(name=f"not {healthy[0]}", classes=others, column=column, sign=-1, is_any_disease=True)
        ]
    return [Finding(name=name, classes=[name], column=at) for at, name in enumerate(classes)]


def match_labels(folder: StudyFolder, dataset: str, finding: Finding) -> dict[str, int]:
    """For each of the images' own labels: 1 if it shows the finding, 0 if not, and UNKNOWN if that is unclear."""
    class_of = class_finder(folder.record.classes, folder.record.data_of(dataset).classes)

    def answer(label: str) -> int:
        if name := class_of(label):
            return int(name in finding.classes)
        if is_healthy(label):
            return 0
        key = spelling_key(label)
        is_disease = key in POSITIVE_NAMES or (is_usual_class(label) and not key.startswith("no"))
        return 1 if is_disease and finding.is_any_disease else UNKNOWN

    return {label: answer(label) for label in sorted(set(folder.images_of(dataset)[IMAGE_LABEL]) - {""})}


class LabelledImages:
    """In a bag study: one data set's images, with what their own labels say about one finding."""

    def __init__(self, folder: StudyFolder, dataset: str, finding: Finding) -> None:
        self.folder, self.finding = folder, finding
        self.matched = match_labels(folder, dataset, finding)
        own = folder.images_of(dataset)[IMAGE_LABEL].map(self.matched)
        self.truth = own.reindex(folder.images.index).fillna(UNKNOWN).to_numpy(int)

    def tested(self, arm: str, train_set: str, design: ArmPredictions) -> ArmPredictions:
        """Each fit's evidence for its test images. The scores are log-odds, so they suit only the AUC."""
        folder, fits = self.folder, []
        groups, blocks = (pd.factorize(folder.images[name])[0] for name in ("group", "block"))
        for result in folder.results():
            if (result.arm, result.train_set, result.status) != (arm, train_set, "done"):
                continue
            rows, evidence = folder.fit_evidence(result)
            order = np.argsort(rows)
            rows, scores = rows[order], self.finding.sign * evidence[order, self.finding.column]
            fit = Predictions(
                labels=self.truth[rows],
                probabilities=np.column_stack([-scores, scores]),
                predicted=(scores > 0).astype(int),
                images=rows,
                groups=groups[rows],
                blocks=blocks[rows],
                positive=1,
                repeat=result.repeat,
                fold=result.fold,
            )
            fits.append(fit)
        return design.with_fits(fits).map(Predictions.labelled)

    def top_of_bags(self, arm: str, train_set: str) -> pd.DataFrame:
        """A row for each positive bag with a labelled image, on the TOP images with the highest mean evidence."""
        column = f"evidence_{self.folder.record.classes[self.finding.column]}"
        scores = self.finding.sign * held_out_evidence(self.folder, arm, train_set)[column]
        images = self.folder.images[[BAG, "label"]].assign(
            labelled=self.truth != UNKNOWN, positive=self.truth == 1
        )
        images = images[images["label"].isin(self.finding.classes)].join(scores, how="inner")
        by_bag = images.sort_values(column, ascending=False, kind="stable").groupby(BAG)
        counts = ["labelled", "positive"]
        top = by_bag.head(TOP).groupby(BAG)[counts].sum().add_suffix("_in_top")
        table = by_bag[counts].sum().assign(images=by_bag.size()).join(top)
        table["by_chance"] = table["positive"] * np.minimum(TOP / table["images"], 1)
        return table[table["labelled"] > 0].reset_index()


def without_inherited(
    folder: StudyFolder, results: Results, dataset: str, arm: ArmPredictions
) -> ArmPredictions:
    """In a study of images: the predictions for those whose label is true of the image itself."""
    own = results.numbering(folder.images_of(dataset)["path"][label_owners(folder, dataset) == ""])
    return arm.map(lambda fit: replace(fit.take(np.isin(fit.images, own)), validation=None))
