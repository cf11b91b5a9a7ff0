"""A comparison on the terminal, and as JSON."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tfcyto import console
from tfcyto.analysis import clinical, display, seed_tables, seeds
from tfcyto.analysis.compare import choose, compare_results
from tfcyto.analysis.comparison import MOST_SENTENCES, Comparison, Panel
from tfcyto.analysis.display import Listing
from tfcyto.analysis.operating_points import operating_points
from tfcyto.analysis.rule_words import describe_decisions
from tfcyto.analysis.sources import gather
from tfcyto.errors import UserError
from tfcyto.files import safe_name
from tfcyto.folder.study_folder import StudyFolder

NO_SEEDS = "No arm has two whole repeats that differ, so nothing can be said about variation over seeds."


@dataclass(frozen=True)
class Details:
    """One panel's tables beyond the headline."""

    clinical: list[Listing] = field(default_factory=list)
    papers: list[Listing] = field(default_factory=list)
    ranking: seeds.Ranking | None = None
    varied: bool = False  # whether there were repeats to vary


def details(comparison: Comparison, panel: Panel, by: Sequence[str] = ()) -> Details:
    """`by` names settings to pool the arms by, and manifest columns to divide the images by."""
    if not panel.ranked:
        return Details()
    factors = list(dict.fromkeys(key for own in comparison.results.factors.values() for key in own))
    columns = list(comparison.results.columns)
    if by and not factors + columns:
        raise UserError(f"--by: there is no '{by[0]}'. The table has no other column to group by.")
    figures: list[Listing | None] = []
    if panel.evidence:
        levels = clinical.levels_of(comparison, panel)
        figures = [*clinical.clinical(comparison, panel), clinical.per_class(comparison, panel)]
        figures += [operating_points(comparison, panel, level) for level in levels]
        calibrated = levels if len(comparison.results.classes) == 2 else levels[-1:]
        figures += [clinical.calibration(comparison, panel, level) for level in calibrated]
    tests, ranking = seed_tables.seed_tests(comparison, panel)
    papers = [seed_tables.every_metric(comparison, panel) if tests else None, *tests]
    for name in dict.fromkeys(choose("--by", each, list(dict.fromkeys(factors + columns))) for each in by):
        if name in columns:
            figures.append(_by(clinical.subgroups(comparison, panel, name), name))
        else:
            papers += [_by(table, name) for table in seed_tables.seed_tests(comparison, panel, name)[0]]
    papers.append(seed_tables.training(comparison, panel))
    return Details(
        [each for each in figures if each], [each for each in papers if each], ranking, bool(tests)
    )


def _by(table: Listing, name: str) -> Listing:
    return table._replace(name=f"{table.name}_by_{safe_name(name)}")


def _show(tables: Iterable[Listing]) -> None:
    for table in tables:
        console.show_table(list(table.shown), table.shown.itertuples(index=False), table.caption)


def _show_results(comparison: Comparison, every_pair: bool) -> None:
    for panel in comparison.panels:
        if panel.title:
            console.say(panel.title)
        _show([display.results(comparison, panel)])
        if len(comparison.pairs) > MOST_SENTENCES and panel.pairs:
            shown = panel if every_pair else replace(panel, pairs=comparison.leading_pairs(panel))
            _show([display.differences(comparison, shown)])


def _show_verdict(comparison: Comparison) -> None:
    for sentence in comparison.verdict():
        console.say(sentence)
    for note in comparison.notes():
        console.say(f"Note: {note}")


def print_results(folder: StudyFolder) -> None:
    """The table and the verdict that end a run."""
    comparison = compare_results(gather({folder.path: folder}))
    _show_results(comparison, every_pair=False)
    _show(filter(None, [clinical.main_results(comparison)]))
    _show_verdict(comparison)


def print_verdict(folder: StudyFolder) -> None:
    _show_verdict(compare_results(gather({folder.path: folder})))


def print_comparison(comparison: Comparison, by: Sequence[str] = ()) -> None:
    further = [(panel, details(comparison, panel, by)) for panel in comparison.panels]
    console.say(f"ON NEW {comparison.unit.upper()}\n")
    _show_verdict(comparison)
    console.say()
    _show_results(comparison, every_pair=True)
    for panel, tables in further:
        where = f" ({panel.title})" if panel.title else ""
        if tables.clinical:
            console.say(f"CLINICAL FIGURES{where}\n")
            console.say(" ".join(describe_decisions(comparison.results)) + "\n")
            _show(tables.clinical)
        if panel.ranked:
            console.say(f"OVER TRAINING SEEDS, ON THESE IMAGES{where}\n")
            console.say(f"{seed_tables.SEEDS_CAUTION if tables.varied else NO_SEEDS}\n")
            _show(tables.papers)


def as_json(comparison: Comparison, by: Sequence[str] = ()) -> dict[str, Any]:
    """docs/statistics.md lists the keys. What is undefined is null."""
    pairs, arms, picked = [], [], []
    tables: dict[str, list] = {}
    for panel in comparison.panels:
        runs = panel.by_repeat()
        for name, found in panel.estimates.items():
            interval = None if found.reason else [found.low, found.high]
            arms.append({"arm": name, **panel.sets, "mean": found.value, "ci": interval, "seed_sd": runs[name].std(),
                         "repeats": runs[name].count(), "fits": found.fits, "groups": found.groups})  # fmt: skip
        for pair in panel.pairs:
            found, g = pair.difference, seeds.hedges_g(runs[pair.a], runs[pair.b])
            pairs.append({
                "a": pair.a, "b": pair.b, **panel.sets, "difference": found.value,
                "ci": None if found.reason else [found.low, found.high], "p": pair.p, "significant": pair.significant,
                "better": pair.better, "hedges_g": g, "effect": seeds.effect_label(g), "p_unadjusted": found.p,
                "method": found.method or None, "paired": pair.paired, "fits": found.fits,
                "sentence": pair.sentence(comparison.measure),
            })  # fmt: skip
        if panel.picked:
            picked.append(
                {**panel.sets, **display.estimate_row(panel.picked.estimate), "times": panel.picked.times}
            )
        further = details(comparison, panel, by)
        for table in (*further.clinical, *further.papers):
            tables[table.name] = [
                *tables.get(table.name, []),
                *table.exact.assign(**panel.sets).to_dict("records"),
            ]
    whole = {
        "metric": comparison.metric, "level": comparison.level, "baseline": comparison.baseline,
        "verdict": comparison.verdict(), "notes": comparison.notes(), "rule": describe_decisions(comparison.results),
        "pairs": pairs, "arms": arms,
        "picked_by_validation": picked, "tables": tables,
    }  # fmt: skip
    return json.loads(json.dumps(whole, default=lambda value: value.item()), parse_constant=lambda _: None)
