"""Figures that set arms side by side. Call them inside `plot_style`."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from tfcyto.analysis.breakdowns import Cell
from tfcyto.analysis.intervals import ALPHA, metric_range
from tfcyto.analysis.pairs import Pair
from tfcyto.analysis.seeds import Ranking
from tfcyto.config.metrics import LOWER_IS_BETTER
from tfcyto.iterables import batched
from tfcyto.report.matrix import Matrix
from tfcyto.report.plots import COLOURS, PAGE_WIDTH, Plot, finish, hide_frame, new_figure, wrap
from tfcyto.report.wording import heading, p_text

LETTER = 0.066  # inches, of an average letter
LABEL_LETTERS = 44
CELL_WIDTH, CELL_HEIGHT, MARGIN, MOST_HEIGHT = 0.85, 0.65, 1.0, 9.0  # inches


def _rows(labels: Sequence[str], right: float = 0.25, top: float = 0.1) -> tuple[Figure, Axes]:
    """Axes with a labelled row for each of `labels`, from the top down."""
    lines = [label.split("\n") for label in labels]
    left = 0.3 + LETTER * max(len(line) for label in lines for line in label)
    height = len(labels) * (0.11 + 0.125 * max(map(len, lines))) + 0.2
    width, whole = min(PAGE_WIDTH, left + 4 + right), height + 0.45 + top
    figure = new_figure(width, whole, layout=None)
    axes = figure.add_axes((left / width, 0.45 / whole, (width - left - right) / width, height / whole))
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.locator_params(axis="x", nbins=6)
    axes.spines["left"].set_visible(False)
    return figure, axes


def forest(pairs: Sequence[Pair], measure: str, unit: str) -> Plot:
    """Pairs that all have one arm in common are drawn as differences from it."""
    common = [arm for arm in (pairs[0].a, pairs[0].b) if all(arm in (pair.a, pair.b) for pair in pairs)]
    signs = [-1 if common and pair.b == common[0] else 1 for pair in pairs]
    labels = [
        wrap(pair.b if sign > 0 else pair.a, LABEL_LETTERS)
        + ("" if common else "\n" + wrap(f"− {pair.a}", LABEL_LETTERS))
        for pair, sign in zip(pairs, signs, strict=True)
    ]
    figure, axes = _rows(labels, right=0.8)
    axes.axvline(0, color="#777777", linewidth=0.7)
    for row, (pair, sign) in enumerate(zip(pairs, signs, strict=True)):
        found, colour = pair.difference, COLOURS[pair.significant]
        axes.plot([sign * found.low, sign * found.high], [row, row], color=colour)
        fill = colour if pair.significant else "white"
        axes.plot(sign * found.value, row, "o", color=colour, markersize=4.5, markerfacecolor=fill)
        axes.text(1.03, row, f"p {p_text(pair.p, '= ')}", transform=axes.get_yaxis_transform(), va="center")
    axes.set_xlabel(f"difference in {measure}")
    caption = (
        f"Differences in {measure}{f' from {common[0]}' if common else ''}, with 95% confidence intervals over {unit}. "
        f"A filled point has a Holm-adjusted p-value under {ALPHA}."
    )
    return finish(figure, "forest", caption)


def box_plots(scores: pd.DataFrame, measure: str) -> Plot:
    runs = [scores[arm].dropna().to_numpy() for arm in scores]
    figure, axes = _rows([wrap(arm, LABEL_LETTERS) for arm in scores])
    axes.boxplot(
        runs, positions=range(len(runs)), orientation="horizontal", widths=0.6, manage_ticks=False,
        showfliers=False, medianprops={"color": COLOURS[1]},
    )  # fmt: skip
    rows = np.concatenate([row + np.linspace(-0.15, 0.15, len(own)) for row, own in enumerate(runs)])
    axes.plot(np.concatenate(runs), rows, ".", color=COLOURS[0], markersize=4.5, alpha=0.8, zorder=3)
    axes.set_xlabel(measure)
    caption = (
        "Variation over training seeds on the same data. Each dot is one repeat, as the mean over its folds."
    )
    return finish(figure, "box_plots", caption)


def nemenyi_map(ranking: Ranking) -> Plot:
    arms = list(ranking.mean_ranks.sort_values(kind="stable").index)
    values = ranking.nemenyi.loc[arms, arms].to_numpy(copy=True)
    np.fill_diagonal(values, np.nan)
    labels = [wrap(f"{place}. {arm}", LABEL_LETTERS - 8) for place, arm in enumerate(arms, 1)]
    figure, axes = _rows(labels, right=1.0)
    colours = ListedColormap(["#08468b", "#3787c0", "#9ecae1", "#eceff2"])
    edges, bounds = np.arange(len(arms) + 1) - 0.5, [0, 0.001, 0.01, ALPHA, 1.001]
    mesh = axes.pcolormesh(
        edges, edges, values, cmap=colours, norm=BoundaryNorm(bounds, 4), edgecolors="white", linewidth=0.5
    )
    for (row, column), p in np.ndenumerate(values) if len(arms) <= 7 else []:
        if row != column:
            ink = "white" if p < 0.01 else "black"
            axes.text(column, row, p_text(p), ha="center", va="center", size=7, color=ink)
    axes.set_xticks(range(len(arms)), [str(place + 1) for place in range(len(arms))], size=7)
    axes.set_xlabel("the same arms, by number")
    bar = figure.colorbar(mesh, cax=axes.inset_axes((1.03, 0.03, 0.03, min(0.94, 8 / len(arms)))))
    bar.set_ticks(bounds, labels=["0", "0.001", "0.01", f"{ALPHA}", "1"])
    bar.set_label("p")
    caption = "Nemenyi's p-value for each pair of arms, over training seeds on the same data. The best arm is first."
    return finish(figure, "nemenyi_map", caption)


def critical_difference(ranking: Ranking) -> Plot:
    """Demšar's diagram, with every name on the left so that long ones fit."""
    ranks, gap = ranking.mean_ranks.sort_values(kind="stable"), ranking.critical_difference
    values = ranks.to_numpy()
    reach = values.searchsorted(values + gap, "right") - 1
    # Of the runs of arms that end at the same one, only the longest gets a bar.
    lasts, firsts = np.unique(reach, return_index=True)
    bars = [(first, last) for first, last in zip(firsts, lasts, strict=True) if last > first]
    room = 0.2 + 0.08 * len(bars)
    labels = [wrap(f"{arm} ({rank:.2f})", LABEL_LETTERS) for arm, rank in ranks.items()]
    figure, axes = _rows(labels, top=room + 0.25)
    rows_per_inch = (len(ranks) + 0.2) / (axes.get_position().height * figure.get_figheight())
    top, left = -0.6 - room * rows_per_inch, 1 - 0.04 * len(ranks)
    for row, rank in enumerate(values):
        axes.plot([left, rank, rank], [row, row, top], color=COLOURS[0], linewidth=0.7, clip_on=False)
    for level, (first, last) in enumerate(bars):
        height = top + (0.12 + 0.08 * level) * rows_per_inch
        axes.plot(values[[first, last]], [height, height], color="black", linewidth=2.2, clip_on=False)
    axes.spines["bottom"].set_visible(False)
    axes.spines["top"].set(visible=True, position=("data", top), bounds=(1, len(ranks)))
    axes.xaxis.tick_top()
    axes.set(xlim=(left, len(ranks)), xticks=range(1, len(ranks) + 1, -(-len(ranks) // 12)))
    axes.set_xlabel(f"mean rank (critical difference {gap:.2f})")
    caption = (
        f"Critical-difference diagram of {ranking.repeats} repeats on the same data. Rank 1 is the best. "
        "A bar joins arms between which Nemenyi's test shows no difference."
    )
    return finish(figure, "critical_difference", caption)


def matrix_maps(matrix: Matrix, every_arm: Iterable[str], classes: int) -> Iterator[Plot]:
    """An external study's matrix as a heat map for each arm, with as many in a figure as fit a printed page."""
    limits = metric_range(matrix.metric, classes)
    width, height = CELL_WIDTH * len(matrix.test_sets), CELL_HEIGHT * len(matrix.train_sets) + 0.45
    across, down = max(1, int((PAGE_WIDTH - 2 * MARGIN) // width)), max(1, int(MOST_HEIGHT // height))
    caption = (
        f"{heading(matrix.measure)} by training set and test set, with 95% confidence intervals and the drop. In an "
        "outlined cell, the models were tested on the held-out part of their own data set."
    )
    for number, arms in enumerate(batched(iter(every_arm), across * down), 1):
        columns = min(across, len(arms))
        rows = -(-len(arms) // columns)
        figure = new_figure(columns * (width + 0.1) + 2 * MARGIN, rows * height + 0.45)
        panels = figure.subplots(rows, columns, squeeze=False, sharey=True).ravel()
        for axes, arm in zip(panels, arms, strict=False):
            image = _heat_map(axes, matrix, [cell for cell in matrix.cells if cell.arm == arm], limits)
            axes.set_title(wrap(arm, int(width * 16)))
        for axes in panels[len(arms) :]:
            axes.set_axis_off()
        figure.supxlabel("tested on", fontsize=8)
        figure.supylabel("trained on", fontsize=8)
        figure.colorbar(image, ax=list(panels), label=matrix.measure, aspect=14 * rows)
        yield finish(figure, "external_matrix" + f"_{number}" * (number > 1), caption)


def _heat_map(axes: Axes, matrix: Matrix, cells: list[Cell], limits: tuple[float, float]) -> AxesImage:
    shape = len(matrix.train_sets), len(matrix.test_sets)
    values = np.reshape([cell.score.value for cell in cells], shape)
    colours = "RdBu_r" if matrix.metric in LOWER_IS_BETTER else "RdBu"
    image = axes.imshow(values, cmap=colours, vmin=limits[0], vmax=limits[1], aspect="auto")
    for (row, column), cell in zip(np.ndindex(shape), cells, strict=True):
        score = cell.score
        lines = [
            *([] if np.isnan(score.low) else [f"{score.low:.2f} to {score.high:.2f}"]),
            *([f"drop {cell.drop.value:.2f}"] if cell.drop and not np.isnan(cell.drop.value) else []),
        ]
        ink = "white" if abs(np.interp(score.value, limits, (-1, 1))) > 0.56 else "black"
        value = "–" if np.isnan(score.value) else f"{score.value:.2f}"
        axes.text(column, row - 0.02, value, color=ink, ha="center", va="bottom", fontsize=10)
        axes.text(column, row + 0.03, "\n".join(lines), color=ink, ha="center", va="top", fontsize=6)
        if cell.drop is None:
            corner = column - 0.5, row - 0.5
            axes.add_patch(Rectangle(corner, 1, 1, fill=False, linewidth=1.5, clip_on=False))
    axes.set_xticks(range(shape[1]), [wrap(name, 13) for name in matrix.test_sets])
    axes.set_yticks(range(shape[0]), [wrap(name, 13) for name in matrix.train_sets])
    hide_frame(axes)
    return image
