"""Where fits run. A runner hands back outcomes; the study's own process commits them."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from tfcyto.device import start_keras, unused_gpu_warning
from tfcyto.errors import UserError
from tfcyto.progress import warn
from tfcyto.study.runners.private_ray import keep_ray_on_this_machine
from tfcyto.study.task import Outcome, StudyData, Task

if TYPE_CHECKING:
    from tfcyto.study.runners.ray_runner import RayRunner


class LocalRunner:
    """Runs fits one after another, in the study's own process."""

    def __init__(self, data: StudyData) -> None:
        device = start_keras()
        from tfcyto.study.worker import Worker

        if warning := unused_gpu_warning(device):
            warn(warning)
        self.device, self.workers, self._worker = str(device), 1, Worker(data, device)

    def run(self, tasks: list[Task], on_step: Callable[[Task, int], None]) -> Iterator[tuple[Task, Outcome]]:
        for task in tasks:
            yield task, self._worker.run(task, functools.partial(on_step, task))


def start_runner(
    data: StudyData, workers: int | None, ray: str | None
) -> AbstractContextManager["LocalRunner | RayRunner"]:
    if ray is None and workers in (None, 1):
        return nullcontext(LocalRunner(data))
    if ray is None:
        keep_ray_on_this_machine()
    try:
        from tfcyto.study.runners.ray_runner import RayRunner
    except ImportError:
        raise UserError('--workers and --ray need Ray. In tfcyto\'s folder: pip install ".[ray]"') from None
    return RayRunner(data, workers, ray).started()
