"""Where fits run. A runner hands back outcomes; the study's own process commits them."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Protocol

from tfcyto.device import start_keras, unused_gpu_warning
from tfcyto.errors import UserError
from tfcyto.progress import warn
from tfcyto.study.plan import Plan
from tfcyto.study.runners.shares import share_machine
from tfcyto.study.task import Outcome, StudyData, Task


class Runner(Protocol):
    workers: int

    @property
    def device(self) -> str: ...

    def run(
        self, tasks: list[Task], on_step: Callable[[Task, int], None]
    ) -> Iterator[tuple[Task, Outcome]]: ...

    def begin(self, job: Callable[[], None]) -> Callable[[], None]:
        """Begins a job that needs Keras, in a worker that already has it if there is one. The result waits for it."""


class LocalRunner:
    """Runs fits one after another, in the study's own process."""

    workers = 1

    def __init__(self, data: StudyData) -> None:
        self._data = data

    @functools.cached_property
    def device(self) -> str:
        if warning := unused_gpu_warning(start_keras()):
            warn(warning)
        return str(start_keras())

    def run(self, tasks: list[Task], on_step: Callable[[Task, int], None]) -> Iterator[tuple[Task, Outcome]]:
        device = start_keras()
        from tfcyto.study.worker import Worker

        worker = Worker(self._data, device)
        for task in tasks:
            yield task, worker.run(task, functools.partial(on_step, task))

    def begin(self, job: Callable[[], None]) -> Callable[[], None]:
        return job


def start_runner(plan: Plan, workers: int | None, ray: str | None) -> AbstractContextManager[Runner]:
    pending = len(plan.pending())
    if pending and ray is not None:
        try:
            from tfcyto.study.runners.ray_runner import RayRunner
        except ImportError:
            raise UserError('--ray needs Ray. In tfcyto\'s folder: pip install ".[ray]"') from None
        return RayRunner(plan.data, workers and min(workers, pending), ray).started()
    if pending and (shares := share_machine(plan.tasks, plan.data, workers)):
        from tfcyto.study.runners.process_runner import ProcessRunner

        return ProcessRunner(plan.data, replace(shares, workers=min(shares.workers, pending)))
    return nullcontext(LocalRunner(plan.data))
