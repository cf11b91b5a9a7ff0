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

    DATA is a table of images, or a folder of class folders.
    """
    from tfcyto.study.starter import write_study_file

    write_study_file(data, out, label)
