"""What `kfold`, `train` and `external` return."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from tfcyto.analysis.compare import ComparisonWithVerdict, compare
from tfcyto.errors import UserError
from tfcyto.folder.record import FitResult
from tfcyto.folder.study_folder import EVIDENCE_TABLE, METRICS, PATIENTS, StudyFolder, read_rows
from tfcyto.notebook import Displayable, Overview
from tfcyto.report.result_tables import main_results
from tfcyto.wording import count


@dataclass(frozen=True, kw_only=True, repr=False)
class StudyResult(Displayable):
    """It can stand wherever the path of its folder can."""

    folder: StudyFolder
    fits: list[FitResult]  # those that were asked for, from this run or an earlier one
    report: Path | None  # the page; a final model has none

    def __fspath__(self) -> str:
        return str(self.folder.path)

    @property
    def failed(self) -> list[FitResult]:
        return [fit for fit in self.fits if fit.status == "failed"]

    @property
    def is_final(self) -> bool:
        return all(fit.is_final for fit in self.fits)

    @property
    def models(self) -> list[Path]:
        """The saved models of `fits`."""
        saved = self.folder.models(self.is_final)
        return [saved[fit.key] for fit in self.fits if fit.key in saved]

    @property
    def predictions(self) -> pd.DataFrame:
        """A row for each tested image, or bag, in each fit."""
        return self.folder.predictions()

    @property
    def patients(self) -> pd.DataFrame:
        """Each tested patient's score and decision in each fit."""
        return self._table(
            PATIENTS, "It needs a finished fit with a test part, and data that name the patients."
        )

    @property
    def metrics(self) -> pd.DataFrame:
        """Each fit's metrics."""
        return self._table(METRICS, "It needs a finished fit with a test part.")

    @property
    def evidence(self) -> pd.DataFrame:
        """In a study of bags: how strongly each held-out image speaks for each class."""
        return self._table(EVIDENCE_TABLE, "It needs a study of bags (data.bag) with a test part.")

    @functools.cached_property
    def comparison(self) -> ComparisonWithVerdict:
        """What `tfcyto.compare` gives for this study."""
        return compare([self.folder.path])

    @property
    def verdict(self) -> str:
        return " ".join(self.comparison.verdict())

    def describe_failures(self) -> str:
        first = self.failed[0]
        return f"{len(self.failed)} of {count(len(self.fits), 'fit')} failed. {first.key}: {first.error}"

    def overview(self) -> Overview:
        done = len(self.fits) - len(self.failed)
        if self.is_final or not done:
            shown = Overview(headline=f"{count(done, 'final model' if self.is_final else 'fit')} finished.")
        else:
            shown = self.comparison.overview()
            if main := main_results(self.comparison):
                shown = replace(shown, table=main.shown, notes=[*shown.notes, main.caption])
        failures = [self.describe_failures()] if self.failed else []
        files = {"Folder": self.folder.path, "Report": self.report}
        return replace(shown, notes=[*failures, *shown.notes], files=files)

    def _table(self, name: str, needs: str) -> pd.DataFrame:
        if not (file := self.folder.path / name).is_file():
            raise UserError(f"The study in {self.folder.path} has no {name}. {needs}")
        return read_rows(file, blank_numbers=True)
