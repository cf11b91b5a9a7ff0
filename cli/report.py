from pathlib import Path
from typing import Any

import click

from tfcyto.progress import note

from ._rule import by_option, grades_option, rule_options


@click.command(short_help="Write a study's report, with its tables and figures.")
@click.argument("folder", type=click.Path(path_type=Path), metavar="DIR")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The HTML file to write. Its tables and figures go in a folder with the same name. Default: DIR/report.html.",
)
@click.option(
    "--no-images", is_flag=True, help="Leave out patients' pictures and ids, so that you can share it."
)
@by_option
@rule_options
@grades_option
def command(folder: Path, out: Path | None, no_images: bool, by: tuple[str, ...], **rule: Any) -> None:
    """Write the report of the study in DIR, finished or still running.

    It is one HTML file that works offline. A folder beside it holds each table as CSV and LaTeX, each figure as
    PDF and PNG, and a methods paragraph.
    """
    from tfcyto import console
    from tfcyto.report.study import write_report

    page = write_report(folder, images=not no_images, out=out, by=by, **rule)
    console.say(str(page))
    note(f"Open it in a browser. Its tables and figures are in {page.with_suffix('')}.")
