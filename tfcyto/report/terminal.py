"""What the terminal shows of a comparison: lines of text and tables in order, or JSON."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from tfcyto.analysis import seeds
from tfcyto.analysis.comparison import Comparison, compare_results
from tfcyto.analysis.predictions import set_columns
from tfcyto.analysis.sources import gather
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report import result_tables
from tfcyto.report.matrix import Matrix
from tfcyto.report.random_sample import random_sample_tables
from tfcyto.report.result_tables import details, estimate_row
from tfcyto.report.rule_words import describe_decisions
from tfcyto.report.seed_tables import NO_SEEDS, SEEDS_CAUTION
from tfcyto.report.site_tables import site_tables
from tfcyto.report.table import Table
from tfcyto.report.verdict import MOST_SENTENCES, comparison_notes, pair_sentence, verdict_sentences
from tfcyto.report.wording import title_of, unit_of


def study_summary(folder: StudyFolder) -> Iterator[str | Table]:
    """The tables and the verdict that end a run."""
    results = gather({folder.path: folder})
    if folder.record.design == "external":
        yield from _matrix(Matrix(folder, results))
        if len(folder.record.arms) > 1:
            yield from _verdict(compare_results(results))
        return
    comparison = compare_results(results)
    yield from _scores(comparison, every_pair=False)
    yield from filter(None, [result_tables.main_results(comparison)])
    yield from (table for each in comparison.evaluations for table in random_sample_tables(each))
    yield from _verdict(comparison)


def full_comparison(comparison: Comparison, by: Sequence[str] = ()) -> Iterator[str | Table]:
    # First, so that a column with too many values is refused before anything is shown.
    further = [(evaluation, details(evaluation, by)) for evaluation in comparison.evaluations]
    yield f"ON NEW {unit_of(*comparison.evaluations).upper()}\n"
    yield from _verdict(comparison)
    yield ""
    yield from _scores(comparison, every_pair=True)
    for evaluation, tables in further:
        where = f" ({title_of(evaluation)})" if evaluation.sets else ""
        if tables.clinical:
            yield f"CLINICAL RESULTS{where}\n"
            yield " ".join(describe_decisions(comparison.results)) + "\n"
            yield from tables.clinical
            yield from random_sample_tables(evaluation)
        if evaluation.ranked:
            yield f"OVER TRAINING SEEDS, ON THE SAME DATA{where}\n"
            yield f"{SEEDS_CAUTION if tables.varied else NO_SEEDS}\n"
            yield from tables.papers


def _scores(comparison: Comparison, every_pair: bool) -> Iterator[str | Table]:
    for evaluation in comparison.evaluations:
        if evaluation.sets:
            yield title_of(evaluation)
        yield result_tables.arm_scores(evaluation)
        yield from site_tables(evaluation)
        if len(comparison.pairs) > MOST_SENTENCES and evaluation.pairs:
            pairs = evaluation.pairs if every_pair else result_tables.leading_pairs(evaluation)
            yield result_tables.differences(evaluation, pairs)


def _verdict(comparison: Comparison) -> list[str]:
    return [*verdict_sentences(comparison), *(f"Note: {note}" for note in comparison_notes(comparison))]


def _matrix(matrix: Matrix) -> Iterator[str | Table]:
    yield matrix.scores()
    drops = (
        matrix.drops().shown.iloc[:, :-2].map(lambda cell: f"{cell:.3f}" if isinstance(cell, float) else cell)
    )
    yield Table(
        "external_drop",
        "The drop from a model's own data set (internal) to another (external):",
        drops.replace("nan", "undefined"),
    )
    yield from matrix.notes


def comparison_as_json(comparison: Comparison, by: Sequence[str] = ()) -> dict[str, Any]:
    """docs/files.md lists the keys. What is undefined is null."""
    pairs, arms, picked = [], [], []
    tables: dict[str, list] = {}
    for evaluation in comparison.evaluations:
        runs, sets = evaluation.by_repeat(), set_columns(evaluation.sets)
        for name, found in evaluation.estimates.items():
            interval = None if found.reason else [found.low, found.high]
            arms.append({"arm": name, **sets, "mean": found.value, "ci": interval, "seed_sd": runs[name].std(),
                         "repeats": runs[name].count(), "fits": found.fits, "groups": found.groups})  # fmt: skip
        for pair in evaluation.pairs:
            found, g = pair.difference, seeds.hedges_g(runs[pair.a], runs[pair.b])
            pairs.append({
                "a": pair.a, "b": pair.b, **sets, "difference": found.value,
                "ci": None if found.reason else [found.low, found.high], "p": pair.p, "significant": pair.significant,
                "better": pair.better, "hedges_g": g, "effect": seeds.effect_label(g), "p_unadjusted": found.p,
                "method": found.method or None, "paired": pair.paired, "fits": found.fits,
                "sentence": pair_sentence(pair, evaluation),
            })  # fmt: skip
        if evaluation.picked:
            picked.append(
                {**sets, **estimate_row(evaluation.picked_estimate), "times": evaluation.times_picked}
            )
        further = details(evaluation, by)
        by_site = site_tables(evaluation)
        for table in (*by_site, *further.clinical, *random_sample_tables(evaluation), *further.papers):
            tables.setdefault(table.name, []).extend(table.numbers.assign(**sets).to_dict("records"))
    whole = {
        "metric": comparison.metric, "level": comparison.level_name, "baseline": comparison.baseline,
        "verdict": verdict_sentences(comparison), "notes": comparison_notes(comparison),
        "rule": describe_decisions(comparison.results), "pairs": pairs, "arms": arms,
        "picked_by_validation": picked, "tables": tables,
        "caution": comparison.results.all_draws.caution or None,
    }  # fmt: skip
    return json.loads(json.dumps(whole, default=lambda value: value.item()), parse_constant=lambda _: None)
