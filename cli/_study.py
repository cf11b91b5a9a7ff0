"""What `kfold`, `train` and `external` share."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ._options import all_of

if TYPE_CHECKING:
    from tfcyto.study.request import Command
    from tfcyto.study.run import StudyResult

SOME_FITS_FAILED = 1

data_option = click.option(
    "--data", type=Path, metavar="PATH", help="A table of images, or a folder of class folders."
)

study_options = all_of(
    click.option("--config", metavar="FILE", help="A study file, or a ready one such as quick.yaml."),
    click.option(
        "--out", type=Path, metavar="DIR", help="The study's folder.  [default: runs/<study file's name>]"
    ),
    click.option(
        "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a setting; repeatable."
    ),
    click.option("--dry-run", is_flag=True, help="Show the arms, folds and disk needed, and train nothing."),
    click.option("--time", "timed", is_flag=True, help="A dry run that also estimates the study's length."),
    click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Run N fits at once, with Ray."),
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
    from tfcyto.study.request import StudyRequest

    if dry_run or timed:
        planned = study.dry_run(command, **asked)
        from ._dry_run import show_dry_run

        show_dry_run(planned, timed)
        return
    request = StudyRequest(command, **asked)
    from tfcyto.study.run import run_study

    _show_result(run_study(request, workers, ray), request.final)


def _show_result(result: "StudyResult", final: bool) -> None:
    from tfcyto.console import say
    from tfcyto.progress import note, warn

    from ._results import print_study_results

    folder, record, models = result.folder, result.folder.record, result.folder.models(final)
    if final:
        for key in (fit.key for fit in result.fits if fit.key in models):
            say(f"{key}: {models[key]}")
    elif result.report:
        note("")
        print_study_results(folder)
        say(f"The report is {result.report}")
    if result.failed:
        warn(result.describe_failures())
        sys.exit(SOME_FITS_FAILED)
    if models and record.design != "external":
        model = shlex.quote(str(folder.path)) + (" --arm ARM" if len(record.arms) > 1 else "")
        note(f"To use it on new images or slides: tfcyto predict --model {model} INPUT --out PATH")
