import json
from pathlib import Path
from typing import Any

import click

from ._rule import by_option, grades_option, rule_options


@click.command(short_help="Would one arm beat another on new patients?")
@click.argument("sources", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="SOURCE...")
@click.option(
    "--metric",
    help="What to compare by, such as auc, accuracy or mcc. Default: the study's choice, or else auc.",
)
@click.option(
    "--level",
    type=click.Choice(["patient", "image", "slide", "scan", "bag", "group"], case_sensitive=False),
    help="Score each patient (also called group), each image or, in a study of bags, each slide, scan or bag. "
    "Default: the study's choice, or else image; but patient if images have no labels of their own.",
)
@click.option("--baseline", metavar="ARM", help="Test the other arms against this one only.")
@by_option
@click.option("--positive", metavar="CLASS", help="The class that sensitivity refers to.")
@rule_options
@grades_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON in place of tables.")
def command(sources: tuple[Path, ...], as_json: bool, **choices: Any) -> None:
    """Say whether one arm would beat another on new patients.

    It also prints sensitivity, specificity and other clinical results, and tests over training seeds.

    \b
    A SOURCE is one of:
      a study folder;
      a table of predictions: arm, repeat, fold, path, group, label, p_<class>;
      a table of scores: arm, repeat and a column for each metric.
    """
    from tfcyto.analysis.compare import compare
    from tfcyto.report.terminal import full_comparison

    from ._results import print_blocks

    comparison = compare(sources, **choices)
    if as_json:
        click.echo(json.dumps(comparison.to_dict(), indent=2))
    else:
        print_blocks(full_comparison(comparison, comparison.by))
