"""`tfcyto gradcam`."""

from pathlib import Path
from typing import Any

import click

from ._models import model_options, reading_options


@click.command()
@model_options
@click.argument("inputs", metavar="INPUT...", nargs=-1, type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="A new folder.")
@click.option(
    "--class", "class_name", metavar="CLASS", help="The class to explain.  [default: the predicted]"
)
@click.option("--layer", metavar="NAME", help="The layer to look at.  [default: the last with 4 × 4 cells]")
@click.option("--list-layers", is_flag=True, help="Print the layers that --layer can name, and stop.")
@reading_options
def command(
    models: tuple[Path, ...],
    arms: tuple[str, ...],
    train_sets: tuple[str, ...],
    inputs: tuple[Path, ...],
    out: Path | None,
    class_name: str | None,
    layer: str | None,
    list_layers: bool,
    **reading: Any,
) -> None:
    """Show which parts of each image raised a class's score.

    Each INPUT is an image, a folder of images or a manifest.
    """
    if not list_layers and not (inputs and out):
        raise click.UsageError("Give one or more INPUTs, and --out DIR.")
    from tfcyto.console import say
    from tfcyto.errors import count
    from tfcyto.inference.inputs import Reading
    from tfcyto.inference.overlays import write_overlays
    from tfcyto.inference.predictor import load_predictor
    from tfcyto.progress import note

    predictor = load_predictor(models, arms, train_set=train_sets)
    if list_layers or out is None:
        engine, _ = predictor.engines.open(predictor.members[0].path)
        say("\n".join(engine.layers_with_maps()))
        return
    index = write_overlays(predictor, inputs, out, class_name, layer, Reading(**reading))
    say(f"Wrote overlays and raw maps of {count(len(index), 'image')} to {out}")
    note(f"Next: open {out / 'contact_sheet.png'}")
