"""`compare`, for use from Python. It joins the numbers of `analysis` to the sentences of `report`."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tfcyto.analysis.comparison import Comparison, compare_results, compare_scores
from tfcyto.analysis.foreign import ScoreTable, read_results
from tfcyto.analysis.predictions import set_columns
from tfcyto.analysis.sources import SourceLike, gather, source_paths, split_names
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import Progress, reporting
from tfcyto.report import result_tables
from tfcyto.report.terminal import comparison_as_json
from tfcyto.report.verdict import comparison_notes, verdict_sentences
from tfcyto.wording import some_of


@dataclass(repr=False)
class ComparisonWithVerdict(Displayable, Comparison):
    """What `compare` found. Its tables are DataFrames of unrounded numbers."""

    by: Sequence[str] = ()

    def verdict(self) -> list[str]:
        """Says in sentences whether one arm would beat another on new patients."""
        return verdict_sentences(self)

    def notes(self) -> list[str]:
        """Gives the cautions that belong with the verdict."""
        return comparison_notes(self)

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each arm: its `mean` score, and the `low` and `high` ends of the 95% confidence interval."""
        return self._joined([result_tables.arm_scores(each).numbers for each in self.evaluations])

    @property
    def differences(self) -> pd.DataFrame:
        """A row for each pair of arms: `b` minus `a`, its confidence interval, and the adjusted `p`."""
        tables = [result_tables.differences(each, each.pairs).numbers for each in self.evaluations]
        return self._joined(tables)

    @functools.cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every other table that the command prints, by name."""
        return {name: pd.DataFrame(rows) for name, rows in self.to_dict()["tables"].items()}

    def to_dict(self) -> dict[str, Any]:
        """Gives what `tfcyto compare --json` prints."""
        return comparison_as_json(self, self.by)

    def overview(self) -> Overview:
        headline, *rest = self.verdict()
        table = self._joined([result_tables.arm_scores(each).shown for each in self.evaluations])
        return Overview(headline=headline, table=table, notes=[*rest, *self.notes()])

    def _joined(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        """From a table for each evaluation."""
        pairs = zip(tables, self.evaluations, strict=True)
        named = [table.assign(**set_columns(each.sets)) for table, each in pairs]
        return pd.concat(named or [pd.DataFrame()], ignore_index=True)


def compare(
    sources: SourceLike | Sequence[SourceLike],
    metric: str | None = None,
    level: str | None = None,
    baseline: str | None = None,
    positive: str | None = None,
    aggregate: str | None = None,
    target_sensitivity: float | None = None,
    grades: str | Sequence[str] = (),
    *,
    by: str | Sequence[str] = (),
    progress: Progress = False,
) -> ComparisonWithVerdict:
    """Says whether one arm would beat another on new patients, like the command `tfcyto compare`.

    Anything that you do not give is taken from the first study.

    Args:
        sources: One or more of these: a study's folder, what `kfold`, `train` or `external` returned, or a
            table of predictions or scores, as a file or a DataFrame.
        metric: What to compare by, such as `"auc"`, `"accuracy"` or `"mcc"`.
        level: `"patient"` or `"image"`. In a study of bags, `"patient"` or `"slide"`.
        baseline: Test the other arms against this one only.
        positive: The class that sensitivity refers to.
        aggregate: How a patient's images become one score, such as `"mean"` or `"top10%"`.
        target_sensitivity: Set the thresholds for this sensitivity, such as 0.95.
        grades: The classes, mildest first, if their names do not give their order.
        by: Add tables by a column of the manifest, such as `"site"`, or by a setting, such as `"model.name"`.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        An object with the sentences `verdict()` and `notes()`, the DataFrames `scores` and `differences`, more
        DataFrames in `tables`, the list `pairs`, and `to_dict()`, which gives what `--json` prints.

    Example:
        >>> import tfcyto
        >>> comparison = tfcyto.compare("runs/tiny", level="patient")
        >>> list(comparison.scores["arm"])
        ['tiny']
        >>> comparison.verdict()[-1]
        'There is one arm, so there is nothing to compare it with.'
    """
    with reporting(progress):
        paths, grades = source_paths(sources), split_names(grades)
        if len({path.resolve() for path in paths}) < len(paths):
            raise UserError(f"One of {some_of(paths)} is given twice. Give each source once.")
        read = {path: StudyFolder(path) if path.is_dir() else read_results(path) for path in paths}
        scores = {path: source for path, source in read.items() if isinstance(source, ScoreTable)}
        others = {path: source for path, source in read.items() if not isinstance(source, ScoreTable)}
        if scores and others:
            raise UserError(
                f"{some_of(scores)} has only scores, so it cannot be compared with predictions. Give a study's "
                "metrics.csv in place of its folder, or give predictions for every arm."
            )
        if scores and (target_sensitivity is not None or aggregate or grades):
            raise UserError(
                f"{some_of(scores)} has only scores, but --target-sensitivity, --aggregate and --grades need "
                "predictions."
            )
        if scores:
            comparison = compare_scores(scores, metric, level, baseline)
        else:
            results = gather(others, positive, aggregate, target_sensitivity, grades)
            comparison = compare_results(results, metric, level, baseline)
        return ComparisonWithVerdict(**vars(comparison), by=comparison.results.groupings(split_names(by)))
