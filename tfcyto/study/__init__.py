"""Planning and running studies. `kfold`, `train` and `external` are the commands of those names."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

if TYPE_CHECKING:
    from tfcyto.study.request import Command
    from tfcyto.study.run import StudyResult


class Options(TypedDict, total=False):
    data: str | Path | None
    out: str | Path | None
    overrides: Sequence[str]  # KEY=VALUE, as for --set
    workers: int | None
    ray: str | None


def kfold(config: str | Path | None = None, **options: Unpack[Options]) -> "StudyResult":
    return _run("kfold", config, **options)


def train(
    config: str | Path | None = None, final: bool = False, arm: str | None = None, **options: Unpack[Options]
) -> "StudyResult":
    return _run("train", config, final=final, arm=arm, **options)


def external(config: str | Path, **options: Unpack[Options]) -> "StudyResult":
    return _run("external", config, **options)


def _run(
    command: "Command",
    config: str | Path | None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    ray: str | None = None,
    final: bool = False,
    arm: str | None = None,
) -> "StudyResult":
    from tfcyto.study.request import make_request

    # The study file is checked before the slow imports, so that a slip in it is answered at once.
    request = make_request(command, config, data, out, overrides, final, arm)
    from tfcyto.study.run import run_study

    return run_study(request, workers, ray)
