"""`tfcyto export`."""

import os
from pathlib import Path

import click

from ._models import model_options


@click.command()
@model_options
@click.option(
    "--out",
    required=True,
    type=click.Path(path_type=Path),
    help="A new .onnx file, or a folder for a SavedModel.",
)
@click.option(
    "--format",
    type=click.Choice(["onnx", "savedmodel"], case_sensitive=False),
    help="[default: onnx if --out ends in .onnx, or else savedmodel]",
)
def command(
    models: tuple[Path, ...],
    arms: tuple[str, ...],
    train_sets: tuple[str, ...],
    out: Path,
    format: str | None,
) -> None:
    """Write a model as ONNX or a TensorFlow SavedModel, for use without tfcyto.

    The file is then loaded again, and its answers are compared with tfcyto's.
    """
    # A GPU rounds its convolutions more coarsely than the comparison allows.
    os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
    from tfcyto.console import say
    from tfcyto.errors import count
    from tfcyto.inference.export import export_model
    from tfcyto.inference.predictor import load_predictor
    from tfcyto.progress import note

    predictor = load_predictor(models, arms, train_set=train_sets)
    exported = export_model(predictor, out, format)
    mean = f", the mean of {count(len(predictor.members), 'model')}" * (len(predictor.members) > 1)
    say(f"Wrote {exported.path}{mean}.")
    say(f"Loaded again, its probabilities differ from tfcyto's by at most {exported.largest_difference:.1e}.")
    note(f"Next: {exported.description} gives its classes, and says how to prepare images for it.")
