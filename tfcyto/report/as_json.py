"""A comparison as JSON."""

import json
from collections.abc import Sequence
from typing import Any

from tfcyto.analysis import seeds
from tfcyto.analysis.comparison import Comparison
from tfcyto.analysis.predictions import set_columns
from tfcyto.report.clinical import estimate_row
from tfcyto.report.details import details
from tfcyto.report.rule_words import describe_decisions
from tfcyto.report.verdict import comparison_notes, pair_sentence, verdict_sentences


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
        for table in (*further.clinical, *further.papers):
            tables.setdefault(table.name, []).extend(table.numbers.assign(**sets).to_dict("records"))
    whole = {
        "metric": comparison.metric, "level": comparison.level, "baseline": comparison.baseline,
        "verdict": verdict_sentences(comparison), "notes": comparison_notes(comparison),
        "rule": describe_decisions(comparison.results), "pairs": pairs, "arms": arms,
        "picked_by_validation": picked, "tables": tables,
    }  # fmt: skip
    return json.loads(json.dumps(whole, default=lambda value: value.item()), parse_constant=lambda _: None)
