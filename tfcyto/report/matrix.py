"""An external study's train × test matrix as tables: each cell's score, its drop, and its precision and recall."""

from dataclasses import dataclass

import pandas as pd

from tfcyto.analysis.intervals import Estimate
from tfcyto.analysis.sources import Results
from tfcyto.analysis.transfer import Cell, matrix_cells, shared_images
from tfcyto.config.metrics import METRICS
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.verdict import progress_notes
from tfcyto.report.wording import heading
from tfcyto.wording import count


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
            f"{heading(self.measure)} (95% CI) by training and test set. A model's own set is "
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
                *_keys(cell).values(),
                own[cell.arm, cell.train_set].value,
                cell.score.value,
                str(cell.drop),
                cell.tested,
                cell.shared,
            )
            for cell in self.cells
            if cell.drop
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


def study_matrix(folder: StudyFolder, results: Results) -> Matrix:
    record, chosen, shared = folder.record, folder.record.settings.compare, shared_images(folder)
    cells = list(matrix_cells(folder, results, shared))
    notes = [*progress_notes(results), *_notes(folder, cells, shared)]
    return Matrix(chosen.metric, chosen.level, record.train_sets, list(record.datasets), cells, notes)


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
