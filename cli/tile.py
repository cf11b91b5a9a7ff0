"""`tfcyto tile`."""

import functools
import shlex
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from ._options import PATH

PREVIEW_OPTIONS = ("mpp", "magnification", "deepzoom_level", "slide_mpp", "size", "slides_table", "workers")

scale_option = functools.partial(click.option, type=click.FloatRange(0, min_open=True), metavar="X")
share_option = functools.partial(click.option, type=float, metavar="X")
column_option = functools.partial(click.option, multiple=True, metavar="COLUMN")
labels_option = functools.partial(click.option, multiple=True, metavar="LABEL")


@click.command()
@click.argument("sources", metavar="SLIDE...", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="The folder for tiles and manifest.csv.")
@scale_option("--mpp", help="µm per pixel of the tiles.  [default: 0.5]")
@scale_option("--magnification", help="The scale as an objective: 20 is --mpp 0.5.")
@click.option("--deepzoom-level", type=int, metavar="N", help="The scale as a level of DeepZoom's pyramid.")
@click.option("--preview", is_flag=True, help="Cut nothing: show one spot of each slide at several scales.")
@click.option("--size", default=256, show_default=True, metavar="N", help="A tile's side, in pixels.")
@click.option("--overlap", default=0, metavar="N", help="Pixels that neighbouring tiles share.")
@click.option("--format", "image_format", type=click.Choice(["png", "jpeg"], False), default="png")
@share_option("--min-sharpness", help="Drop tiles below it; 0 keeps all.  [default: 0.38]")
@scale_option("--slide-mpp", help="µm per pixel of slides that do not give theirs.")
@click.option(
    "--slides", "slides_table", type=PATH, metavar="TABLE", help="slide, patient, site, slide_label."
)
@column_option("--keep", help="Copy another column of that table. Repeatable.")
@column_option("--keep-anyway", help="Copy a column that looks like names, dates or ids.")
@click.option("--exact-ids", is_flag=True, help="Patient ids such as 007 and 7 are different people.")
@click.option("--annotations", type=PATH, help="A QuPath, ASAP or ImageScope file, or a folder of them.")
@share_option("--min-cover", help="The share of a tile that a region must cover.  [default: 0.5]")
@labels_option("--priority", help="The label that wins a conflict. Repeat it, worst first.")
@click.option("--unclassified", default="", metavar="LABEL", help="The label of annotations with no class.")
@labels_option(
    "--from-slide",
    help="Unannotated tiles of slides with this slide_label take it; `all` for every slide. Repeatable.",
)
@click.option(
    "--use-detections", is_flag=True, help="A person has checked the classes of QuPath's detections."
)
@click.option(
    "--relabel", is_flag=True, help="Forget the labels, patients and label options of earlier runs."
)
@click.option(
    "--workers", type=click.IntRange(1, 256), metavar="N", help="Threads.  [default: the cores, up to 8]"
)
def command(sources: tuple[Path, ...], out: Path, preview: bool, **options: Any) -> None:
    """Cut whole slides into tiles, and list them in a manifest.

    Each SLIDE is a whole slide, or a folder of them. Empty and blurred tiles are dropped.
    Run the command again to continue, to add slides or to apply new annotations.
    """
    from tfcyto.console import say, show_table
    from tfcyto.ingest.tiling import preview_slides, tile_slides
    from tfcyto.ingest.tiling.tile_labels import LabelRule
    from tfcyto.progress import note
    from tfcyto.wording import count, some_of

    if preview:
        for picture in preview_slides(sources, out, **{name: options[name] for name in PREVIEW_OPTIONS}):
            say(str(picture))
        note("Next: choose a scale, and run the command again with its --mpp and without --preview.")
        return
    rule = LabelRule(**{field.name: options.pop(field.name) for field in fields(LabelRule)})
    tiled = tile_slides(sources, out, rule=rule, **{k: v for k, v in options.items() if v is not None})
    summary = tiled.summary.assign(problem=tiled.summary["problem"].map(lambda text: text and "failed"))
    show_table([*summary.columns[:-1], ""], summary.itertuples(index=False))
    labels = tiled.tiles["label"].mask(tiled.tiles["label"] == "", "no label").value_counts()
    by_label = some_of((f"{name} {number:,}" for name, number in labels.items()), 20)
    say(f"{tiled.manifest} lists {count(len(tiled.tiles), 'tile')}" + (f": {by_label}." if by_label else "."))
    if conflicts := tiled.conflicts:
        note(f"Annotations conflict on {count(conflicts, 'tile')}, left unlabelled. --priority settles them.")
    note(f"See what was kept and dropped in {out / 'overviews'}.")
    if tiled.failed:
        note(f"Not tiled, for the reasons above: {some_of(tiled.failed, 20)}.")
    if tiled.failed or tiled.tiles.empty:
        sys.exit(1)
    manifest = shlex.quote(str(tiled.manifest))
    if (tiled.tiles["label"] == "").all():
        note(f"Next: give --annotations, or run `tfcyto label {manifest} --rater NAME --rater NAME`.")
    else:
        by_slide = " --set data.group=slide   (if each patient gave one slide)"
        group = "" if "patient" in tiled.tiles else by_slide
        note(f"Next: tfcyto kfold --config sam_vgg16.yaml --data {manifest}{group}")
