"""`tfcyto audit`."""

from pathlib import Path
from typing import Any

import click

MOST_PRINTED = 10


@click.command()
@click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="A new folder for the page.  [default: audit]",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON. A page is then written only with --out.")
@click.option("--label", metavar="COLUMN", help="The column of labels.  [default: label]")
@click.option(
    "--group", metavar="COLUMN", help="The column of patients, or none.  [default: found by its heading]"
)
@click.option(
    "--group-pattern", metavar="REGEX", help="A regular expression that finds the patient in each path."
)
@click.option(
    "--bag",
    metavar="COLUMN",
    help="The column of slides, scans or patients, if each has one label; or auto. A table with only a slide_label "
    "or patient_label needs no --bag.",
)
@click.option("--exact-ids", is_flag=True, help="Ids such as 001 and 1 are different patients.")
@click.option(
    "--no-images",
    is_flag=True,
    help="Leave pictures, paths, ids and headings out of the page, so that it can be shared.",
)
def command(data: tuple[Path, ...], out: Path | None, as_json: bool, no_images: bool, **options: Any) -> None:
    """Check your data for copied images, leaks and shortcuts.

    Each DATA is a table of images or a folder of class folders. Give several to find images that they share.
    """
    from tfcyto.audit.run import audit_data
    from tfcyto.console import say
    from tfcyto.progress import note, warn
    from tfcyto.report.audit_text import copies_sentence, fault_names, findings_json, named_probe_sentence

    audit = audit_data(data, out=out, images=not no_images, **options)
    findings = audit.findings
    for path, why in list(findings.left_out.items())[:MOST_PRINTED]:
        note(f"Not audited: {path}: {why}")
    if as_json:
        click.echo(findings_json(findings))
    else:
        say(copies_sentence(findings.copy_sets))
        for copies in findings.copy_sets[:MOST_PRINTED]:
            paths = " = ".join(image.path for image in copies.images[:4]) + " …" * (len(copies.images) > 4)
            say(f"  {paths}" + (f"  ({faults})" if (faults := fault_names(copies)) else ""))
        if len(findings.copy_sets) > MOST_PRINTED:
            say(f"  and {len(findings.copy_sets) - MOST_PRINTED:,} more")
        for probe in findings.shortcuts:
            say(named_probe_sentence(probe))
    for text in audit.warnings:
        warn(text)
    if out or not as_json:
        note(f"Next: open {audit.page or audit.write_page(images=not no_images)}")
