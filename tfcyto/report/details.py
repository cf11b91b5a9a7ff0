"""An evaluation's tables beyond the headline, which the terminal, JSON and the report share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from tfcyto.analysis import seeds
from tfcyto.analysis.comparison import Evaluation, choose
from tfcyto.analysis.cross_fitting import IMAGE
from tfcyto.errors import UserError
from tfcyto.files import safe_name
from tfcyto.report import clinical, seed_tables
from tfcyto.report.table import Table


@dataclass(frozen=True)
class Details:
    clinical: list[Table] = field(default_factory=list)
    papers: list[Table] = field(default_factory=list)
    ranking: seeds.Ranking | None = None
    varied: bool = False  # whether there were repeats to vary


def details(evaluation: Evaluation, by: Sequence[str] = ()) -> Details:
    """`by` names settings to pool the arms by, and manifest columns to divide the images by."""
    if not evaluation.ranked:
        return Details()
    factors = list(dict.fromkeys(key for own in evaluation.results.factors.values() for key in own))
    columns = list(evaluation.results.columns)
    if by and not factors + columns:
        raise UserError(f"--by: there is no '{by[0]}'. The table has no other column to group by.")
    figures = list(_clinical(evaluation)) if evaluation.scores is None else []
    tests, ranking = seed_tables.seed_tests(evaluation)
    papers = [seed_tables.every_metric(evaluation), *tests] if tests else []
    for name in dict.fromkeys(choose("--by", each, list(dict.fromkeys(factors + columns))) for each in by):
        if name in columns:
            figures.append(_by(clinical.by_subgroup(evaluation, name), name))
        else:
            papers += [_by(table, name) for table in seed_tables.seed_tests(evaluation, name)[0]]
    if training := seed_tables.training(evaluation):
        papers.append(training)
    return Details(figures, papers, ranking, bool(tests))


def _clinical(evaluation: Evaluation) -> Iterator[Table]:
    scheme = evaluation.results.scheme
    yield from clinical.by_arm(evaluation)
    if scheme.multiclass:
        yield clinical.by_class(evaluation)
    if scheme.positive is not None:
        yield from (clinical.by_operating_point(evaluation, level) for level in evaluation.levels)
    yield from (
        clinical.calibration(evaluation, level)
        for level in ([IMAGE] if scheme.multiclass else evaluation.levels)
    )


def _by(table: Table, name: str) -> Table:
    return replace(table, name=f"{table.name}_by_{safe_name(name)}")
