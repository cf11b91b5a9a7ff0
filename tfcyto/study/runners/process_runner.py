"""Running fits side by side, in worker processes on this machine."""

import itertools
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from typing import Any

# Unlike the standard library's, loky's processes do not run the user's script again as they start.
from loky.backend import get_context

from tfcyto.device import backend_name, visible_gpus
from tfcyto.errors import UserError
from tfcyto.events import Event
from tfcyto.progress import relay, warn
from tfcyto.study.runners.losses import MAX_LOSSES, too_many_losses
from tfcyto.study.runners.process_worker import Started, Stepped, serve
from tfcyto.study.runners.shares import THREADS_VARIABLE, Shares
from tfcyto.study.task import Outcome, StudyData, Task
from tfcyto.wording import count

LOST = object()


@dataclass(frozen=True)
class _Process:
    handle: Any
    connection: Connection


class ProcessRunner(ExitStack):
    """The workers start at once, so that they import TensorFlow while the study audits its images."""

    def __init__(self, data: StudyData, shares: Shares) -> None:
        super().__init__()
        self._data, self._threads, self.workers = data, shares.threads, shares.workers
        self._gpus = itertools.cycle(visible_gpus() or [None])
        self._relayed: set[Event] = set()
        self._new: list[_Process] = []  # those that have not yet been given the data
        self._device = ""
        self._processes = [self._start() for _ in range(self.workers)]

    @property
    def device(self) -> str:
        self._greet_new_workers()
        return f"{self._device}, in {count(self.workers, 'worker')} of {count(self._threads, 'thread')}"

    def run(self, tasks: list[Task], on_step: Callable[[Task, int], None]) -> Iterator[tuple[Task, Outcome]]:
        self._greet_new_workers()
        waiting, losses = deque(tasks), Counter[object]()
        running: dict[Connection, tuple[_Process, Task]] = {}

        def employ_idle_workers() -> None:
            for process in self._processes:
                if waiting and process.connection not in running:
                    running[process.connection] = process, (task := waiting.popleft())
                    _send(process, task)

        employ_idle_workers()
        while running:
            connection = wait(list(running))[0]
            process, task = running[connection]  # type: ignore[index]
            message = self._receive(process)
            if isinstance(message, Stepped):
                on_step(task, message.steps_done)
            elif message is LOST:
                del running[process.connection]
                losses[task.key] += 1
                if losses[task.key] > MAX_LOSSES:
                    raise too_many_losses(task.key, losses[task.key])
                waiting.appendleft(task)
                self._go_on_without(process, task)
                employ_idle_workers()
            elif isinstance(message, Outcome):
                del running[process.connection]
                employ_idle_workers()
                yield task, message
        for process in self._processes[1:]:
            _stop(process)

    def begin(self, job: Callable[[], None]) -> Callable[[], None]:
        process = self._processes[0]
        _send(process, job)

        def finish() -> None:
            while isinstance(message := self._receive(process), Event):
                pass
            if message is LOST:
                job()

        return finish

    def _start(self) -> _Process:
        threads = dict.fromkeys(
            (THREADS_VARIABLE, "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(self._threads)
        )
        environment = threads | {
            "TF_NUM_INTEROP_THREADS": str(self._threads),
            "KERAS_BACKEND": backend_name(),
            "PYTHONSAFEPATH": "1",  # or a file in the user's folder could stand in for a module
        }
        if gpu := next(self._gpus):
            environment["CUDA_VISIBLE_DEVICES"] = gpu
        context = get_context("loky")
        ours, theirs = context.Pipe()
        handle = context.Process(target=serve, args=(theirs, os.getpid()), env=environment, daemon=True)
        handle.start()
        theirs.close()
        self.callback(_stop, process := _Process(handle, ours))
        self._new.append(process)
        return process

    def _greet_new_workers(self) -> None:
        while self._new:
            self._device = self._greet(self._new.pop(0))

    def _greet(self, process: _Process) -> str:
        """Waits until the worker is up, and gives it the study's data."""
        while not isinstance(message := self._receive(process), Started):
            if message is LOST:
                raise UserError(
                    "A worker process stopped while it was starting, perhaps for lack of memory. Run the same "
                    "command again with --workers 1."
                )
        _send(process, self._data)
        return message.device

    def _go_on_without(self, lost: _Process, task: Task) -> None:
        """The usual cause is a lack of memory, so only the last worker is replaced."""
        _stop(lost)
        self._processes.remove(lost)
        if not self._processes:
            self._processes.append(self._start())
            self._greet_new_workers()
        warn(
            f"{task.key}: its worker was lost, perhaps for lack of memory. The study continues from the fit's "
            f"checkpoint, with {count(len(self._processes), 'worker')}."
        )

    def _receive(self, process: _Process) -> object:
        try:
            message = process.connection.recv()
        except (EOFError, ConnectionError):
            return LOST
        if isinstance(message, Exception):
            raise message
        if isinstance(message, Event) and message not in self._relayed:
            if message.task:  # a bar, whose number is unique only within its own process
                message = replace(message, task=hash((process.handle.pid, message.task)))
            else:  # every worker has the same things to say
                self._relayed.add(message)
            relay(message)
        return message


def _send(process: _Process, message: object) -> None:
    with suppress(ConnectionError):  # the next read shows that the worker is lost
        process.connection.send(message)


def _stop(process: _Process) -> None:
    process.handle.terminate()
    process.handle.join()
    process.connection.close()
