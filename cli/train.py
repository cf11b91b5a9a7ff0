from typing import Any

import click

from ._study import data_option, run, study_options


@click.command()
@study_options
@data_option
@click.option("--final", is_flag=True, help="Train only the model to deploy, on all the data.")
@click.option("--arm", metavar="NAME", help="With --final: this arm alone.")
def command(**options: Any) -> None:
    """Run a study on a hold-out or given split, or train a final model.

    The split is the manifest's `split` column if it has one, and otherwise 80:10:10 by patient, drawn anew
    for each repeat. The same command again goes on from where it stopped.
    """
    run("train", **options)
