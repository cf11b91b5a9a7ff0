"""Figures of how the models learnt and what they answered. Call them inside `plot_style`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tfcyto.analysis.evidence import Tested
from tfcyto.analysis.scoring import Cases
from tfcyto.report.plots import COLOURS, PAGE_WIDTH, Plot, finish, new_figure, wrap

GRID = np.linspace(0, 1, 201)
GREY = "#c4c9d0"
LINE = 0.135  # inches, of a line of text
MOST_NUMBERED_CLASSES, MOST_FILTERS = 10, 32


def _grid(
    count: int, columns: int, size: tuple[float, float], gaps: tuple[float, float], edge: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    """Axes of one size in rows. `gaps` lie to the right of and above each, `edge` left of and below all."""
    columns = min(columns, count)
    rows = -(-count // columns)
    step = np.add(size, gaps)
    whole = step * (columns, rows) + edge
    figure = new_figure(whole[0], whole[1], layout=None)
    corners = [step * (index % columns, rows - 1 - index // columns) + edge for index in range(count)]
    return figure, [figure.add_axes((*(corner / whole), *(size / whole))) for corner in corners]


def _tallest(texts: Sequence[str]) -> float:
    return LINE * max(text.count("\n") + 1 for text in texts)


def learning_curves(history: pd.DataFrame, measure: str) -> Plot:
    """`measure` is loss or accuracy. All the panels share their scales."""
    names = history["arm"] + (", on " + history["train_set"]).where(history["train_set"] != "", "")
    runs = dict(list(history.groupby(names, sort=False)))
    columns = min(len(runs), 4)
    width = min(3.0, (PAGE_WIDTH - 0.55) / columns - 0.15)
    titles = [wrap(name, int(width * 16)) for name in runs]
    height = 1.5 if len(runs) <= 4 else 0.95
    figure, panels = _grid(len(runs), columns, (width, height), (0.15, _tallest(titles) + 0.15), (0.55, 0.42))
    drawn = []
    for axes, title, fits in zip(panels, titles, runs.values(), strict=True):
        for part, label, colour in zip(
            ("train", "validation"), ("training", "validation"), COLOURS, strict=False
        ):
            values = fits[f"{part}_{measure}"].astype(float).replace([np.inf, -np.inf], np.nan).dropna()
            if len(values):
                spread = values.groupby(fits["epoch"]).quantile([0.25, 0.5, 0.75]).unstack()
                axes.plot(
                    spread.index,
                    spread[0.5],
                    color=colour,
                    label=label,
                    marker="." if len(spread) < 12 else "",
                )
                axes.fill_between(
                    spread.index, spread[0.25], spread[0.75], color=colour, alpha=0.18, linewidth=0
                )
                drawn.append(spread.to_numpy().ravel())
        axes.set_title(title, pad=3)
    shown = np.concatenate(drawn) if drawn else np.array([0, 1])
    # One exploding epoch must not flatten every curve.
    low, high = (
        shown.min(),
        min(shown.max(), 3 * np.quantile(shown, 0.9)) if measure == "loss" else shown.max(),
    )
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


def _curves(cases: Cases, index: int) -> np.ndarray | None:
    """One class's sensitivity at each false-positive rate of GRID, and its precision at each sensitivity."""
    scores, is_case = cases.probabilities[:, index], cases.labels == index
    if is_case.all() or not is_case.any():
        return None
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    found = np.cumsum(is_case[order])[ends]
    sensitivity, false_rate = found / is_case.sum(), (ends + 1 - found) / (~is_case).sum()
    precision = (found / (ends + 1))[sensitivity.searchsorted(np.maximum(GRID, 1e-9))]
    return np.array([np.interp(GRID, [0, *false_rate], [0, *sensitivity]), precision])


def mean_curves(tested: Tested, indices: Sequence[int]) -> np.ndarray | None:
    """Averaged over test parts, as the scores are, and then over the classes."""
    by_class = [
        [each for fit in tested.fits if (each := _curves(fit.cases, index)) is not None] for index in indices
    ]
    return np.mean([np.mean(each, axis=0) for each in by_class], axis=0) if all(by_class) else None


def curves(
    lines: Mapping[str, np.ndarray | None],
    coloured: Sequence[str],
    bands: pd.DataFrame | None,
    name: str,
    caption: str,
) -> Plot:
    """ROC and precision–recall curves, and calibration if there are `bands`. The lines not `coloured` are grey."""
    labels = [wrap(each, 50) for each in coloured]
    legend = _tallest(labels) * -(-len(labels) // 2) * 1.3 + 0.1
    figure, panels = _grid(2 if bands is None else 3, 3, (1.72, 1.72), (0.5, 0.25), (0.55, 0.42 + legend))
    handles = {}
    for each, line in lines.items():
        style: dict[str, Any] = {"color": GREY, "linewidth": 0.6, "zorder": 1}
        if each in coloured:
            style = {"color": COLOURS[coloured.index(each)], "zorder": 3}
        if line is not None:
            panels[0].plot([0, *GRID], [0, *line[0]], **style)
            panels[1].plot(GRID, line[1], **style)
        handles[each] = panels[0].plot([], [], **style)[0]
        if bands is not None and len(own := bands[bands["arm"] == each]):
            panels[2].plot(own["predicted"], own["mean"], marker="." * (each in coloured), **style)
            if each in coloured:
                panels[2].vlines(
                    own["predicted"], own["low"], own["high"], color=style["color"], alpha=0.4, linewidth=0.8
                )
    words = [
        ("ROC", "1 − specificity", "sensitivity"),
        ("Precision–recall", "sensitivity (recall)", "precision"),
        ("Calibration", "predicted probability", "observed share"),
    ]
    for axes, (title, across, up) in zip(panels, words, strict=False):
        axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        if up != "precision":
            axes.plot([0, 1], [0, 1], color="#777777", linewidth=0.6, linestyle=":", zorder=0)
    figure.legend([handles[each] for each in coloured], labels, loc="lower center", ncols=2)
    return finish(figure, name, caption)


def confusion_counts(tested: Tested, classes: int) -> np.ndarray:
    """True class by predicted class, over every fit."""
    pairs = np.concatenate([fit.cases.labels * classes + fit.cases.predicted for fit in tested.fits])
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def confusion(counts: Mapping[str, np.ndarray], classes: Sequence[str], caption: str) -> Plot:
    names, many = [wrap(name, 20, lines=2) for name in classes], len(classes) > 3
    side, columns = (2.6, 2) if many else (1.35, 4)
    label = min(0.068 * max(len(line) for name in names for line in name.split("\n")), 1.5)
    turned = many or label > side / len(classes)
    titles = [wrap(name, int(side * 16)) for name in counts]
    edge = (label + 0.4, 0.45 + (0.75 * label if turned else 0))
    figure, panels = _grid(len(counts), columns, (side, side), (0.15, _tallest(titles) + 0.15), edge)
    size = min(8, 110 / len(classes))
    for index, (axes, title, matrix) in enumerate(zip(panels, titles, counts.values(), strict=True)):
        shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        edges = np.arange(len(classes) + 1) - 0.5
        axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1)
        for (row, column), share in np.ndenumerate(shares) if len(classes) <= MOST_NUMBERED_CLASSES else []:
            if matrix[row].any():
                axes.text(
                    column,
                    row,
                    f"{share:.0%}",
                    ha="center",
                    va="center",
                    color="white" if share > 0.6 else "black",
                    size=7,
                )
        first, last, ticks = index % columns == 0, index + columns >= len(panels), range(len(classes))
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if turned else {}
        axes.set_xticks(ticks if last else [], names if last else [], size=size, **slant)
        axes.set_yticks(ticks if first else [], names if first else [], size=size)
        axes.set(xlabel="predicted" * last, ylabel="true" * first, ylim=(edges[-1], edges[0]))
        axes.set_title(title, pad=3)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return finish(figure, "confusion", caption)


def gabor_filters(filters: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Plot:
    """Each arm's kernels (height, width, in, out), before and after training, and the change."""
    titles = [wrap(name, 100) for name in filters]
    figure, panels = _grid(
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
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    caption = (
        f"Gabor filters of the first fit, before and after training: up to {MOST_FILTERS}, for the first input "
        "channel. Red is positive and blue negative. Each change is magnified to the full scale."
    )
    return finish(figure, "gabor_filters", caption)
