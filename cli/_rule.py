"""The options that choose how patients are judged and results are divided, after training."""

from collections.abc import Callable

import click

aggregate_option = click.option(
    "--aggregate",
    metavar="RULE",
    help="How a patient's or a slide's images are combined into one score: auto, mean, max, top5, top10% or power4.  "
    "[default: as in the study]",
)
by_option = click.option(
    "--by",
    multiple=True,
    metavar="NAME",
    help="Add results by a setting (model.name) or by a column of the manifest (site). May be repeated.",
)
grades_option = click.option(
    "--grades",
    default="",
    metavar="A,B,C",
    help="The classes, mildest first, if their names do not give their order.",
)


def rule_options(command: Callable) -> Callable:
    target = click.option(
        "--target-sensitivity",
        type=float,
        metavar="X",
        help="Set the thresholds for this sensitivity, such as 0.95. Nothing is trained again.",
    )
    return aggregate_option(target(command))
