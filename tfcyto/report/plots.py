"""Figures in one style, for a page and for print. Importing this loads matplotlib.

with plot_style():
    figure = new_figure(6, 3)
    figure.subplots().plot(...)
    plot = finish(figure, "name", "Caption.")
"""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from tfcyto.files import atomic
from tfcyto.report.page import data_uri

DPI = 300
PAGE_WIDTH = 7.2  # inches
LINE = 0.135  # inches, of a line of text
PIXELS_PER_INCH_ON_SCREEN = 125
# Okabe and Ito's colours, which people with colour blindness can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a user's text is a dollar sign
    "text.usetex": False,
    "font.size": 8,
    "axes.titlesize": 8,
    "axes.titley": 1.0,  # saves measuring every tick to place the title
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": f"cycler(color={COLOURS})",
    "lines.linewidth": 1.2,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "savefig.bbox": None,
}


@dataclass(frozen=True)
class Plot:
    SUFFIXES = (".png", ".pdf")

    name: str  # of its files; never a user's text, unless through files.safe_name
    caption: str
    png: bytes
    pdf: bytes
    width: int  # on screen, in pixels

    @property
    def uri(self) -> str:
        return data_uri(self.png, "image/png")

    def save(self, folder: Path) -> None:
        for suffix, content in zip(self.SUFFIXES, (self.png, self.pdf), strict=True):
            with atomic(folder / f"{self.name}{suffix}") as partial:
                partial.write_bytes(content)


@contextmanager
def plot_style() -> Iterator[None]:
    with mpl.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def wrap(text: str, letters: int, lines: int = 5) -> str:
    """A user's text as a label."""
    return textwrap.fill(text, letters, max_lines=lines, placeholder="…", break_on_hyphens=False)


def text_height(text: str) -> float:
    return (text.count("\n") + 1) * LINE


def hide_frame(axes: Axes) -> None:
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def new_figure(width: float, height: float, layout: Literal["constrained"] | None = "constrained") -> Figure:
    """Sizes are in inches. With `layout=None` the caller places the axes, which draws twice as fast."""
    return Figure((width, height), dpi=DPI, layout=layout)


def panel_grid(
    count: int,
    columns: int,
    size: tuple[float, float],
    gaps: tuple[float, float],
    edge: tuple[float, float],
    margin: float | None = None,
) -> tuple[Figure, list[Axes]]:
    """Axes of one size in rows. `gaps` lie to the right of and above each, `edge` left of and below all.

    `margin` takes the place of the gaps at the figure's top and right.
    """
    columns = min(columns, count)
    rows = -(-count // columns)
    step = np.add(size, gaps)
    whole = step * (columns, rows) + edge - (0 if margin is None else np.subtract(gaps, margin))
    figure = new_figure(whole[0], whole[1], layout=None)
    corners = [step * (index % columns, rows - 1 - index // columns) + edge for index in range(count)]
    return figure, [figure.add_axes((*(corner / whole), *(size / whole))) for corner in corners]


def finish(figure: Figure, name: str, caption: str) -> Plot:
    """Draw the figure as a 300 dpi PNG and a PDF. Call it inside `plot_style`."""
    canvas, png, pdf = FigureCanvasAgg(figure), io.BytesIO(), io.BytesIO()
    canvas.draw()
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    image.save(png, "PNG", dpi=(DPI, DPI), compress_level=2)
    figure.set_layout_engine(None)
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    width = round(figure.get_figwidth() * PIXELS_PER_INCH_ON_SCREEN)
    return Plot(name, caption, png.getvalue(), pdf.getvalue(), width)
