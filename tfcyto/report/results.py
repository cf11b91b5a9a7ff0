"""The report's sections on what the models scored."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tfcyto.analysis import display, seed_tables
from tfcyto.analysis.comparison import Comparison, Panel
from tfcyto.analysis.summary import NO_SEEDS, Details, details
from tfcyto.analysis.verdict import named
from tfcyto.errors import some_of
from tfcyto.files import safe_name
from tfcyto.report import comparison_plots, performance_plots
from tfcyto.report.page import Section
from tfcyto.report.plots import COLOURS, Plot
from tfcyto.report.table import Table

MOST_COLOURED = 4
MOST_OPEN_ROWS = 12
ALWAYS_OPEN = ("results", "clinical_by_image", "seeds")
ALWAYS_FOLDED = ("calibration", "nemenyi")


def result_sections(comparison: Comparison, by: Sequence[str]) -> list[Section]:
    """Three sections; or, for an external study, one for each training and test set. Call it in `plot_style`."""
    sections = []
    for panel in comparison.panels:
        own = [Section("Results", list(_headline(comparison, panel)))]
        if panel.ranked:
            further = details(comparison, panel, by)
            own.append(Section("Clinical figures", list(_clinical(comparison, panel, further))))
            own.append(Section("Over training seeds", list(_seeds(comparison, panel, further))))
        sections += [_as_one(panel, own)] if panel.sets else own
    return sections


def _as_one(panel: Panel, sections: list[Section]) -> Section:
    suffix = "_".join(
        ["", "from", safe_name(panel.sets["train_set"]), "to", safe_name(panel.sets["test_set"])]
    )
    blocks = []
    for block in (block for section in sections for block in section.blocks):
        if isinstance(block, Table):
            block = replace(block, folded=block.folded or block.name not in ("results", "differences"))
        blocks.append(replace(block, name=block.name + suffix) if isinstance(block, Table | Plot) else block)
    return Section(panel.title, blocks)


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
    classes, positive = comparison.results.classes, comparison.results.positive
    arms = {name: arm for name, arm in panel.arms.items() if arm.fits}
    first = sorted(panel.ranked, key=lambda arm: arm != comparison.baseline)[:MOST_COLOURED]
    coloured = [arm for arm in arms if arm in first]
    which = f"the {'baseline and the ' if comparison.baseline else ''}best arms"
    some, cases = len(coloured) < len(arms), "patients" if panel.level == "group" else "images"
    yield from map(_table, further.clinical)

    indices = [classes.index(positive)] if positive and len(classes) == 2 else range(len(classes))
    caption = (
        f"Curves for {cases}, averaged over test parts{' and classes' if len(indices) > 1 else ''}. Calibration "
        f"is of {repr(positive) if positive else 'the likeliest class'}, with 95% intervals over {panel.unit}."
    ) + (f" In colour: {which}." if some else "")
    lines = {name: performance_plots.mean_curves(arm, indices) for name, arm in arms.items()}
    bands = next(table.exact for table in further.clinical if table.name == "calibration")
    yield performance_plots.curves(lines, coloured, bands, "roc_pr_calibration", caption)
    if 2 < len(classes) <= len(COLOURS):
        best = panel.ranked[0]
        lines = {
            name: performance_plots.mean_curves(arms[best], [index]) for index, name in enumerate(classes)
        }
        yield performance_plots.curves(
            lines, classes, None, "roc_pr_by_class", f"Each class against the rest, for {best}."
        )

    counts = {name: performance_plots.confusion_counts(arm, len(classes)) for name, arm in arms.items()}
    whose = f" of {which}" if some else ""
    caption = f"Confusion matrices{whose}: the share of each true class's {cases}, over every repeat."
    yield performance_plots.confusion({name: counts[name] for name in coloured}, classes, caption)
    table = pd.DataFrame(
        np.concatenate(list(counts.values())), columns=[f"Predicted {name}" for name in classes]
    )
    table = (
        pd.MultiIndex.from_product([counts, classes], names=["Arm", "True class"])
        .to_frame(index=False)
        .join(table)
    )
    yield Table(
        "confusion",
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
