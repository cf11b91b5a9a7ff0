"""The report's sections on what the models scored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tfcyto.analysis import display, seed_tables
from tfcyto.analysis.clinical import CALIBRATION, levels_of
from tfcyto.analysis.comparison import Comparison, Panel
from tfcyto.analysis.cross_fitting import GROUP, NOUNS
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.analysis.summary import NO_SEEDS, Details, details
from tfcyto.analysis.verdict import named
from tfcyto.errors import count, some_of
from tfcyto.files import safe_name
from tfcyto.report import comparison_plots, curve_plots, performance_plots
from tfcyto.report.page import Folded, Section
from tfcyto.report.plots import COLOURS, Plot
from tfcyto.report.table import Table

LEAST_OPEN_REPEATS = 5
MOST_OPEN_ROWS = 12
ALWAYS_OPEN = ("results", "clinical_by_image", "clinical_by_group", "seeds")
ALWAYS_FOLDED = ("calibration", "nemenyi")


def result_sections(comparison: Comparison, by: Sequence[str]) -> list[Section]:
    """Three sections; or, for an external study, one for each training and test set. Call it in `plot_style`."""
    sections = []
    for panel in comparison.panels:
        own = [Section("Results", list(_headline(comparison, panel)))]
        if panel.ranked:
            further = details(comparison, panel, by)
            own.append(Section("Clinical figures", list(_clinical(comparison, panel, further))))
            own.append(
                Section(
                    "Over training seeds", _folded_if_few(panel, list(_seeds(comparison, panel, further)))
                )
            )
        sections += [_as_one(panel, own)] if panel.sets else own
    return sections


def _as_one(panel: Panel, sections: list[Section]) -> Section:
    suffix = "_".join(
        ["", "from", safe_name(panel.sets["train_set"]), "to", safe_name(panel.sets["test_set"])]
    )

    def renamed(block: object) -> object:
        if isinstance(block, Folded):
            return replace(block, hidden=list(map(renamed, block.hidden)))
        if isinstance(block, Table):
            block = replace(block, folded=block.folded or block.name not in ("results", "differences"))
        return replace(block, name=block.name + suffix) if isinstance(block, Table | Plot) else block

    return Section(panel.title, [renamed(block) for section in sections for block in section.blocks])


def _folded_if_few(panel: Panel, blocks: list[object]) -> list[object]:
    if (repeats := int(panel.by_repeat().count().max())) >= LEAST_OPEN_REPEATS:
        return blocks
    return [
        Folded(
            f"With {count(repeats, 'repeat')}, statistics over seeds say little. Click to see them.", blocks
        )
    ]


def _table(listing: display.Listing) -> Table:
    long = len(listing.shown) > MOST_OPEN_ROWS and listing.name not in ALWAYS_OPEN
    return Table(*listing, folded=long or listing.name.startswith(ALWAYS_FOLDED))


def _headline(comparison: Comparison, panel: Panel) -> Iterator[object]:
    yield _table(display.results(comparison, panel))
    if panel.picked:
        times = some_of([f"{named(arm)} in {folds}" for arm, folds in panel.picked.times.items()], 3)
        yield f"In {sum(panel.picked.times.values())} folds, validation picked {times}."
    if panel.pairs:
        yield _table(display.differences(comparison, panel))
    if answered := [pair for pair in comparison.leading_pairs(panel) if not pair.difference.reason]:
        yield comparison_plots.forest(answered, comparison.measure, panel.unit)


def _clinical(comparison: Comparison, panel: Panel, further: Details) -> Iterator[object]:
    assert panel.evidence
    results, coloured = comparison.results, comparison.leading_arms(panel)
    classes, tables = results.grades or results.classes, {each.name: each for each in further.clinical}
    levels = {
        level: {name: arm for name, arm in panel.evidence.at(level).items() if arm.fits}
        for level in levels_of(comparison, panel)
    }
    which = f"the {'baseline and the ' if comparison.baseline else ''}best arms" * (
        len(coloured) < len(panel.ranked)
    )
    yield from (_table(tables.pop(f"clinical_by_{level}")) for level in levels)
    how = (
        f"The legend gives the area with its 95% confidence interval. A band is the 95% interval over {panel.unit} at "
        "each point, for the models as they were trained."
    )
    dot = (
        " A dot is the operating point that the tables report. It can lie off the curve, because its thresholds "
        "were set on other patients, and the curve is a mean over test parts."
    )
    over = " and classes" * (len(classes) > 2)
    caption = f"ROC and precision–recall curves, averaged over test parts{over}. {how}{'' if over else dot}"
    by_title = {f"by {NOUNS[level]}": arms for level, arms in levels.items()}
    yield curve_plots.curves(by_title, coloured, "roc_pr", caption + f" In colour: {which}." * bool(which))
    if 2 < len(classes) <= len(COLOURS):
        best = panel.ranked[0]
        alone = {name: panel.arms[best].one_against_rest(results.classes.index(name)) for name in classes}
        caption = f"Each class against the rest, for {best}. {how}{dot}"
        yield curve_plots.curves({f"by {NOUNS[panel.level]}": alone}, classes, "roc_pr_by_class", caption)
    for level, arms in levels.items():
        yield from _confusion(
            arms, coloured, which, level, [results.classes.index(name) for name in classes], classes
        )
    bands = {
        f"by {NOUNS[level]}": tables[name].exact for level in levels if (name := CALIBRATION[level]) in tables
    }
    about = repr(results.positive) if results.positive else "the likeliest class"
    caption = (
        f"Calibration: how often a predicted probability of {about} "
        f"came true, with 95% confidence intervals over {panel.unit}. Well calibrated points lie on the dotted line."
    )
    yield from (_table(each) for name, each in tables.items() if name not in CALIBRATION.values())
    yield curve_plots.calibration(bands, coloured, caption)
    yield from (_table(each) for name, each in tables.items() if name in CALIBRATION.values())


def _confusion(
    arms: dict[str, ArmPredictions],
    shown: list[str],
    which: str,
    level: str,
    order: list[int],
    classes: list[str],
) -> Iterator[object]:
    counts = {name: performance_plots.confusion_counts(arm, order) for name, arm in arms.items()}
    repeats = {name: len({fit.repeat for fit in arm.fits}) for name, arm in arms.items()}
    name, cases = "confusion" + "_by_group" * (level == GROUP), f"{NOUNS[level]}s"
    caption = (
        f"Confusion matrices{f' of {which}' * bool(which)}: the number of {cases}"
        f"{', as the mean over repeats' * (max(repeats.values()) > 1)}, and their share of the true class."
    )
    means = {arm: counts[arm] / repeats[arm] for arm in shown if arm in counts}
    yield performance_plots.confusion(means, classes, name, caption)
    table = pd.DataFrame(
        np.concatenate(list(counts.values())), columns=[f"Predicted {each}" for each in classes]
    )
    table = (
        pd.MultiIndex.from_product([counts, classes], names=["Arm", "True class"])
        .to_frame(index=False)
        .join(table)
    )
    yield Table(
        name,
        f"Confusion counts of {cases}. Each counts once for every time it was tested.",
        table,
        folded=True,
    )


def _seeds(comparison: Comparison, panel: Panel, further: Details) -> Iterator[object]:
    yield seed_tables.SEEDS_CAUTION if further.varied else NO_SEEDS
    if further.varied:
        yield comparison_plots.box_plots(panel.by_repeat().dropna(axis=1, how="all"), comparison.measure)
    for listing in further.papers:
        yield _table(listing)
        if listing.name == "friedman" and further.ranking:
            yield comparison_plots.critical_difference(further.ranking)
            yield comparison_plots.nemenyi_map(further.ranking)
    if further.varied and len(panel.ranked) > 1 and not further.ranking:
        yield "Friedman's and Nemenyi's tests need three arms or more, and three repeats that all of them finished."
