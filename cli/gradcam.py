"""`tfcyto gradcam`."""

from typing import Any

import click

from ._options import PATH, model_options, reading_options


@click.command()
@model_options
@click.argument("inputs", metavar="INPUT...", nargs=-1, type=PATH)
@click.option("--out", type=PATH, metavar="DIR", help="A new folder.")
@click.option(
    "--class", "class_name", metavar="CLASS", help="The class to explain.  [default: the predicted class]"
)
@click.option(
    "--layer", metavar="NAME", help="The layer to look at.  [default: the last with a map of at least 4 × 4]"
)
@click.option("--list-layers", is_flag=True, help="Print the layers that --layer can name, and stop.")
@reading_options
def command(list_layers: bool, **options: Any) -> None:
    """Show which parts of each image raised a class's score.

    Each INPUT is an image, a folder of images or a manifest.
    """
    if not list_layers and not (options["inputs"] and options["out"]):
        raise click.UsageError("Give one or more INPUTs, and --out DIR.")
    from tfcyto.console import say
    from tfcyto.inference import overlays
    from tfcyto.progress import note
    from tfcyto.wording import count

    if list_layers:
        layers = overlays.list_layers(options["models"], arm=options["arm"], train_set=options["train_set"])
        say("\n".join(layers))
        return
    result = overlays.gradcam(**options)
    say(f"Wrote overlays and raw maps of {count(len(result.maps), 'image')} to {options['out']}")
    note(f"Next: open {options['out'] / overlays.FIRST_SHEET}")
