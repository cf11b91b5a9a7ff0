"""`tfcyto audit`."""

import itertools
from pathlib import Path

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
def command(
    data: tuple[Path, ...],
    out: Path | None,
    as_json: bool,
    no_images: bool,
    exact_ids: bool,
    **columns: str | None,
) -> None:
    """Look for copies, leaks and shortcuts, before a reviewer does.

    Each DATA is a table of images or a folder of class folders. Give several to find images that they share.
    """
    from tfcyto.audit import findings as results
    from tfcyto.audit.run import audit_data
    from tfcyto.audit.sharing import Aliases
    from tfcyto.console import say
    from tfcyto.files import require_new
    from tfcyto.progress import note, warn

    if out:
        require_new(out)
    audit = audit_data(data, exact_ids=exact_ids, **columns)
    findings = audit.findings
    for text in findings.notes:
        note(text)
    for path, why in itertools.islice(findings.left_out.items(), MOST_PRINTED):
        note(f"Not audited: {path}: {why}")
    if as_json:
        click.echo(results.as_json(findings))
    else:
        say(findings.copies_sentence())
        for copies in findings.copy_sets[:MOST_PRINTED]:
            paths = " = ".join(image.path for image in copies.images[:4]) + " …" * (len(copies.images) > 4)
            say(f"  {paths}" + (f"  ({'; '.join(copies.faults)})" if copies.faults else ""))
        if len(findings.copy_sets) > MOST_PRINTED:
            say(f"  and {len(findings.copy_sets) - MOST_PRINTED:,} more")
        for probe in findings.shortcuts:
            say(probe.named_sentence)
    for text in findings.warnings:
        warn(text)
    if out or not as_json:
        from tfcyto.report.audit import write_audit

        names = (Path("audit" if number == 1 else f"audit-{number}") for number in itertools.count(1))
        out = out or next(name for name in names if not name.exists())
        page = write_audit(out, findings, audit.mean_images, None if no_images else audit.files.__getitem__)
        if no_images and (key := Aliases(findings).key):
            note(f"These could name a patient, so the page numbers them: {'; '.join(key)}.")
        note(f"Next: open {page}")
