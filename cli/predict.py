"""`tfcyto predict`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from ._options import PATH, all_of, model_options, reading_options
from ._rule import rule_options

if TYPE_CHECKING:
    from tfcyto.inference.classify import ClassificationResult
    from tfcyto.inference.screening import ScreeningResult

_POSITIVE = click.FloatRange(0, min_open=True)
# Each is unset unless given, so that the defaults stand in `screen_slides` alone.
_SLIDE_OPTIONS: list[tuple[str, Any, str, str]] = [
    (
        "--slides slides_table",
        PATH,
        "TABLE",
        "a table of their patients and diagnoses. It can also join photographs.",
    ),
    (
        "--suspicious",
        lambda text: text.split(","),
        "A,B",
        "the classes to look for.  [default: the positive class]",
    ),
    (
        "--min-tiles --min-cells min_tiles",
        click.IntRange(1),
        "N",
        "a slide with fewer usable tiles or cells is inadequate.  [default: 50; less for one photograph]",
    ),
    ("--detector", PATH, "FILE", "find the cells with this detector.  [default: the model's own]"),
    ("--gallery", click.IntRange(1, 1000), "N", "how many tiles or cells to show.  [default: 24]"),
    ("--overlap", int, "N", "pixels that neighbouring tiles share.  [default: as in training]"),
    ("--min-sharpness", float, "X", "skip tiles that are less sharp than this.  [default: as in training]"),
    ("--slide-mpp", _POSITIVE, "X", "µm per pixel of photographs, and of slides that do not give their own."),
    ("--mpp", _POSITIVE, "X", "µm per pixel of the training images, if the model does not know it."),
    ("--tile-size", int, "N", "the training images' width in pixels, if the model does not know it."),
    ("--workers", click.IntRange(1, 256), "N", "threads that read tiles."),
]
slide_options = all_of(
    click.option(
        "--threshold-from-labels",
        is_flag=True,
        help="Slides: set the threshold on the labelled slides given here, in place of the study's.",
    ),
    click.option("--by-folder", is_flag=True, help="Slides: the photographs in each folder are one slide."),
    click.option(
        "--cells",
        is_flag=True,
        help="Slides: go cell by cell, with a model of ready-made images of single cells.",
    ),
    *(
        click.option(*names.split(), type=kind, metavar=metavar, help=f"Slides: {text}")
        for names, kind, metavar, text in _SLIDE_OPTIONS
    ),
)


@click.command()
@model_options
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, help="A new .csv file; for slides, a new folder.")
@click.option(
    "--ensemble",
    type=click.Choice(["mean", "minmax"], case_sensitive=False),
    default="mean",
    show_default=True,
    help="How to combine models. minmax takes the highest positive probability.",
)
@click.option("--tta", is_flag=True, help="Average over flips and quarter turns. Takes 8 times as long.")
@click.option("--threshold", type=float, help="An image, or a slide, is positive from this score up.")
@click.option("--patient-threshold", type=float, help="A patient is positive from this score up.")
@rule_options
@click.option(
    "--score",
    type=click.Choice(["all", "unseen", "none"], case_sensitive=False),
    default="all",
    show_default=True,
    help="Which labelled images get metrics. `all` stops if the model was trained on any of them.",
)
@reading_options
@slide_options
def command(**options: Any) -> None:
    """Classify images, or screen slides and photographs, with a saved model, a study's models or an ensemble.

    Each INPUT is an image, a folder of images or a manifest. Images with labels are also scored. A model
    that was trained on bags judges each slide, scan or patient as a whole, and gives each image's evidence.

    An INPUT can also be a whole slide or a folder of slides. The result is then a work list, with a page for
    each slide. With --slide-mpp, --slides or --by-folder, pictures are photographs from a microscope, and are
    screened like slides. A model that was trained on crops of cells screens cell by cell.
    """
    from tfcyto.inference.classify import ClassificationResult
    from tfcyto.inference.predict import predict

    result = predict(**options)
    if isinstance(result, ClassificationResult):
        _print_classification(result)
    else:
        _print_screening(result)


def _print_classification(result: "ClassificationResult") -> None:
    from tfcyto.console import say, show_table
    from tfcyto.inference.scores import scores_as_text
    from tfcyto.progress import note
    from tfcyto.wording import some_of

    if result.caution:
        say(result.caution)
    if result.scores is not None:
        shown = scores_as_text(result.scores).reset_index()
        show_table(list(shown), shown.to_numpy())
        say(result.remark)
    say(f"{result.totals} Wrote {some_of(result.files)}")
    if result.bags is not None:
        note(
            f"Next: {result.files[1]} has each patient's answer, and {result.files[0]} each image's evidence."
        )
        return
    note("Next: to see where the model looked, run `tfcyto gradcam` with the same model and inputs.")


def _print_screening(screened: "ScreeningResult") -> None:
    """The exit status is 1 if a slide could not be read."""
    from tfcyto.console import say, show_table
    from tfcyto.report.screening import FAILED
    from tfcyto.report.table import cell_text

    if screened.caution:
        say(screened.caution)
    shown = screened.shown
    show_table([name.replace("_", " ") for name in shown], shown.astype(object).map(cell_text).to_numpy())
    say(" ".join(screened.rule))
    if accuracy := screened.accuracy:
        show_table(accuracy.table.header, accuracy.table.rows, accuracy.table.caption)
        for line in accuracy.notes:
            say(line)
    say(f"For research, not for diagnosis. Open {screened.page}")
    if (shown["result"] == FAILED).any():
        sys.exit(1)
