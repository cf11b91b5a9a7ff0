"""Each site's own results, in a study that held out each site in turn."""

from collections.abc import Iterator

from tfcyto.analysis.comparison import Evaluation
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.report.result_tables import MAIN_METRICS, metric_table, name_at
from tfcyto.report.sites import by_site, patients_in
from tfcyto.report.table import Table
from tfcyto.report.wording import interval_note, unit_of


def site_tables(evaluation: Evaluation) -> Iterator[Table]:
    """One for each level. Other studies have none."""
    results, unit = evaluation.results, unit_of(evaluation)
    metrics = list(dict.fromkeys([evaluation.metric, *evaluation.draws.fair_metrics(MAIN_METRICS)]))
    for level in evaluation.levels:
        rows: dict[tuple, ArmPredictions] = {
            (site, patients_in(part), name): part
            for name, arm in evaluation.at(level).items()
            for site, part in by_site(results, name, arm).items()
        }
        caption = (
            f"Results by {evaluation.noun(level)} at each site, from the models that were trained on the other "
            f"sites. {interval_note(evaluation)} A value is undefined if the site lacks a class that it needs."
        )
        if rows:
            table = metric_table(
                name_at("sites", evaluation, level), caption, ["site", unit, "arm"], rows, metrics
            )
            yield table.with_caution(evaluation.draws.caution)
