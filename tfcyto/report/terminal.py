"""What the terminal shows of a comparison: lines of text and tables, in order."""

from collections.abc import Iterator, Sequence

from tfcyto.analysis.comparison import Comparison, compare_results
from tfcyto.analysis.sources import gather
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report import headline
from tfcyto.report.details import details
from tfcyto.report.matrix import Matrix, study_matrix
from tfcyto.report.rule_words import describe_decisions
from tfcyto.report.seed_tables import NO_SEEDS, SEEDS_CAUTION
from tfcyto.report.table import Table
from tfcyto.report.verdict import MOST_SENTENCES, comparison_notes, verdict_sentences
from tfcyto.report.wording import title_of, unit_of


def study_summary(folder: StudyFolder) -> Iterator[str | Table]:
    """The tables and the verdict that end a run."""
    results = gather({folder.path: folder})
    if folder.record.design == "external":
        yield from _matrix(study_matrix(folder, results))
        if len(folder.record.arms) > 1:
            yield from _verdict(compare_results(results))
        return
    comparison = compare_results(results)
    yield from _scores(comparison, every_pair=False)
    yield from filter(None, [headline.main_results(comparison)])
    yield from _verdict(comparison)


def full_comparison(comparison: Comparison, by: Sequence[str] = ()) -> Iterator[str | Table]:
    # First, so that a wrong `by` is refused before anything is shown.
    further = [(evaluation, details(evaluation, by)) for evaluation in comparison.evaluations]
    yield f"ON NEW {unit_of(*comparison.evaluations).upper()}\n"
    yield from _verdict(comparison)
    yield ""
    yield from _scores(comparison, every_pair=True)
    for evaluation, tables in further:
        where = f" ({title_of(evaluation)})" if evaluation.sets else ""
        if tables.clinical:
            yield f"CLINICAL FIGURES{where}\n"
            yield " ".join(describe_decisions(comparison.results)) + "\n"
            yield from tables.clinical
        if evaluation.ranked:
            yield f"OVER TRAINING SEEDS, ON THESE IMAGES{where}\n"
            yield f"{SEEDS_CAUTION if tables.varied else NO_SEEDS}\n"
            yield from tables.papers


def _scores(comparison: Comparison, every_pair: bool) -> Iterator[str | Table]:
    for evaluation in comparison.evaluations:
        if evaluation.sets:
            yield title_of(evaluation)
        yield headline.arm_scores(evaluation)
        if len(comparison.pairs) > MOST_SENTENCES and evaluation.pairs:
            pairs = evaluation.pairs if every_pair else headline.leading_pairs(evaluation)
            yield headline.differences(evaluation, pairs)


def _verdict(comparison: Comparison) -> list[str]:
    return [*verdict_sentences(comparison), *(f"Note: {note}" for note in comparison_notes(comparison))]


def _matrix(matrix: Matrix) -> Iterator[str | Table]:
    yield Table("external_matrix", matrix.caption, matrix.wide())
    drops = matrix.drops().iloc[:, :-2].map(lambda cell: f"{cell:.3f}" if isinstance(cell, float) else cell)
    yield Table("external_drop", "The drop from internal to external:", drops.replace("nan", "undefined"))
    yield from matrix.notes
