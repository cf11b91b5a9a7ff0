"""What `kfold`, `train` and `external` share."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ._options import all_of

if TYPE_CHECKING:
    from tfcyto.study.preview import DryRun
    from tfcyto.study.request import Command
    from tfcyto.study.result import StudyResult

SOME_FITS_FAILED = 1

data_option = click.option(
    "--data",
    type=Path,
    metavar="PATH",
    help="A table of images or of feature files, or a folder of class folders.",
)

study_options = all_of(
    click.option("--config", metavar="FILE", help="A study file, or a ready one such as quick.yaml."),
    click.option(
        "--out", type=Path, metavar="DIR", help="The study's folder.  [default: runs/<study file's name>]"
    ),
    click.option(
        "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a setting. Can be repeated."
    ),
    click.option("--dry-run", is_flag=True, help="Show the arms, folds and disk space, and do not train."),
    click.option(
        "--time", "timed", is_flag=True, help="Like --dry-run, and also estimate the training time."
    ),
    click.option(
        "--workers",
        type=click.IntRange(min=1),
        metavar="N",
        help="Run N fits at once.  [default: as many as suit the cores and the memory]",
    ),
    click.option("--ray", metavar="ADDRESS", help="Run the fits on this Ray cluster."),
)


def run(
    command: "Command",
    dry_run: bool = False,
    timed: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    **asked: Any,
) -> None:
    from tfcyto import study

    if dry_run or timed:
        _show_dry_run(study.dry_run(command, time=timed, **asked))
    else:
        _show_result(getattr(study, command)(workers=workers, ray=ray, **asked))


def _show_dry_run(planned: "DryRun") -> None:
    from tfcyto.console import say, show_table

    for table, title in ((planned.arms, None), (planned.parts, planned.parts_title)):
        show_table(list(table), table.itertuples(index=False), title)
    say("\n".join(planned.costs))


def _show_result(result: "StudyResult") -> None:
    from tfcyto.console import say
    from tfcyto.progress import note

    from ._results import print_study_results

    folder, record = result.folder, result.folder.record
    if result.is_final:
        for key, file in folder.models(final=True).items():
            if file in result.models:
                say(f"{key}: {file}")
    elif result.report:
        note("")
        print_study_results(folder)
        say(f"The report is {result.report}")
    if result.failed:
        sys.exit(SOME_FITS_FAILED)
    if result.models and record.design != "external":
        model = shlex.quote(str(folder.path)) + (" --arm ARM" if len(record.arms) > 1 else "")
        inputs = "feature files" if record.feature_width else "images or slides"
        note(f"To use it on new {inputs}: tfcyto predict --model {model} INPUT --out PATH")
