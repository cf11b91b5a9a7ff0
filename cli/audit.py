"""`tfcyto audit`."""

from pathlib import Path
from typing import Any

import click

MOST_PRINTED = 10


@click.command()
@click.argument("data", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="A new folder.  [default: audit]")
@click.option("--json", "as_json", is_flag=True, help="Print JSON. A page is then written only with --out.")
@click.option("--label", metavar="COLUMN", help="The label's column.  [default: label]")
@click.option("--group", metavar="COLUMN", help="The patient's column, or none.  [default: the likeliest]")
@click.option("--group-pattern", metavar="REGEX", help="Find the patient in each image's path instead.")
@click.option("--exact-ids", is_flag=True, help="Ids such as 001 and 1 are different patients.")
@click.option(
    "--no-images",
    is_flag=True,
    help="Write no pictures, paths, ids or remarks, so that the page can be shared.",
)
def command(data: tuple[Path, ...], out: Path | None, as_json: bool, no_images: bool, **options: Any) -> None:
    """Look for copies, leaks and shortcuts, before a reviewer does.

    Each DATA is a table of images or a folder of class folders. Give several to find images that they share.
    """
    from tfcyto.audit.run import audit_data
    from tfcyto.console import say
    from tfcyto.files import require_new
    from tfcyto.progress import note, warn
    from tfcyto.report.audit_text import copies_sentence, fault_names, findings_json, named_probe_sentence

    if out:
        require_new(out)  # before the long part
    audit = audit_data(data, **options)
    findings = audit.findings
    for text in findings.notes:
        note(text)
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
        note(f"Next: open {audit.write_page(out, images=not no_images)}")
