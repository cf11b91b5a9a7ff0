"""Figures of how the models learnt and what they answered. Call them inside `plot_style`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tfcyto.analysis.curves import GRID, curve_bands, mean_curves
from tfcyto.analysis.intervals import Estimate, estimate
from tfcyto.analysis.predictions import ArmPredictions
from tfcyto.analysis.scoring import mean_score
from tfcyto.report.plots import COLOURS, PAGE_WIDTH, Plot, finish, hide_frame, panel_grid, text_height, wrap

IN_BACKGROUND: dict[str, Any] = {"color": "#c4c9d0", "linewidth": 0.6, "zorder": 1}
SIDE, LABEL_LETTERS, MOST_LINES_INSIDE = 2.75, 46, 3
# The area's metric and name, the title, the axes' labels, and the corner that is free for a legend.
KINDS = (
    ("auc", "AUC", "ROC", "1 − specificity", "Sensitivity", "lower right"),
    ("pr_auc", "PR-AUC", "Precision–recall", "Sensitivity (recall)", "Precision (PPV)", "lower left"),
)
MOST_NUMBERED_CLASSES, MOST_FILTERS = 10, 32


def curves(
    rows: Mapping[str, Mapping[str, ArmPredictions]], coloured: Sequence[str], name: str, caption: str
) -> Plot:
    """An ROC and a precision–recall panel for each of `rows`, such as 'by patient'. Other lines are grey."""
    legend = "\n".join(_label(each, "PR-AUC", Estimate(0.5, 0.5, 0.5)) for each in coloured)
    below = 0 if legend.count("\n") < MOST_LINES_INSIDE else text_height(legend) + 0.1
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
        for kind, (axes, (_, _, heading, across, up, corner)) in enumerate(zip(pair, KINDS, strict=True)):
            _frame(axes, 2 * row + kind, f"{heading}, {title}", across, up, diagonal=not kind)
            place: dict[str, Any] = {"loc": corner, "frameon": True, "edgecolor": "none"}
            if below:
                place = {"loc": "upper left", "bbox_to_anchor": (-0.12, -0.15)}
            axes.legend(handles[kind].values(), handles[kind], fontsize=7, handlelength=1.2, **place)
    return finish(figure, name, caption)


def _label(arm: str, area: str, found: Estimate) -> str:
    figures = f"{area} {found.value:.2f}"
    if not np.isnan(found.low):
        figures += f" ({found.low:.2f} to {found.high:.2f})"
    short = len(arm) + 28 <= LABEL_LETTERS
    return f"{arm}: {figures}" if short else f"{wrap(arm, LABEL_LETTERS, 2)}\n{figures}"


def _draw(pair: Sequence[Axes], tested: ArmPredictions, colour: str | None) -> list[Line2D]:
    """One arm in both panels. Gives its two lines if it is in colour."""
    cases = tested.fits[0]
    indices = [cases.positive] if cases.positive is not None and cases.classes == 2 else range(cases.classes)
    if (mean := mean_curves(tested, indices)) is None:
        return []
    style = {"color": colour, "linewidth": 1.2, "zorder": 3} if colour else IN_BACKGROUND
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
    """A panel for each of `bands`, which are the exact tables of `result_tables.calibration`."""
    labels = [wrap(each, LABEL_LETTERS, 2) for each in coloured]
    legend = text_height("\n".join(labels)) / len(bands) + 0.25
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


def learning_curves(history: pd.DataFrame, measure: str) -> Plot:
    """`measure` is loss or accuracy. All the panels share their scales."""
    names = history["arm"] + (", on " + history["train_set"]).where(history["train_set"] != "", "")
    runs = dict(list(history.groupby(names, sort=False)))
    columns = min(len(runs), 4)
    width = min(3.0, (PAGE_WIDTH - 0.55) / columns - 0.15)
    titles = [wrap(name, int(width * 16)) for name in runs]
    height = 1.5 if len(runs) <= 4 else 0.95
    gaps = 0.15, max(map(text_height, titles)) + 0.15
    figure, panels = panel_grid(len(runs), columns, (width, height), gaps, (0.55, 0.42))
    drawn = []
    for axes, title, fits in zip(panels, titles, runs.values(), strict=True):
        for part, label, colour in (
            ("train", "training", COLOURS[0]),
            ("validation", "validation", COLOURS[1]),
        ):
            values = fits[f"{part}_{measure}"].astype(float).replace([np.inf, -np.inf], np.nan).dropna()
            if len(values):
                spread = values.groupby(fits["epoch"]).quantile([0.25, 0.5, 0.75]).unstack()
                epochs, (lower, median, upper) = spread.index, spread.to_numpy().T
                axes.plot(epochs, median, color=colour, label=label, marker="." if len(spread) < 12 else "")
                axes.fill_between(epochs, lower, upper, color=colour, alpha=0.18, linewidth=0)
                drawn.append(spread.to_numpy().ravel())
        axes.set_title(title, pad=3)
    shown = np.concatenate(drawn) if drawn else np.array([0, 1])
    # One exploding epoch must not flatten every curve.
    low, high = shown.min(), min(shown.max(), 3 * np.quantile(shown, 0.9) if measure == "loss" else np.inf)
    margin = 0.05 * (high - low) or 0.05
    for index, axes in enumerate(panels):
        first, last = index % columns == 0, index + columns >= len(panels)
        axes.set(xlim=(0.8, history["epoch"].max() + 0.2), ylim=(low - margin, high + margin))
        axes.set(xlabel="epoch" * last, ylabel=measure * first)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.tick_params(labelleft=first, labelbottom=last)
    if panels[0].lines:
        panels[0].legend(handlelength=1.2, loc="upper right" if measure == "loss" else "lower right")
    caption = (
        f"Training and validation {measure}. The line is the median over the fits that reached each epoch, and the "
        "band is the interquartile range."
    )
    return finish(figure, f"learning_curves_{measure}", caption)


def confusion(counts: Mapping[str, np.ndarray], classes: Sequence[str], name: str, caption: str) -> Plot:
    names, many = [wrap(each, 20, lines=3) for each in classes], len(classes) > 3
    side, columns = (2.8, 2) if many else (1.35, 4)
    label = min(0.068 * max(len(line) for each in names for line in each.split("\n")), 1.5)
    turned = many or label > side / len(classes)
    titles = [wrap(each, int(side * 16)) for each in counts]
    edge = (label + 0.4, 0.45 + (0.05 * min(24, max(map(len, classes))) if turned else 0))
    gaps = 0.15, max(map(text_height, titles)) + 0.15
    figure, panels = panel_grid(len(counts), columns, (side, side), gaps, edge)
    size = min(8, 110 / len(classes))
    for index, (axes, title, matrix) in enumerate(zip(panels, titles, counts.values(), strict=True)):
        shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        edges = np.arange(len(classes) + 1) - 0.5
        axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), share in np.ndenumerate(shares) if len(classes) <= MOST_NUMBERED_CLASSES else []:
            if matrix[row].any():
                text = f"{np.round(matrix[row, column], 1):,g}\n{share:.0%}"
                ink = "white" if share > 0.6 else "black"
                axes.text(
                    column, row, text, ha="center", va="center", color=ink, size=min(7, 42 / len(classes))
                )
        first, last, ticks = index % columns == 0, index + columns >= len(panels), range(len(classes))
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if turned else {}
        across = [wrap(each, 24, lines=1) for each in classes] if turned else names
        axes.set_xticks(ticks if last else [], across if last else [], size=size, **slant)
        axes.set_yticks(ticks if first else [], names if first else [], size=size)
        axes.set(xlabel="Predicted" * last, ylabel="True" * first, ylim=(edges[-1], edges[0]))
        axes.set_title(title, pad=3)
        hide_frame(axes)
    return finish(figure, name, caption)


def gabor_filters(filters: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Plot:
    """Each arm's kernels (height, width, in, out), before and after training, and the change."""
    titles = [wrap(name, 100) for name in filters]
    gaps = 0.1, max(map(text_height, titles)) + 0.15
    figure, panels = panel_grid(len(filters), 1, (PAGE_WIDTH - 0.7, 0.66), gaps, (0.6, 0.1))
    for axes, title, (before, after) in zip(panels, titles, filters.values(), strict=True):
        rows = np.stack([before, after, after - before])[..., 0, :MOST_FILTERS].transpose(0, 3, 1, 2)
        peaks = np.abs(rows).max(axis=(2, 3), keepdims=True)
        peaks[:2] = peaks[:2].max(axis=0)
        tiles = np.pad(
            rows / np.maximum(peaks, 1e-12), [(0, 0), (0, 0), (0, 1), (0, 1)], constant_values=np.nan
        )
        axes.imshow(
            np.block([list(row) for row in tiles]), cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest"
        )
        step = tiles.shape[2]
        axes.set_yticks(np.arange(3) * step + step / 2 - 1, ["before", "after", "change"])
        axes.set(xticks=[], anchor="W")
        moved = np.linalg.norm(after - before) / max(float(np.linalg.norm(before)), 1e-12)
        axes.set_title(f"{title}: the kernels changed by {moved:.1%}", loc="left", pad=3)
        hide_frame(axes)
    caption = (
        f"Gabor filters of the first fit, before and after training. Up to {MOST_FILTERS} are shown, for the first "
        "input channel. Red is positive and blue is negative. Each change is magnified to fill the colour scale."
    )
    return finish(figure, "gabor_filters", caption)
