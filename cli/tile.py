"""`tfcyto tile`."""

import functools
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tfcyto.progress import note

from ._next_study import BAG_STUDY, suggest_study
from ._options import PATH, all_of

if TYPE_CHECKING:
    import pandas as pd

PREVIEW_OPTIONS = ("mpp", "magnification", "deepzoom_level", "slide_mpp", "size", "slides_table", "workers")

positive_option = functools.partial(click.option, type=click.FloatRange(0, min_open=True), metavar="X")
column_option = functools.partial(click.option, multiple=True, metavar="COLUMN")
labels_option = functools.partial(click.option, multiple=True, metavar="LABEL")

scale_options = all_of(
    positive_option("--mpp", help="The scale of the tiles, in µm per pixel.  [default: 0.5]"),
    positive_option("--magnification", help="The scale as an objective. 20 is the same as --mpp 0.5."),
    click.option("--deepzoom-level", type=int, metavar="N", help="The scale as a DeepZoom level."),
    positive_option("--slide-mpp", help="The µm per pixel of photographs, and of slides that state none."),
    click.option("--overlap", type=int, metavar="N", help="The pixels that neighbouring tiles share."),
    click.option(
        "--min-sharpness",
        type=float,
        metavar="X",
        help="Drop tiles that are less sharp. 0 keeps all.  [default: 0.38]",
    ),
)
slide_table_options = all_of(
    click.option(
        "--slides",
        "slides_table",
        type=PATH,
        metavar="TABLE",
        help="A table with the columns slide, patient, site and slide_label (the diagnosis). A photograph "
        "column joins photographs into slides.",
    ),
    column_option("--keep", help="Copy another column of that table. You can repeat this option."),
    column_option("--keep-anyway", help="Copy a column although it looks like names, dates or ids."),
    click.option("--exact-ids", is_flag=True, help="Patient ids such as 007 and 7 are different people."),
)
threads_option = click.option(
    "--workers",
    type=click.IntRange(1, 256),
    metavar="N",
    help="The number of threads.  [default: the cores, up to 8]",
)


@click.command()
@click.argument("sources", metavar="SLIDE...", nargs=-1, required=True, type=PATH)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="The folder for tiles and manifest.csv.")
@scale_options
@click.option(
    "--size", type=int, metavar="N", help="The side of a tile, in pixels.  [default: 256; a cell: 96]"
)
@click.option("--cells", is_flag=True, help="Find the nuclei, and cut a crop centred on each.")
@click.option("--detector", type=PATH, metavar="FILE", help="With --cells, a file from `tfcyto detector`.")
@click.option("--at-points", is_flag=True, help="Cut a crop centred on each point of --annotations.")
@click.option(
    "--preview", is_flag=True, help="Cut nothing, but draw one spot of each slide at several scales."
)
@click.option(
    "--format",
    "image_format",
    type=click.Choice(["png", "jpeg"], False),
    help="The tiles' format.  [default: png]",
)
@slide_table_options
@click.option(
    "--annotations",
    type=PATH,
    help="A QuPath, ASAP or ImageScope file, a folder of them, or a table of slide, x, y and label.",
)
@click.option(
    "--min-cover",
    type=float,
    metavar="X",
    help="The share of a tile that an outline must cover.  [default: 0.5]",
)
@labels_option("--priority", help="The label that wins when a tile has several. Repeat it, worst first.")
@click.option("--unclassified", default="", metavar="LABEL", help="The label of annotations with no class.")
@labels_option(
    "--from-slide",
    help="On slides with this diagnosis, tiles with no annotation take it as their label. You can repeat this "
    "option, or give `all`.",
)
@click.option(
    "--use-detections",
    is_flag=True,
    help="Use QuPath's detections, because a person has checked their classes.",
)
@click.option(
    "--relabel", is_flag=True, help="Forget the labels, patients and labelling options of earlier runs."
)
@threads_option
def command(sources: tuple[Path, ...], out: Path, preview: bool, **options: Any) -> None:
    """Cut slides or photographs into tiles or cells, and list them in a manifest.

    Each SLIDE is a whole slide, a photograph or a folder of them. Empty and blurred tiles are dropped.
    Run the command again to continue, to add slides or to apply new annotations.
    """
    from tfcyto.console import say, show_table
    from tfcyto.ingest.tiling import preview_slides, tile_slides
    from tfcyto.ingest.tiling.cell_locators import CELL_SIZE
    from tfcyto.wording import count, some_of

    given = {name: value for name, value in options.items() if value is not None}
    if preview:
        if options["cells"] or options["at_points"]:
            given.setdefault("size", CELL_SIZE)
        for picture in preview_slides(
            sources, out, **{name: given[name] for name in PREVIEW_OPTIONS if name in given}
        ):
            say(str(picture))
        note("Next: choose a scale, and run the command again with its --mpp and without --preview.")
        return
    tiled = tile_slides(sources, out, **given)
    summary = tiled.summary.assign(problem=tiled.summary["problem"].map(lambda text: text and "failed"))
    show_table([*summary.columns[:-1], ""], summary.itertuples(index=False))
    labels = tiled.tiles["label"].mask(tiled.tiles["label"] == "", "no label").value_counts()
    by_label = some_of((f"{name} {number:,}" for name, number in labels.items()), 20)
    say(
        f"{tiled.manifest} lists {count(len(tiled.tiles), tiled.noun)}"
        + (f": {by_label}." if by_label else ".")
    )
    if conflicts := tiled.conflicts:
        note(
            f"Annotations conflict on {count(conflicts, tiled.noun)}, so they have no label. "
            "Name the label that wins with --priority."
        )
    note(f"The pictures in {out / 'overviews'} show which {tiled.noun}s were kept.")
    if tiled.failed:
        note(f"These slides were not tiled, for the reasons above: {some_of(tiled.failed, 20)}.")
    if tiled.failed or tiled.tiles.empty:
        sys.exit(1)
    _suggest_next_step(tiled.tiles, tiled.manifest)


def _suggest_next_step(tiles: "pd.DataFrame", manifest: Path) -> None:
    from tfcyto.data.bags import FROM_SLIDE

    diagnoses = set(tiles.get("slide_label", ())) - {""}
    is_inherited = tiles["label_note"] == FROM_SLIDE
    has_own_labels = (tiles["label"][~is_inherited] != "").any()
    if len(diagnoses) > 1 and (not has_own_labels or diagnoses <= set(tiles["label"][is_inherited])):
        suggest_study(BAG_STUDY, manifest, tiles)
    elif has_own_labels:
        suggest_study("sam_vgg16.yaml", manifest, tiles)
    else:
        note(
            "A study needs labels of two or more classes. Run the command again with --annotations, or with "
            "--slides and a table that has each slide's diagnosis in `slide_label`. Or have raters label the tiles."
        )
        raters = "--rater A --rater B --classes normal,abnormal"
        note(f"Next: tfcyto label {shlex.quote(str(manifest))} {raters}")
