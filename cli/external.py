from typing import Any

import click

from ._study import run, study_options


@click.command()
@study_options
def command(**options: Any) -> None:
    """Train on each data set, and test on every other.

    The study file names them under `datasets`. The same command again goes on from where it stopped.
    """
    run("external", **options)
