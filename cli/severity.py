"""`tfcyto severity`."""

from typing import Any

import click

from ._options import PATH
from ._rule import aggregate_option


@click.command()
@click.option(
    "--model",
    "models",
    required=True,
    multiple=True,
    type=PATH,
    help="A saved model or a study folder. May be repeated.",
)
@click.option(
    "--data", required=True, type=PATH, help="A table of graded images, or a folder for each grade."
)
@click.option(
    "--strata", required=True, metavar="COLUMN", help="The column of grades. For folders, give `label`."
)
@click.option("--out", required=True, type=PATH, metavar="DIR", help="A new folder.")
@click.option("--arm", "arms", multiple=True, metavar="NAME", help="Show only this arm. May be repeated.")
@click.option(
    "--train-set",
    "train_sets",
    multiple=True,
    metavar="NAME",
    help="Show only this training set's models. May be repeated.",
)
@click.option(
    "--minmax", nargs=2, metavar="A B", help="Add the min-max ensemble of these two arms or curves."
)
@click.option(
    "--order", default="", metavar="A,B,C", help="The strata, mildest first, if their names give no order."
)
@click.option("--group", metavar="COLUMN", help="The column of patients, or none.  [default: patient]")
@click.option(
    "--bag",
    metavar="COLUMN",
    help="For a bag model: the column that forms the bags.  [default: as in the study]",
)
@click.option(
    "--positive", metavar="CLASS", help="The class whose probability is shown.  [default: the model's]"
)
@click.option(
    "--same-patients/--new-patients",
    default=True,
    help="Whether an id that the study also has is the same person.  [default: the same]",
)
@click.option("--exact-ids", is_flag=True, help="Patient ids such as 001 and 1 are different people.")
@aggregate_option
def command(order: str, **options: Any) -> None:
    """See whether models' probabilities rise with the grade of disease.

    There is a curve for each saved model, and for each arm and training set of a study.
    """
    from tfcyto.analysis.intervals import Estimate
    from tfcyto.console import say, show_table
    from tfcyto.inference.severity import score_severity
    from tfcyto.progress import note

    strata = [name.strip() for name in order.split(",") if name.strip()]
    severity = score_severity(order=strata, **options)
    for text in severity.cautions:
        say(text)
    for text in severity.notes:
        note(text)
    rows = severity.means.itertuples(index=False)
    cells = [(row.curve, row.stratum, row.patients, Estimate(row.mean, row.low, row.high)) for row in rows]
    show_table(["curve", "stratum", "patients", "probability"], cells, severity.caption)
    for sentence in severity.sentences():
        say(sentence)
    note(f"Next: open {severity.page}")
