"""An external study's train × test matrix: each cell's score, its drop, and each class's precision and recall."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfcyto import console
from tfcyto.analysis.intervals import Estimate, estimate, unpaired_difference
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.analysis.sources import Results, gather
from tfcyto.config.metrics import LOWER_IS_BETTER, METRICS
from tfcyto.errors import count
from tfcyto.folder.study_folder import StudyFolder


@dataclass(frozen=True)
class Cell:
    """One arm, trained on one data set and tested on one: its own held-out part, or the whole of another."""

    arm: str
    train_set: str
    test_set: str
    score: Estimate
    drop: Estimate | None  # how much worse than on its own held-out part; None for that part itself
    precision: dict[str, Estimate]
    recall: dict[str, Estimate]
    tested: int  # images or patients, in one run
    shared: int  # images left out of the test


@dataclass(frozen=True)
class Matrix:
    metric: str
    level: str
    train_sets: list[str]
    test_sets: list[str]
    cells: list[Cell]
    notes: list[str]

    @property
    def measure(self) -> str:
        return METRICS[self.metric] + (" by patient" if self.level == "group" else "")

    @property
    def caption(self) -> str:
        return (
            f"{self.measure[0].upper()}{self.measure[1:]} (95% CI) by training and test set. A model's own set is "
            "tested on its held-out part, and any other set as a whole."
        )

    def wide(self) -> pd.DataFrame:
        """A row for each arm and training set, and a column for each test set."""
        rows: dict[tuple[str, str], list[str]] = {}
        for cell in self.cells:
            rows.setdefault((cell.arm, cell.train_set), [cell.arm, cell.train_set]).append(str(cell.score))
        return pd.DataFrame(
            rows.values(), columns=["arm", "trained on", *(f"on {n}" for n in self.test_sets)]
        )

    def drops(self) -> pd.DataFrame:
        own = {(cell.arm, cell.train_set): cell.score for cell in self.cells if cell.drop is None}
        rows = [
            (
                c.arm,
                c.train_set,
                c.test_set,
                own[c.arm, c.train_set].value,
                c.score.value,
                str(c.drop),
                c.tested,
                c.shared,
            )
            for c in self.cells
            if c.drop
        ]
        unit = "patients" if self.level == "group" else "images"
        headings = ["arm", "trained on", "tested on", "internal", "external", "drop (95% CI)"]
        return pd.DataFrame(rows, columns=[*headings, f"{unit} tested", "shared images left out"])

    def by_class(self) -> pd.DataFrame:
        rows = [
            (cell.arm, cell.train_set, cell.test_set, name, str(precision), str(cell.recall[name]))
            for cell in self.cells
            for name, precision in cell.precision.items()
        ]
        return pd.DataFrame(rows, columns=["arm", "trained on", "tested on", "class", "precision", "recall"])

    def exact(self) -> pd.DataFrame:
        """A row for each cell, in plain numbers."""
        return pd.DataFrame(
            _keys(cell)
            | {"tested": cell.tested, "shared": cell.shared}
            | _numbers(self.metric, cell.score)
            | _numbers("drop", cell.drop or Estimate())
            for cell in self.cells
        )

    def exact_by_class(self) -> pd.DataFrame:
        return pd.DataFrame(
            _keys(cell)
            | {"class": name}
            | _numbers("precision", precision)
            | _numbers("recall", cell.recall[name])
            for cell in self.cells
            for name, precision in cell.precision.items()
        )


def _keys(cell: Cell) -> dict[str, object]:
    return {"arm": cell.arm, "train_set": cell.train_set, "test_set": cell.test_set}


def _numbers(name: str, found: Estimate) -> dict[str, object]:
    return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}


def external_matrix(folder: StudyFolder, results: Results | None = None) -> Matrix:
    """On the metric and level that the study chose. Fits that have not ended leave their cells undefined."""
    record, results = folder.record, results or gather({folder.path: folder})
    metric, level = record.settings.compare.metric, record.settings.compare.level
    shared = _shared_images(folder)

    def tested(arm: str, train_set: str, test_set: str) -> ArmPredictions:
        evidence = results.evidence.get((train_set, test_set))
        return evidence.arms[arm].at(level) if evidence and arm in evidence.arms else ArmPredictions([])

    cells = []
    for arm in results.factors:
        for train_set in record.train_sets:
            own = tested(arm, train_set, train_set)
            for test_set in record.datasets:
                here = own if test_set == train_set else tested(arm, train_set, test_set)
                worse, better = (own, here) if metric in LOWER_IS_BETTER else (here, own)
                alone = {name: here.one_against_rest(index) for index, name in enumerate(record.classes)}
                cells.append(
                    Cell(
                        arm,
                        train_set,
                        test_set,
                        score=estimate(here, metric),
                        drop=None if test_set == train_set else unpaired_difference(worse, better, metric),
                        precision={name: estimate(each, "ppv") for name, each in alone.items()},
                        recall={name: estimate(each, "sensitivity") for name, each in alone.items()},
                        tested=round(np.mean([len(fit.images) for fit in here.fits] or [0])),
                        shared=shared.get((train_set, test_set), 0),
                    )
                )
    notes = [*results.notes, *_notes(folder, cells, shared)]
    return Matrix(metric, level, record.train_sets, list(record.datasets), cells, notes)


def _shared_images(folder: StudyFolder) -> dict[tuple[str, str], int]:
    splits = folder.splits()
    shared = splits[splits["role"] == "shared"].drop_duplicates(["train_set", "path"])
    test_sets = shared["path"].map(folder.images.set_index("path")["dataset"])
    return shared.groupby(["train_set", test_sets]).size().to_dict()


def _notes(folder: StudyFolder, cells: list[Cell], shared: dict[tuple[str, str], int]) -> list[str]:
    notes = [
        f"{count(number, 'image')} of {test_set} left out of the test of models trained on {train_set}: "
        "copies of its images, and the other images of the same patients."
        for (train_set, test_set), number in shared.items()
    ] or ["No image is shared between a training set and another set."]
    notes += [
        f"{name} names no patients. If a patient gave several of its images, its internal score is too high, "
        "and every interval on it too narrow."
        for name, dataset in folder.record.datasets.items()
        if dataset.grouped_by is None
    ]
    unanswered = {(c.train_set, c.test_set): c.score.reason for c in cells if c.score.reason and c.tested}
    return notes + [f"Trained on {a}, tested on {b}: {why}." for (a, b), why in unanswered.items()]


def print_matrix(folder: StudyFolder) -> None:
    matrix = external_matrix(folder)
    wide, drops = matrix.wide(), matrix.drops()
    drops = drops.map(lambda cell: f"{cell:.3f}" if isinstance(cell, float) else cell).replace(
        "nan", "undefined"
    )
    console.show_table(list(wide), wide.itertuples(index=False), matrix.caption)
    drops = drops.iloc[:, :-2]
    console.show_table(list(drops), drops.itertuples(index=False), "The drop from internal to external:")
    for note in matrix.notes:
        console.say(note)
