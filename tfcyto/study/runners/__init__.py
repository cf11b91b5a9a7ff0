"""Where fits run. A runner hands back outcomes; the study's own process commits them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

from tfcyto.errors import UserError
from tfcyto.study.runners.local import LocalRunner
from tfcyto.study.runners.private_ray import keep_ray_on_this_machine
from tfcyto.study.task import Outcome, StudyData, Task


class Runner(Protocol):
    device: str
    workers: int

    def run(
        self, tasks: list[Task], on_step: Callable[[Task, int], None]
    ) -> Iterator[tuple[Task, Outcome]]: ...


def start_runner(data: StudyData, workers: int | None, ray: str | None) -> AbstractContextManager[Runner]:
    if ray is None and workers in (None, 1):
        return nullcontext(LocalRunner(data))
    if ray is None:
        keep_ray_on_this_machine()
    try:
        from tfcyto.study.runners.ray_runner import RayRunner
    except ImportError:
        raise UserError('--workers and --ray need Ray. In tfcyto\'s folder: pip install ".[ray]"') from None
    return RayRunner(data, workers, ray).started()
