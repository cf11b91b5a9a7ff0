"""The options that `predict`, `gradcam` and `export` share."""

from collections.abc import Callable
from pathlib import Path

import click


def _all_of(*options: Callable) -> Callable:
    def decorate(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


model_options = _all_of(
    click.option(
        "--model",
        "models",
        multiple=True,
        required=True,
        type=click.Path(path_type=Path),
        help="A saved model or a study folder. Repeat it for an ensemble.",
    ),
    click.option("--arm", multiple=True, metavar="ARM", help="Which arm of a study that has several."),
    click.option(
        "--train-set",
        multiple=True,
        metavar="NAME",
        help="Which training set of an external study.",
    ),
)

reading_options = _all_of(
    click.option("--label", metavar="COLUMN", help="The label's column.  [default: as in the study]"),
    click.option(
        "--group", metavar="COLUMN", help="The patient's column, or none.  [default: as in the study]"
    ),
    click.option("--new-patients", is_flag=True, help="Patient ids that equal the study's are other people."),
    click.option("--exact-ids", is_flag=True, help="Patient ids such as 001 and 1 are different people."),
    click.option(
        "--any-scale", is_flag=True, help="Accept another µm per pixel or CT window than the model's."
    ),
)
