"""`tfcyto slices`."""

import shlex
import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from ._options import PATH
from .tile import column_option


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True, type=PATH)
@click.option(
    "--out", required=True, type=PATH, metavar="DIR", help="A folder for the slices and manifest.csv."
)
@click.option(
    "--window",
    default="lung",
    show_default=True,
    metavar="NAME",
    help="lung, mediastinum, soft-tissue, liver, bone, brain, or CENTRE,WIDTH in Hounsfield units.",
)
@click.option("--middle", is_flag=True, help="Take only the middle slice of each scan.")
@click.option(
    "--slice", "number", type=int, metavar="N", help="Take slice N: 1 is at the feet, -1 at the head."
)
@click.option("--spread", type=int, metavar="N", help="Take N slices, spread evenly.")
@click.option(
    "--min-lung", default=0.0, metavar="X", help="Take only slices where lung is this share of the body."
)
@click.option("--crop", default=1.0, metavar="X", help="Keep this share of each side, around the centre.")
@click.option("--class-folders", is_flag=True, help="The folders straight under each SOURCE are the labels.")
@click.option("--labels", type=PATH, metavar="TABLE", help="A table with a patient and a label column.")
@click.option("--label-column", default="label", metavar="COLUMN", help="That table's label column.")
@column_option("--keep", help="Copy another column of that table. Repeatable.")
@column_option("--keep-anyway", help="Copy a column that only seems to identify patients.")
@click.option(
    "--patient-from",
    "origin",
    type=click.Choice(["auto", "tag", "folder", "name"]),
    default="auto",
    help="Where the patient's id is. By default, DICOM's PatientID tag and a NIfTI file's name.",
)
@click.option(
    "--folder-depth",
    type=click.IntRange(0),
    metavar="N",
    help="Which folder is the patient: 1, the default, is straight under SOURCE or its class; 0 is SOURCE.",
)
@click.option("--patient-pattern", "pattern", metavar="REGEX", help="Picks the id out of the tag or name.")
@click.option("--exact-ids", is_flag=True, help="Ids such as 007 and 7 are different patients.")
@click.option("--site", default="", metavar="NAME", help="The hospital. One id at two sites is two patients.")
@click.option("--key", type=PATH, metavar="FILE", help="The key to the pseudonyms.  [default: DIR-key.csv]")
@click.option(
    "--hu-offset",
    type=click.IntRange(-65536, 65536),
    metavar="N",
    help="Subtract N from scans that are otherwise refused as not in Hounsfield units.",
)
@click.option("--workers", type=click.IntRange(1, 256), metavar="N", help="Scans converted at once.")
def command(sources: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Turn CT scans into PNG slices under pseudonyms, and list them in a manifest.

    Each SOURCE is a DICOM or NIfTI file, or a folder with any number of them at any depth.
    If it is interrupted, the same command goes on where it stopped.
    """
    from tfcyto.console import say, show_table
    from tfcyto.ingest.slicing import slice_scans
    from tfcyto.ingest.slicing.patients import PatientRule
    from tfcyto.ingest.slicing.windowing import SliceChoice
    from tfcyto.progress import note
    from tfcyto.wording import count

    selection = SliceChoice(**{field.name: options.pop(field.name) for field in fields(SliceChoice)})
    rule = PatientRule(**{field.name: options.pop(field.name) for field in fields(PatientRule)})
    sliced = slice_scans(sources, out, selection=selection, rule=rule, **options)
    show_table(["label", *sliced.summary], sliced.summary.rename({"": "no label"}).itertuples())
    say(f"{sliced.manifest} lists {count(len(sliced.slices), 'slice')}.")
    note(f"{sliced.key} says who each pseudonym is. Keep it apart from the images.")
    if sliced.problems:
        left_out = count(len(sliced.problems), "file or scan", "files or scans")
        note(f"Left out, for the reasons above: {left_out}.")
        sys.exit(1)
    if (sliced.slices["label"] == "").all():
        note("The slices have no labels. To train on them, convert with --labels TABLE or --class-folders.")
    else:
        note(f"Next: tfcyto kfold --config quick.yaml --data {shlex.quote(str(sliced.manifest))}")
