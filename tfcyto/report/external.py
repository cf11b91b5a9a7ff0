"""The report's section on an external study: the train × test matrix, as tables and a heat map."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from tfcyto.analysis.intervals import metric_range
from tfcyto.analysis.sources import Results
from tfcyto.analysis.transfer import Cell
from tfcyto.config.metrics import LOWER_IS_BETTER
from tfcyto.folder.study_folder import StudyFolder
from tfcyto.report.matrix import Matrix, study_matrix
from tfcyto.report.page import Section
from tfcyto.report.plots import PAGE_WIDTH, Plot, finish, hide_frame, new_figure, plot_style, wrap
from tfcyto.report.table import Table

CELL_WIDTH, CELL_HEIGHT, MARGIN, MOST_HEIGHT = 0.85, 0.65, 1.0, 9.0  # inches


def external_section(folder: StudyFolder, results: Results) -> Section | None:
    if folder.record.design != "external":
        return None
    matrix = study_matrix(folder, results)
    arms, limits = list(results.factors), metric_range(matrix.metric, len(folder.record.classes))
    columns, rows = _panels_that_fit(matrix)
    starts = range(0, len(arms), columns * rows)
    maps = [
        _heat_map(matrix, arms[at : at + columns * rows], limits, number) for number, at in enumerate(starts)
    ]
    by_class = matrix.by_class()
    drop = f"The drop in {matrix.measure}: how much worse a model does on another set than on its own held-out part."
    precision = (
        "Each class's precision and recall (95% CI). Precision depends on how common the class is in a set."
    )
    return Section(
        "Across data sets",
        [
            Table("external_matrix", matrix.caption, matrix.wide(), matrix.exact()),
            *maps,
            Table("external_drop", drop, matrix.drops(), matrix.exact().query("train_set != test_set")),
            *matrix.notes,
            Table(
                "external_by_class", precision, by_class, matrix.exact_by_class(), folded=len(by_class) > 16
            ),
        ],
    )


def _panel_size(matrix: Matrix) -> tuple[float, float]:
    return CELL_WIDTH * len(matrix.test_sets), CELL_HEIGHT * len(matrix.train_sets) + 0.45


def _panels_that_fit(matrix: Matrix) -> tuple[int, int]:
    """Across and down a printed page."""
    width, height = _panel_size(matrix)
    return max(1, int((PAGE_WIDTH - 2 * MARGIN) // width)), max(1, int(MOST_HEIGHT // height))


def _heat_map(matrix: Matrix, arms: list[str], limits: tuple[float, float], number: int) -> Plot:
    width, height = _panel_size(matrix)
    columns = min(_panels_that_fit(matrix)[0], len(arms))
    rows = -(-len(arms) // columns)
    with plot_style():
        figure = new_figure(columns * (width + 0.1) + 2 * MARGIN, rows * height + 0.45)
        panels = figure.subplots(rows, columns, squeeze=False, sharey=True).ravel()
        for axes, arm in zip(panels, arms, strict=False):
            image = _panel(axes, matrix, [cell for cell in matrix.cells if cell.arm == arm], limits)
            axes.set_title(wrap(arm, int(width * 16)))
        for axes in panels[len(arms) :]:
            axes.set_axis_off()
        figure.supxlabel("tested on", fontsize=8)
        figure.supylabel("trained on", fontsize=8)
        figure.colorbar(image, ax=list(panels), label=matrix.measure, aspect=14 * rows)
        caption = "The same matrix, with 95% intervals and the drop. An outlined cell is a model's own held-out part."
        return finish(figure, "external_matrix" + (f"_{number + 1}" if number else ""), caption)


def _panel(axes: Axes, matrix: Matrix, cells: list[Cell], limits: tuple[float, float]) -> AxesImage:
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
            axes.add_patch(
                Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, linewidth=1.5, clip_on=False)
            )
    axes.set_xticks(range(shape[1]), [wrap(name, 13) for name in matrix.test_sets])
    axes.set_yticks(range(shape[0]), [wrap(name, 13) for name in matrix.train_sets])
    hide_frame(axes)
    return image
