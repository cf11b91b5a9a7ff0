"""Running fits on Ray's workers, on a cluster that shares its storage."""

import logging
import math
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tfcyto import __version__
from tfcyto.device import backend_name, start_keras, unused_gpu_warning
from tfcyto.errors import UserError
from tfcyto.progress import note, warn
from tfcyto.study.runners.losses import MAX_LOSSES, too_many_losses
from tfcyto.study.task import Outcome, StudyData, Task
from tfcyto.wording import count

WAIT_NOTE_SECONDS = 120
PASSED_ON = ("TFCYTO_CACHE", "HF_HOME", "HF_HUB_CACHE")


class RemoteWorker:
    """Lives for the whole study, and so keeps its traces from one fit to the next."""

    def __init__(self, data: StudyData) -> None:
        self.data = data
        self.worker: Any = None

    def start(self, version: str) -> tuple[str, str | None]:
        if version != __version__:
            raise UserError(
                f"A Ray node has tfcyto {__version__}, but this machine has {version}. Install the same version "
                "on all of them."
            )
        device = start_keras()
        from tfcyto.study.worker import Worker

        self.worker = self.worker or Worker(self.data, device)
        return str(device), unused_gpu_warning(device)

    def run(self, task: Task) -> Outcome:
        study = next(folder for folder in task.folder.parents if folder.name == "fits")
        inputs = [pixels.shards[0] for pixels in self.data.pixels.values()]
        inputs += [self.data.features.files[0].path] if self.data.features else []
        for path in (study, *inputs):
            if not path.exists():
                raise UserError(
                    f"A Ray node cannot see {path}. Put --out, TFCYTO_CACHE and any feature files on storage "
                    "that every node has at the same path."
                )
        self.start(__version__)
        return self.worker.run(task)


class RayRunner:
    def __init__(self, data: StudyData, workers: int | None, address: str) -> None:
        self._data, self._address, self._asked = data, address, workers
        self._actors: list[Any] = []

    @contextmanager
    def started(self) -> Iterator[Self]:
        """Ray is left running if the caller had started it."""
        owns_connection = not ray.is_initialized()
        try:
            if owns_connection:
                self._connect()
            self._start_workers()
            yield self
        finally:
            for actor in self._actors:
                ray.kill(actor)
            if owns_connection:
                ray.shutdown()

    def run(self, tasks: list[Task], on_step: Callable[[Task, int], None]) -> Iterator[tuple[Task, Outcome]]:
        waiting, losses = deque(tasks), Counter[object]()
        running: dict[Any, tuple[Any, Task | None]] = {}
        idle: list[Any] = []

        def await_start(actor: Any) -> None:
            # A worker gets a fit only once it is up, so that none waits on a node that has gone.
            running[actor.start.remote(__version__)] = (actor, None)

        for actor in self._actors:
            await_start(actor)
        while waiting or any(task for _, task in running.values()):
            while waiting and idle:
                actor, next_task = idle.pop(), waiting.popleft()
                running[actor.run.remote(next_task)] = (actor, next_task)
            ended = self._next_to_end(running, any(task for _, task in running.values()))
            actor, task = running.pop(ended)
            try:
                outcome = _get(ended)
            except ray.exceptions.RayError as error:
                if isinstance(error, ray.exceptions.RayTaskError):
                    raise
                what = task.key if task else "starting a worker"
                losses[what] += 1
                if losses[what] > MAX_LOSSES * (1 if task else self.workers):
                    raise too_many_losses(what, losses[what]) from None
                if task:
                    warn(f"{what}: its worker was lost. Another worker will continue from its checkpoint.")
                    waiting.appendleft(task)
                await_start(self._replace(actor))
                continue
            idle.append(actor)
            if task:
                yield task, outcome

    def begin(self, job: Callable[[], None]) -> Callable[[], None]:
        """It runs here, since the job may read files that the nodes cannot see."""
        return job

    def _connect(self) -> None:
        try:
            ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise UserError(
                f"--ray {self._address}: cannot connect ({error}). Check it with `ray status`."
            ) from None

    def _start_workers(self) -> None:
        gpus = int(ray.cluster_resources().get("GPU", 0))
        alive = [node for node in ray.nodes() if node["Alive"]]
        # A head started with --num-cpus=0 is not meant to do work.
        nodes = [node for node in alive if node["Resources"].get("CPU")] or alive
        self.workers = self._asked or gpus or len(nodes)
        self._places: list[Any] = (
            ["SPREAD"]
            if gpus
            else [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]
        )
        environment = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
        environment["KERAS_BACKEND"] = backend_name()
        self._actor_class = ray.remote(
            # Ray puts an actor that reserves nothing on a random node, wherever it was asked to.
            num_cpus=0 if gpus else 0.001,
            num_gpus=math.floor(1000 / math.ceil(self.workers / gpus)) / 1000 if gpus else 0,
            runtime_env={"env_vars": environment},
        )(RemoteWorker)
        self._stored_data = ray.put(self._data)
        self._actors = [self._new_actor(position) for position in range(self.workers)]
        first = self._next_to_end([actor.start.remote(__version__) for actor in self._actors], busy=False)
        device, warning = _get(first)
        self.device = f"{count(self.workers, 'Ray worker')}: {device}"
        if warning:
            warn(warning)

    def _replace(self, actor: Any) -> Any:
        ray.kill(actor)
        position = self._actors.index(actor)
        self._actors[position] = self._new_actor(position)
        return self._actors[position]

    def _new_actor(self, position: int) -> Any:
        place = self._places[position % len(self._places)]
        return self._actor_class.options(scheduling_strategy=place).remote(self._stored_data)

    def _next_to_end(self, calls: Any, busy: bool) -> Any:
        while not (ended := ray.wait(list(calls), timeout=WAIT_NOTE_SECONDS)[0]):
            if not busy:
                note("Waiting for Ray to find room for a worker. `ray status` shows what is in use.")
        return ended[0]


def _get(call: Any) -> Any:
    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, UserError | OSError):
            raise error.cause from None
        raise
