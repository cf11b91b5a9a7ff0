"""`tfcyto slices`."""

import sys
from pathlib import Path
from typing import Any

import click

from ._next_study import BAG_STUDY, suggest_study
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
    "--slice", "slice_number", type=int, metavar="N", help="Take slice N: 1 is at the feet, -1 at the head."
)
@click.option("--spread", type=int, metavar="N", help="Take N slices, spread evenly.")
@click.option(
    "--min-lung",
    default=0.0,
    metavar="X",
    help="Take only slices where lung is at least this share of the body.",
)
@click.option("--crop", default=1.0, metavar="X", help="Keep this share of each side, around the centre.")
@click.option("--class-folders", is_flag=True, help="The folders directly under each SOURCE are the labels.")
@click.option("--labels", type=PATH, metavar="TABLE", help="A table with a patient and a label column.")
@click.option(
    "--label-column",
    default="label",
    metavar="COLUMN",
    help="The column of that table that holds the labels.",
)
@column_option("--keep", help="Copy another column of that table. You can repeat this option.")
@column_option("--keep-anyway", help="Copy a column although it looks like names, dates or ids.")
@click.option(
    "--patient-from",
    type=click.Choice(["auto", "tag", "folder", "name"]),
    default="auto",
    help="Where the patient's id is. By default, DICOM's PatientID tag and a NIfTI file's name.",
)
@click.option(
    "--folder-depth",
    type=click.IntRange(0),
    metavar="N",
    help="Which folder is the patient: 1, the default, is directly under SOURCE or its class; 0 is SOURCE.",
)
@click.option(
    "--patient-pattern",
    metavar="REGEX",
    help="A regular expression that takes the id out of the tag or name.",
)
@click.option("--exact-ids", is_flag=True, help="Ids such as 007 and 7 are different patients.")
@click.option(
    "--site", default="", metavar="NAME", help="The hospital. The same id at two sites is two patients."
)
@click.option(
    "--key",
    type=PATH,
    metavar="FILE",
    help="The file that links pseudonyms to real ids.  [default: DIR-key.csv]",
)
@click.option(
    "--hu-offset",
    type=click.IntRange(-65536, 65536),
    metavar="N",
    help="Subtract N from scans that are otherwise refused as not in Hounsfield units.",
)
@click.option(
    "--workers",
    type=click.IntRange(1, 256),
    metavar="N",
    help="The number of scans to convert at the same time.",
)
def command(sources: tuple[Path, ...], out: Path, **options: Any) -> None:
    """Turn CT scans into PNG slices, and list them in a manifest. Patient ids become pseudonyms.

    Each SOURCE is a DICOM or NIfTI file, or a folder with any number of them at any depth.
    If it is interrupted, the same command continues where it stopped.
    """
    from tfcyto.console import say, show_table
    from tfcyto.ingest.slicing import slice_scans
    from tfcyto.progress import note
    from tfcyto.wording import count

    sliced = slice_scans(sources, out, **options)
    show_table(["label", *sliced.summary], sliced.summary.rename({"": "no label"}).itertuples())
    say(f"{sliced.manifest} lists {count(len(sliced.slices), 'slice')}.")
    note(f"{sliced.key} links the pseudonyms to the real ids. Keep it private, and apart from the images.")
    if sliced.problems:
        left_out = count(len(sliced.problems), "file or scan", "files or scans")
        note(f"Left out, for the reasons above: {left_out}.")
        sys.exit(1)
    if (sliced.slices["label"] == "").all():
        note(
            "The slices have no labels. To train on them, run the command again with --labels TABLE or --class-folders."
        )
    else:
        # The label is the patient's, and many slices of a scan may not show the disease.
        has_bags = sliced.slices["series"].duplicated().any()
        suggest_study(BAG_STUDY if has_bags else "quick.yaml", sliced.manifest, sliced.slices)
