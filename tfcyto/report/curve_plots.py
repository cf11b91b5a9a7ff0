"""ROC, precision–recall and calibration plots. Call them inside `plot_style`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from tfcyto.analysis.curves import GRID, curve_bands, mean_curves
from tfcyto.analysis.intervals import Estimate, estimate
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.analysis.scoring import mean_score
from tfcyto.report.plots import COLOURS, LINE, Plot, finish, line_count, panel_grid, wrap

GREY = "#c4c9d0"
SIDE, LABEL_LETTERS, MOST_LINES_INSIDE = 2.75, 46, 3
# The area's metric and name, the title, and the axes' labels.
KINDS = (
    ("auc", "AUC", "ROC", "1 − specificity", "Sensitivity"),
    ("pr_auc", "PR-AUC", "Precision–recall", "Sensitivity (recall)", "Precision (PPV)"),
)


def curves(
    rows: Mapping[str, Mapping[str, ArmPredictions]], coloured: Sequence[str], name: str, caption: str
) -> Plot:
    """An ROC and a precision–recall panel for each of `rows`, such as 'by patient'. Other lines are grey."""
    lines = sum(_label(each, "PR-AUC", Estimate(0.5, 0.5, 0.5)).count("\n") + 1 for each in coloured)
    below = 0 if lines <= MOST_LINES_INSIDE else lines * LINE + 0.1
    figure, panels = panel_grid(
        2 * len(rows), 2, (SIDE, SIDE), (0.65, 0.75 + below), (0.55, 0.45 + below), 0.25
    )
    for row, (title, arms) in enumerate(rows.items()):
        pair = panels[2 * row : 2 * row + 2]
        handles: list[dict[str, Line2D]] = [{}, {}]
        for arm, tested in arms.items():
            colour = COLOURS[list(coloured).index(arm)] if arm in coloured else None
            for kind, handle in enumerate(_draw(pair, tested, colour)):
                metric, area = KINDS[kind][:2]
                handles[kind][_label(arm, area, estimate(tested, metric))] = handle
        for kind, (axes, (_, _, heading, across, up)) in enumerate(zip(pair, KINDS, strict=True)):
            _frame(axes, 2 * row + kind, f"{heading}, {title}", across, up, diagonal=not kind)
            inside: dict[str, Any] = {
                "loc": "lower left" if kind else "lower right",
                "frameon": True,
                "edgecolor": "none",
            }
            place = {"loc": "upper left", "bbox_to_anchor": (-0.12, -0.15)} if below else inside
            axes.legend(handles[kind].values(), handles[kind], fontsize=7, handlelength=1.2, **place)
    return finish(figure, name, caption)


def _label(arm: str, area: str, found: Estimate) -> str:
    figures = f"{area} {found.value:.2f}" + (
        "" if np.isnan(found.low) else f" ({found.low:.2f} to {found.high:.2f})"
    )
    return (
        f"{arm}: {figures}" if len(arm) + 28 <= LABEL_LETTERS else f"{wrap(arm, LABEL_LETTERS, 2)}\n{figures}"
    )


def _draw(pair: Sequence[Axes], tested: ArmPredictions, colour: str | None) -> list[Line2D]:
    """One arm in both panels. Gives its two lines if it is in colour."""
    cases = tested.fits[0]
    indices = [cases.positive] if cases.positive is not None and cases.classes == 2 else range(cases.classes)
    if (mean := mean_curves(tested, indices)) is None:
        return []
    style: dict[str, Any] = {
        "color": colour or GREY,
        "linewidth": 1.2 if colour else 0.6,
        "zorder": 3 if colour else 1,
    }
    drawn = [pair[0].plot([0, *GRID], [0, *mean[0]], **style)[0], pair[1].plot(GRID, mean[1], **style)[0]]
    if not colour:
        return []
    if not estimate(tested, "auc").reason and (bands := curve_bands(tested, indices, mean)) is not None:
        for axes, low, high in zip(pair, *bands, strict=True):
            axes.fill_between(GRID, low, high, color=colour, alpha=0.13, linewidth=0)
    if cases.classes > 2:  # the curve is a mean over the classes, and no one point stands for them all
        return drawn
    sensitivity, specificity, ppv = (
        mean_score(tested.fits, metric) for metric in ("sensitivity", "specificity", "ppv")
    )
    for axes, point in zip(pair, [(1 - specificity, sensitivity), (sensitivity, ppv)], strict=True):
        axes.plot(*point, "o", color=colour, markeredgecolor="white", markersize=6.5, zorder=4, clip_on=False)
    return drawn


def _frame(axes: Axes, number: int, title: str, across: str, up: str, diagonal: bool) -> None:
    limits, ticks = (-0.02, 1.02), np.linspace(0, 1, 6)
    axes.set(title=title, xlabel=across, ylabel=up, xlim=limits, ylim=limits, xticks=ticks, yticks=ticks)
    axes.text(-0.16, 1.03, chr(ord("A") + number), transform=axes.transAxes, size=11, weight="bold")
    if diagonal:
        axes.plot([0, 1], [0, 1], color="#777777", linewidth=0.6, linestyle=":", zorder=0)


def calibration(bands: Mapping[str, pd.DataFrame], coloured: Sequence[str], caption: str) -> Plot:
    """A panel for each of `bands`, which are the exact tables of `clinical.calibration`."""
    labels = [wrap(each, LABEL_LETTERS, 2) for each in coloured]
    legend = sum(line_count(each) for each in labels) * LINE / len(bands) + 0.25
    figure, panels = panel_grid(len(bands), 2, (SIDE, 2.2), (0.65, 0.25), (0.55, 0.45 + legend))
    for number, (axes, (title, table)) in enumerate(zip(panels, bands.items(), strict=True)):
        for arm, colour in zip(coloured, COLOURS, strict=False):
            own = table[table["arm"] == arm]
            axes.plot(own["predicted"], own["mean"], marker="o", markersize=3.5, color=colour)
            axes.vlines(own["predicted"], own["low"], own["high"], color=colour, alpha=0.4, linewidth=0.8)
        _frame(
            axes, number, f"Calibration, {title}", "Predicted probability", "Observed share", diagonal=True
        )
    figure.legend(panels[0].lines[: len(labels)], labels, loc="lower center", ncols=len(bands))
    return finish(figure, "calibration", caption)
