from typing import Any

import click

from ._study import data_option, run, study_options


@click.command()
@study_options
@data_option
def command(**options: Any) -> None:
    """Run a repeated k-fold study, split by patient.

    If the study is interrupted, run the same command again to continue it.
    """
    run("kfold", **options)
