"""What `kfold`, `train` and `external` share."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import click

SOME_FITS_FAILED = 1

data_option = click.option(
    "--data", type=Path, metavar="PATH", help="A table of images, or a folder of class folders."
)


def study_options(function: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--config", metavar="FILE", help="A study file, or a ready one such as quick.yaml."),
        click.option(
            "--out", type=Path, metavar="DIR", help="The study's folder.  [default: runs/<study file's name>]"
        ),
        click.option(
            "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Change a setting; repeatable."
        ),
        click.option(
            "--dry-run", is_flag=True, help="Show the arms, folds and disk needed, and train nothing."
        ),
        click.option(
            "--time", "timed", is_flag=True, help="A dry run that also estimates the study's length."
        ),
        click.option(
            "--workers", type=click.IntRange(min=1), metavar="N", help="Run N fits at once, with Ray."
        ),
        click.option("--ray", metavar="ADDRESS", help="Run the fits on this Ray cluster."),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def run(
    command: Literal["kfold", "train", "external"],
    dry_run: bool,
    timed: bool,
    workers: int | None,
    ray: str | None,
    **asked: Any,
) -> None:
    if dry_run or timed:
        from tfcyto.models.weights import without_downloads
        from tfcyto.study.request import make_request

        with without_downloads():
            request = make_request(command, **asked)
        from tfcyto.study.dry_run import dry_run as show_plan

        show_plan(request, timed)
        return
    from tfcyto import study

    if getattr(study, command)(**asked, workers=workers, ray=ray).failed:
        sys.exit(SOME_FITS_FAILED)
