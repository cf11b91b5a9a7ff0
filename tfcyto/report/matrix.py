"""An external study's train × test matrix as tables: each cell's score, its drop, and its precision and recall."""

import pandas as pd

from tfcyto.analysis.breakdowns import Cell, matrix_cells
from tfcyto.analysis.intervals import Estimate
from tfcyto.analysis.sources import Results
from tfcyto.analysis.units import study_unit
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.notebook import Displayable, Overview
from tfcyto.report.draws import draw_notes
from tfcyto.report.table import Table
from tfcyto.report.verdict import inherited_label_notes, progress_notes
from tfcyto.report.wording import case_noun, heading, metric_by
from tfcyto.wording import count

KEY_HEADINGS = ["arm", "trained on", "tested on"]


class Matrix(Displayable):
    def __init__(self, folder: StudyFolder, results: Results) -> None:
        record = folder.record
        self.metric, self.level = record.settings.compare.metric, results.planned_level
        self.measure, self.noun = metric_by(self.metric, results, self.level), case_noun(results, self.level)
        self.train_sets, self.test_sets = record.train_sets, list(record.datasets)
        self.cells = list(matrix_cells(folder, results))
        self.notes = [*progress_notes(results), *inherited_label_notes(results), *draw_notes(results)]
        self.notes += _notes(folder, self.cells)

    def overview(self) -> Overview:
        headline = f"{heading(self.measure)} (95% CI) across {count(len(self.test_sets), 'data set')}."
        return Overview(headline=headline, table=self.scores().shown, notes=self.notes)

    def scores(self) -> Table:
        """A row for each arm and training set, and a column for each test set."""
        rows: dict[tuple[str, str], list[str]] = {}
        for cell in self.cells:
            rows.setdefault((cell.arm, cell.train_set), [cell.arm, cell.train_set]).append(str(cell.score))
        header = ["arm", "trained on", *(f"on {name}" for name in self.test_sets)]
        caption = (
            f"{heading(self.measure)} (95% CI) by training set and test set. Each model was tested on the "
            "held-out part of its own data set, and on the whole of every other set."
        )
        return Table("external_matrix", caption, pd.DataFrame(rows.values(), columns=header), self.exact())

    def drops(self) -> Table:
        own = {(cell.arm, cell.train_set): cell.score for cell in self.cells if cell.drop is None}
        rows = []
        for cell in self.cells:
            if cell.drop:
                figures = own[cell.arm, cell.train_set].value, cell.score.value, str(cell.drop)
                rows.append([*_keys(cell).values(), *figures, cell.tested, cell.shared])
        counts = f"{self.noun}s tested", "left out as shared"
        shown = pd.DataFrame(rows, columns=[*KEY_HEADINGS, "internal", "external", "drop (95% CI)", *counts])
        caption = (
            f"The drop in {self.measure}: how much worse a model does on another data set (external) than on "
            "the held-out part of its own (internal)."
        )
        return Table("external_drop", caption, shown, self.exact().query("train_set != test_set"))

    def by_class(self) -> Table:
        rows, exact = [], []
        for cell in self.cells:
            for name, precision in cell.precision.items():
                about, recall = _keys(cell) | {"class": name}, cell.recall[name]
                rows.append([*about.values(), str(precision), str(recall)])
                exact.append(about | _numbers("precision", precision) | _numbers("recall", recall))
        shown = pd.DataFrame(rows, columns=[*KEY_HEADINGS, "class", "precision", "recall"])
        caption = "Each class's precision and recall (95% CI). Precision depends on how common the class is in a set."
        return Table("external_by_class", caption, shown, pd.DataFrame(exact), folded=len(rows) > 16)

    def exact(self) -> pd.DataFrame:
        """A row for each cell, in plain numbers."""
        return pd.DataFrame(
            _keys(cell)
            | {"tested": cell.tested, "shared": cell.shared}
            | _numbers(self.metric, cell.score)
            | _numbers("drop", cell.drop or Estimate())
            for cell in self.cells
        )


def _keys(cell: Cell) -> dict[str, object]:
    return {"arm": cell.arm, "train_set": cell.train_set, "test_set": cell.test_set}


def _numbers(name: str, found: Estimate) -> dict[str, object]:
    return {name: found.value, f"{name}_low": found.low, f"{name}_high": found.high}


def _notes(folder: StudyFolder, cells: list[Cell]) -> list[str]:
    shared = {(cell.train_set, cell.test_set): cell.shared for cell in cells if cell.shared}
    notes = [
        f"{count(number, study_unit(folder, test_set).noun)} of {test_set} left out of the test of models trained "
        f"on {train_set}: those patients are in both sets, or have a copy of an image in both."
        for (train_set, test_set), number in sorted(shared.items())
    ] or ["No image is shared between a training set and another set."]
    notes += [
        f"{name} names no patients. If any patient gave several of its {study_unit(folder, name).noun}s, its "
        "internal score is too high, and its confidence intervals are too narrow."
        for name, dataset in folder.record.datasets.items()
        if dataset.grouped_by is None
    ]
    unanswered = {(c.train_set, c.test_set): c.score.reason for c in cells if c.score.reason and c.tested}
    return notes + [f"Trained on {a}, tested on {b}: {why}." for (a, b), why in unanswered.items()]
