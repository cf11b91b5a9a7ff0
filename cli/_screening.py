"""The whole-slide half of `tfcyto predict`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from tfcyto.inference.predictor import Predictor

_POSITIVE = click.FloatRange(0, min_open=True)
# Each is unset unless given, so that the defaults stand in `screen_slides` alone.
_OPTIONS: dict[str, tuple[str, Any, str, str]] = {
    "slides_table": (
        "--slides",
        click.Path(path_type=Path),
        "TABLE",
        "their patients and labels, to score them.",
    ),
    "suspicious": ("--suspicious", str, "A,B", "the classes to look for.  [default: the positive class]"),
    "min_tiles": ("--min-tiles", click.IntRange(1), "N", "fewer usable tiles are inadequate.  [default: 50]"),
    "gallery": ("--gallery", click.IntRange(1, 1000), "N", "how many tiles to show.  [default: 24]"),
    "overlap": ("--overlap", int, "N", "pixels that neighbouring tiles share.  [default: as in training]"),
    "min_sharpness": ("--min-sharpness", float, "X", "as in `tfcyto tile`.  [default: as in training]"),
    "slide_mpp": ("--slide-mpp", _POSITIVE, "X", "µm per pixel of those that do not give theirs."),
    "mpp": ("--mpp", _POSITIVE, "X", "µm per pixel of the training images, if the model does not know it."),
    "tile_size": ("--tile-size", int, "N", "the training images' side, if the model does not know it."),
    "workers": ("--workers", click.IntRange(1, 256), "N", "threads that read tiles."),
}


def slide_options(command: Any) -> Any:
    for name, (flag, kind, metavar, text) in reversed(_OPTIONS.items()):
        command = click.option(flag, name, type=kind, metavar=metavar, help=f"Slides: {text}")(command)
    text = "Slides: set the threshold on the labelled slides given here, in place of the study's."
    return click.option("--threshold-from-labels", is_flag=True, help=text)(command)


def screen_if_slides(
    predictor: "Predictor",
    inputs: Sequence[Path],
    out: Path,
    options: dict[str, Any],
    patient_threshold: float | None,
) -> bool:
    """Takes the slide options out of `options`. False if the inputs are images."""
    from tfcyto.console import say, show_table
    from tfcyto.errors import UserError, some_of
    from tfcyto.ingest.tiling.slides import holds_slides

    given = {name: value for name in _OPTIONS if (value := options.pop(name)) is not None}
    if options.pop("threshold_from_labels"):
        given["threshold_from_labels"] = True
    others = [each for each in inputs if not holds_slides(each)]
    if len(others) == len(inputs):
        if given:
            flags = (_OPTIONS[name][0] if name in _OPTIONS else "--threshold-from-labels" for name in given)
            raise UserError(f"{some_of(flags)}: only for whole slides, and none is given.")
        return False
    if others := [each for each in others if each.exists()]:
        raise UserError(f"Slides are screened apart from images. Leave out {some_of(others)}.")
    if options["label"] or options["group"] or options["any_scale"]:
        raise UserError("--label, --group and --any-scale are for images. For slides, give a --slides table.")
    if patient_threshold is not None:
        raise UserError("--patient-threshold is for images. For slides, give --threshold.")
    if out.suffix.lower() == ".csv":
        raise UserError(f"--out is {out}, but screening writes several files. Give a new folder's name.")
    from tfcyto.inference.screening import screen_slides
    from tfcyto.report.screening import FAILED
    from tfcyto.report.table import cell_text

    if "suspicious" in given:
        given["suspicious"] = given["suspicious"].split(",")
    given |= {name: options[name] for name in ("new_patients", "exact_ids")}
    screened = screen_slides(predictor, inputs, out, **given)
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
    return True
