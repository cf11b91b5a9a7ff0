from typing import Any

import click

from ._study import run, study_options


@click.command()
@study_options
def command(**options: Any) -> None:
    """Train on each data set, and test on all the others.

    The study file names the data sets under `datasets`. If the study is interrupted, run the same command again
    to continue it.
    """
    run("external", **options)
