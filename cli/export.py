"""`tfcyto export`."""

from typing import Any

import click

from ._options import PATH, model_options


@click.command()
@model_options
@click.option("--out", required=True, type=PATH, help="A new .onnx file, or a folder for a SavedModel.")
@click.option(
    "--format",
    type=click.Choice(["onnx", "savedmodel"], case_sensitive=False),
    help="[default: onnx if --out ends in .onnx, or else savedmodel]",
)
def command(**options: Any) -> None:
    """Write a model as ONNX or a TensorFlow SavedModel, for use without tfcyto.

    The file is then loaded again, and its answers are compared with tfcyto's.
    """
    from tfcyto.console import say
    from tfcyto.inference.export import export_model
    from tfcyto.progress import note
    from tfcyto.wording import count

    exported = export_model(**options)
    mean = f", the mean of {count(exported.models, 'model')}" if exported.models > 1 else ""
    say(f"Wrote {exported.path}{mean}.")
    say(f"In a test, its probabilities differed from tfcyto's by at most {exported.largest_difference:.1e}.")
    note(f"Next: {exported.description} gives its classes, and says how to prepare images for it.")
