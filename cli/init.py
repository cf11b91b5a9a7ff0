import shlex
from pathlib import Path

import click


@click.command()
@click.argument("data", type=Path)
@click.option(
    "--out", type=Path, default="study.yaml", show_default=True, metavar="FILE", help="The file to write."
)
@click.option("--label", metavar="COLUMN", help="The column of labels, if it is not called label.")
def command(data: Path, out: Path, label: str | None) -> None:
    """Look at your data, and write a commented study file for it.

    DATA is a table of images or of feature files, or a folder of class folders. If the table has only a diagnosis
    for each slide or patient, the study learns from those.
    """
    from tfcyto.console import say
    from tfcyto.study.template import write_study_file
    from tfcyto.wording import some_of

    written = write_study_file(data, out, label)
    say(f"Wrote {out}, for {written.summary}: {some_of(written.classes, 12)}.")
    first = f"Fill in {' and '.join(written.to_do)} there, then" if written.to_do else "Next"
    say(f"{first}: tfcyto kfold --config {shlex.quote(str(out))} --dry-run")
