"""The whole-slide half of `tfcyto predict`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from tfcyto.inference.screening import ScreeningResult

_PATH, _POSITIVE = click.Path(path_type=Path), click.FloatRange(0, min_open=True)
# Each is unset unless given, so that the defaults stand in `screen_slides` alone.
_OPTIONS: list[tuple[str, Any, str, str]] = [
    ("--slides slides_table", _PATH, "TABLE", "their patients and labels, to score them."),
    (
        "--suspicious",
        lambda text: text.split(","),
        "A,B",
        "the classes to look for.  [default: the positive class]",
    ),
    ("--min-tiles", click.IntRange(1), "N", "fewer usable tiles are inadequate.  [default: 50]"),
    ("--gallery", click.IntRange(1, 1000), "N", "how many tiles to show.  [default: 24]"),
    ("--overlap", int, "N", "pixels that neighbouring tiles share.  [default: as in training]"),
    ("--min-sharpness", float, "X", "as in `tfcyto tile`.  [default: as in training]"),
    ("--slide-mpp", _POSITIVE, "X", "µm per pixel of those that do not give theirs."),
    ("--mpp", _POSITIVE, "X", "µm per pixel of the training images, if the model does not know it."),
    ("--tile-size", int, "N", "the training images' side, if the model does not know it."),
    ("--workers", click.IntRange(1, 256), "N", "threads that read tiles."),
]


def slide_options(command: Any) -> Any:
    for names, kind, metavar, text in reversed(_OPTIONS):
        command = click.option(*names.split(), type=kind, metavar=metavar, help=f"Slides: {text}")(command)
    text = "Slides: set the threshold on the labelled slides given here, in place of the study's."
    return click.option("--threshold-from-labels", is_flag=True, help=text)(command)


def print_screening(screened: "ScreeningResult") -> None:
    """The exit status is 1 if a slide could not be read."""
    from tfcyto.console import say, show_table
    from tfcyto.report.screening import FAILED
    from tfcyto.report.table import cell_text

    shown = screened.worklist[["rank", "slide", "result", "score", "suspicious_tiles", "tiles", "note"]]
    show_table([name.replace("_", " ") for name in shown], shown.astype(object).map(cell_text).to_numpy())
    say(" ".join(screened.rule))
    if accuracy := screened.accuracy:
        show_table(accuracy.table.header, accuracy.table.rows, accuracy.table.caption)
        for line in accuracy.notes:
            say(line)
    say(f"For research, not for diagnosis. Open {screened.page}")
    if (shown["result"] == FAILED).any():
        sys.exit(1)
