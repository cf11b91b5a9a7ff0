"""`compare`, for use from Python. It joins the numbers of `analysis` to the sentences of `report`."""

from collections.abc import Sequence
from pathlib import Path

from tfcyto.analysis.comparison import Comparison, compare_results, compare_scores
from tfcyto.analysis.foreign import ScoreTable, read_results
from tfcyto.analysis.sources import gather
from tfcyto.errors import UserError
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.verdict import comparison_notes, verdict_sentences
from tfcyto.wording import some_of


class ComparisonWithVerdict(Comparison):
    def verdict(self) -> list[str]:
        return verdict_sentences(self)

    def notes(self) -> list[str]:
        return comparison_notes(self)


def compare(
    sources: Sequence[Path | str],
    metric: str | None = None,
    level: str | None = None,
    baseline: str | None = None,
    positive: str | None = None,
    aggregate: str | None = None,
    target_sensitivity: float | None = None,
    grades: Sequence[str] = (),
) -> ComparisonWithVerdict:
    """Compare the arms in study folders and tables. What is not given is what the first study chose."""
    paths = list(map(Path, sources))
    if len({path.resolve() for path in paths}) < len(paths):
        raise UserError(f"One of {some_of(paths)} is given twice.")
    read = {path: StudyFolder(path) if path.is_dir() else read_results(path) for path in paths}
    scores = {path: source for path, source in read.items() if isinstance(source, ScoreTable)}
    others = {path: source for path, source in read.items() if not isinstance(source, ScoreTable)}
    if scores and others:
        raise UserError(
            f"{some_of(scores)} has scores alone, and cannot be mixed with predictions. Give a study's metrics.csv "
            "in place of its folder, or predictions for every arm."
        )
    if scores and (target_sensitivity is not None or aggregate or grades):
        raise UserError(
            f"{some_of(scores)} has scores alone. --target-sensitivity, --aggregate and --grades need predictions."
        )
    if scores:
        comparison = compare_scores(scores, metric, level, baseline)
    else:
        results = gather(others, positive, aggregate, target_sensitivity, grades)
        comparison = compare_results(results, metric, level, baseline)
    return ComparisonWithVerdict(**vars(comparison))
