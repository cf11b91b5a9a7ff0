"""`tfcyto embed`."""

import sys
from pathlib import Path
from typing import Any

import click

from ._next_study import BAG_STUDY, suggest_study
from ._options import PATH
from .tile import scale_options, slide_table_options, threads_option


@click.command()
@click.argument("data", metavar="DATA...", nargs=-1, required=True, type=PATH)
@click.option(
    "--out", required=True, type=PATH, help="FILE.h5 for one file, or a folder for one file for each slide."
)
@click.option(
    "--model",
    metavar="NAME",
    help=f"A name from `tfcyto models`, keras:NAME, or a .keras file.  [default: as in {BAG_STUDY}]",
)
@click.option("--weights", type=PATH, metavar="FILE", help="Local weights, in place of the pretrained ones.")
@click.option(
    "--size", type=int, metavar="N", help=f"Images are resized to this side.  [default: as in {BAG_STUDY}]"
)
@click.option(
    "--bag",
    metavar="COLUMN",
    help="The column whose values each get a file, or `folder`.  [default: the slide, scan or patient]",
)
@click.option("--microns", is_flag=True, help="Store positions in µm, as STAMP needs, and not in pixels.")
@click.option("--cells", is_flag=True, help="Find the nuclei, and use a crop centred on each.")
@click.option(
    "--detector", type=PATH, metavar="FILE", help="A file from `tfcyto detector`, to find the cells."
)
@click.option(
    "--tile-size",
    type=int,
    metavar="N",
    help="The side of a slide's tiles, in pixels.  [default: 256; for cells, 96]",
)
@scale_options
@slide_table_options
@threads_option
def command(data: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Compute a pretrained network's features for each image or tile, and store them as HDF5.

    DATA is images, a folder of images or a manifest. It may also be whole slides, which are read as by
    `tfcyto tile`, but no tile is saved. The options from --cells to --exact-ids are for whole slides.
    If it is interrupted, the same command continues where it stopped.
    """
    from tfcyto.console import say
    from tfcyto.data.bags import diagnosis_columns
    from tfcyto.inference.embedding.run import embed
    from tfcyto.progress import note
    from tfcyto.wording import some_of

    embedded = embed(data, out, **options)
    say(f"{embedded.path}: {embedded.overview().headline}")
    if embedded.failed:
        note(f"These slides have no file, for the reasons above: {some_of(embedded.failed, 20)}.")
        sys.exit(1)
    if embedded.path == out:
        return
    if diagnosis_columns(embedded.summary) or "label" in embedded.summary:
        suggest_study(BAG_STUDY, embedded.path, embedded.summary)
    else:
        note(
            "A study needs each slide's diagnosis, in a column `slide_label` of the manifest or the --slides table."
        )
