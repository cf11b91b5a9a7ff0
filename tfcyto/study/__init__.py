"""Planning and running studies. `kfold`, `train` and `external` are the commands of those names.

The study file is checked before the slow imports, so that a slip in it is answered at once.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from tfcyto.models.weights import without_downloads
from tfcyto.progress import Progress, reporting, warn
from tfcyto.study.request import Command, StudyRequest

if TYPE_CHECKING:
    from tfcyto.study.costs import DryRun
    from tfcyto.study.run import StudyResult


class Options(TypedDict, total=False):
    data: str | Path | None
    out: str | Path | None
    overrides: Sequence[str]  # KEY=VALUE, as for --set
    workers: int | None
    ray: str | None
    progress: Progress


def kfold(config: str | Path | None = None, **options: Unpack[Options]) -> "StudyResult":
    return _run("kfold", config, **options)


def train(
    config: str | Path | None = None, final: bool = False, arm: str | None = None, **options: Unpack[Options]
) -> "StudyResult":
    return _run("train", config, final=final, arm=arm, **options)


def external(config: str | Path, **options: Unpack[Options]) -> "StudyResult":
    return _run("external", config, **options)


def dry_run(
    command: Command, config: str | Path | None = None, *, progress: Progress = False, **asked: Any
) -> "DryRun":
    """What a command would do. It takes that command's `data`, `out`, `overrides`, `final` and `arm`."""
    with reporting(progress), without_downloads():
        request = StudyRequest(command, config, **asked)
        from tfcyto.study.costs import DryRun

        return DryRun(request)


def _run(
    command: Command,
    config: str | Path | None,
    workers: int | None = None,
    ray: str | None = None,
    progress: Progress = False,
    **asked: Any,
) -> "StudyResult":
    with reporting(progress):
        request = StudyRequest(command, config, **asked)
        from tfcyto.study.run import run_study

        result = run_study(request, workers, ray)
        if result.failed:
            warn(result.describe_failures())
    return result
