"""`tfcyto predict`."""

from pathlib import Path
from typing import Any

import click

from ._models import model_options, reading_options
from ._rule import rule_options
from ._screening import screen_if_slides, slide_options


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
def command(
    models: tuple[Path, ...],
    arms: tuple[str, ...],
    train_sets: tuple[str, ...],
    inputs: tuple[Path, ...],
    out: Path,
    ensemble: str,
    tta: bool,
    threshold: float | None,
    patient_threshold: float | None,
    target_sensitivity: float | None,
    aggregate: str | None,
    score: str,
    **reading: Any,
) -> None:
    """Classify images, or screen whole slides, with a saved model, a study's models or an ensemble.

    Each INPUT is an image, a folder of images or a manifest. Images with labels are also scored.
    Or each is a whole slide or a folder of them, and the result is a work list with a page for each.
    """
    from tfcyto.console import say
    from tfcyto.errors import count, some_of
    from tfcyto.inference.inputs import Reading
    from tfcyto.inference.predict import output_files, predict_images, write_predictions
    from tfcyto.inference.predictor import load_predictor
    from tfcyto.inference.progress import Progress
    from tfcyto.inference.scores import print_scores
    from tfcyto.progress import note

    predictor = load_predictor(
        models, arms, ensemble, tta, train_sets, threshold, target_sensitivity, aggregate
    )
    if screen_if_slides(predictor, inputs, out, reading, patient_threshold):
        return
    progress = Progress(output_files(out)["images"], predictor)
    predictions = predict_images(predictor, inputs, Reading(**reading), score, patient_threshold, progress)
    files = write_predictions(predictions, out)
    progress.finish()
    if predictor.threshold is not None:
        note(
            f"A new image is called {predictor.positive} from a probability of {predictor.threshold:.4g} up."
        )
    if predictions.rule:
        note(" ".join(predictions.rule))
    if predictions.scores is not None:
        print_scores(predictions.scores, predictions.remark)
    called = predictions.images["prediction"].value_counts()
    totals = some_of((f"{name} {number:,}" for name, number in called.items()), 10)
    say(f"Predicted {count(len(predictions.images), 'image')}: {totals}. Wrote {some_of(files)}")
    note("Next: `tfcyto gradcam` with the same model and inputs shows what the answers rest on.")
