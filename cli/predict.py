"""`tfcyto predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ._models import model_options, reading_options
from ._rule import rule_options
from ._screening import print_screening, slide_options

if TYPE_CHECKING:
    from tfcyto.inference.classify import ClassificationResult


@click.command()
@model_options
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out", required=True, type=click.Path(path_type=Path), help="A new .csv file; for slides, a new folder."
)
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
    help="Which labelled images to score. `all` refuses if the model was trained on any.",
)
@reading_options
@slide_options
def command(**options: Any) -> None:
    """Classify images, or screen whole slides, with a saved model, a study's models or an ensemble.

    Each INPUT is an image, a folder of images or a manifest. Images with labels are also scored.
    Or each is a whole slide or a folder of them, and the result is a work list with a page for each.
    """
    from tfcyto.inference.predict import predict
    from tfcyto.inference.screening import ScreeningResult

    result = predict(**options)
    if isinstance(result, ScreeningResult):
        print_screening(result)
    else:
        _print_classification(result)


def _print_classification(result: "ClassificationResult") -> None:
    from tfcyto.analysis.intervals import Estimate
    from tfcyto.config.metrics import METRICS
    from tfcyto.console import say, show_table
    from tfcyto.inference.scores import SHOWN
    from tfcyto.progress import note
    from tfcyto.wording import count, some_of

    if result.scores is not None:
        sizes = result.scores.groupby("level", sort=False)["n"].first()
        cells = {
            (row.level, row.metric): str(Estimate(row.value, row.low, row.high)).removesuffix(
                " (no interval)"
            )
            for row in result.scores.itertuples()
        }
        header = ["Metric", *(f"By {level} ({size:,})" for level, size in sizes.items())]
        show_table(
            header, [[METRICS[name], *(cells[level, name] for level in sizes.index)] for name in SHOWN]
        )
        say(result.remark)
    called = result.images["prediction"].value_counts()
    totals = some_of((f"{name} {number:,}" for name, number in called.items()), 10)
    say(f"Predicted {count(len(result.images), 'image')}: {totals}. Wrote {some_of(result.files)}")
    note("Next: `tfcyto gradcam` with the same model and inputs shows what the answers rest on.")
