from typing import Any

import click

from ._study import data_option, run, study_options


@click.command()
@study_options
@data_option
@click.option("--final", is_flag=True, help="Train only the final model, on all the patients.")
@click.option("--arm", metavar="NAME", help="With --final, train only this arm.")
def command(**options: Any) -> None:
    """Run a study on a hold-out or given split, or train a final model.

    The split is the table's column `split` if it has one. Otherwise each repeat draws 80% of the patients for
    training, 10% for validation and 10% for testing. If the study is interrupted, run the same command again to
    continue it.
    """
    run("train", **options)
