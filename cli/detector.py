"""`tfcyto detector`."""

import shlex
from typing import Any

import click

from ._options import PATH
from .tile import positive_option


@click.command()
@click.argument("sources", metavar="SLIDE...", nargs=-1, required=True, type=PATH)
@click.option(
    "--annotations",
    required=True,
    type=PATH,
    help="The marked nuclei: a table with the columns slide, x and y, or QuPath, ASAP or ImageScope files.",
)
@click.option("--out", required=True, type=PATH, metavar="FILE", help="A new file, such as ours.safetensors.")
@click.option("--detector", type=PATH, metavar="FILE", help="The detector to adapt.  [default: tfcyto's own]")
@click.option("--from-scratch", is_flag=True, help="Start from ImageNet's weights, and not from a detector.")
@click.option(
    "--slides",
    "slides_table",
    type=PATH,
    metavar="TABLE",
    help="A table with the columns slide and patient, so that patients are held out whole.",
)
@positive_option(
    "--slide-mpp", help="The µm per pixel of photographs, and of slides that do not state their own."
)
@click.option("--exact-ids", is_flag=True, help="Patient ids such as 007 and 7 are different people.")
@click.option(
    "--partly-marked", is_flag=True, help="In photographs too, use only the area between the marks."
)
@click.option(
    "--use-detections", is_flag=True, help="Use QuPath's detections, because a person has checked them."
)
@click.option(
    "--steps", type=int, metavar="N", help="The training steps.  [default: 600, or 12,000 from scratch]"
)
@click.option("--seed", default=0, show_default=True, metavar="N", help="Decides which slides are held out.")
def command(**options: Any) -> None:
    """Train a detector of nuclei on the points that you marked, and test it on held-out slides.

    Each SLIDE is a whole slide or a photograph, or a folder of them. Mark every nucleus that should be found:
    in all of a photograph, or in a few regions of each whole slide.
    """
    from tfcyto.console import say, show_table
    from tfcyto.progress import note
    from tfcyto.training.detector.run import train_detector

    trained = train_detector(**options)
    overview, figures = trained.overview(), trained.figures()
    show_table(["", *figures.columns], figures.itertuples(), overview.headline)
    for line in [*overview.notes, *(f"{what}: {path}" for what, path in overview.files.items())]:
        say(line)
    if trained.is_better:
        note(f"Next: tfcyto tile SLIDE... --cells --detector {shlex.quote(str(trained.path))} --out cells")
