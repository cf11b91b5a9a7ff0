"""The options of the commands that use saved models."""

from collections.abc import Callable
from pathlib import Path

import click

PATH = click.Path(path_type=Path)


def all_of(*options: Callable) -> Callable:
    def decorate(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


model_options = all_of(
    click.option(
        "--model",
        "models",
        multiple=True,
        required=True,
        type=PATH,
        help="A saved model or a study folder. Repeat it for an ensemble.",
    ),
    click.option("--arm", multiple=True, metavar="ARM", help="Which arm of a study that has several."),
    click.option(
        "--train-set", multiple=True, metavar="NAME", help="Which training set of an external study."
    ),
)

reading_options = all_of(
    click.option("--label", metavar="COLUMN", help="The column of labels.  [default: as in the study]"),
    click.option(
        "--group", metavar="COLUMN", help="The column of patients, or none.  [default: as in the study]"
    ),
    click.option(
        "--bag",
        metavar="COLUMN",
        help="For a bag model: the column that forms the bags.  [default: as in the study]",
    ),
    click.option(
        "--new-patients", is_flag=True, help="Patients with the same id as one in the study are other people."
    ),
    click.option("--exact-ids", is_flag=True, help="Patient ids such as 001 and 1 are different people."),
    click.option(
        "--any-scale",
        is_flag=True,
        help="Accept images with another µm per pixel or CT window than the model's.",
    ),
)
