"""Running fits one after another, in the study's own process."""

import functools
from collections.abc import Callable, Iterator

from tfcyto.device import start_keras, unused_gpu_warning
from tfcyto.progress import warn
from tfcyto.study.task import Outcome, StudyData, Task


class LocalRunner:
    def __init__(self, data: StudyData) -> None:
        device = start_keras()
        from tfcyto.study.worker import Worker

        if warning := unused_gpu_warning(device):
            warn(warning)
        self.device, self.workers, self._worker = str(device), 1, Worker(data, device)

    def run(self, tasks: list[Task], on_step: Callable[[Task, int], None]) -> Iterator[tuple[Task, Outcome]]:
        for task in tasks:
            yield task, self._worker.run(task, functools.partial(on_step, task))
