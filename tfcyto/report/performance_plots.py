"""Figures of how the models learnt and what they answered. Call them inside `plot_style`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from tfcyto.report.plots import (
    COLOURS,
    LINE,
    PAGE_WIDTH,
    Plot,
    finish,
    hide_frame,
    line_count,
    panel_grid,
    wrap,
)

MOST_NUMBERED_CLASSES, MOST_FILTERS = 10, 32


def _tallest(texts: Sequence[str]) -> float:
    return LINE * max(line_count(text) for text in texts)


def learning_curves(history: pd.DataFrame, measure: str) -> Plot:
    """`measure` is loss or accuracy. All the panels share their scales."""
    names = history["arm"] + (", on " + history["train_set"]).where(history["train_set"] != "", "")
    runs = dict(list(history.groupby(names, sort=False)))
    columns = min(len(runs), 4)
    width = min(3.0, (PAGE_WIDTH - 0.55) / columns - 0.15)
    titles = [wrap(name, int(width * 16)) for name in runs]
    height = 1.5 if len(runs) <= 4 else 0.95
    figure, panels = panel_grid(
        len(runs), columns, (width, height), (0.15, _tallest(titles) + 0.15), (0.55, 0.42)
    )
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
        f"Training and validation {measure}: median and middle half of the fits that reached each epoch."
    )
    return finish(figure, f"learning_curves_{measure}", caption)


def confusion(counts: Mapping[str, np.ndarray], classes: Sequence[str], name: str, caption: str) -> Plot:
    names, many = [wrap(each, 20, lines=3) for each in classes], len(classes) > 3
    side, columns = (2.8, 2) if many else (1.35, 4)
    label = min(0.068 * max(len(line) for each in names for line in each.split("\n")), 1.5)
    turned = many or label > side / len(classes)
    titles = [wrap(each, int(side * 16)) for each in counts]
    edge = (label + 0.4, 0.45 + (0.05 * min(24, max(map(len, classes))) if turned else 0))
    figure, panels = panel_grid(len(counts), columns, (side, side), (0.15, _tallest(titles) + 0.15), edge)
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
    figure, panels = panel_grid(
        len(filters), 1, (PAGE_WIDTH - 0.7, 0.66), (0.1, _tallest(titles) + 0.15), (0.6, 0.1)
    )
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
        f"Gabor filters of the first fit, before and after training: up to {MOST_FILTERS}, for the first input "
        "channel. Red is positive and blue negative. Each change is magnified to the full scale."
    )
    return finish(figure, "gabor_filters", caption)
