"""How many fits run at once on this machine, and with how many threads each. Free of Keras.

The number of threads changes rounding. So it follows only from the machine and the whole study, and never from
which fits are left or how much memory is free now. A study that is continued then gives the same numbers.
"""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from tfcyto.config.bag_training import draw_size, trains_on_features
from tfcyto.config.schema import OWN_MODEL
from tfcyto.device import backend_name, visible_gpus
from tfcyto.models.card import GIVEN_FEATURES
from tfcyto.models.registry import is_built_in, parameter_count
from tfcyto.parallel import usable_cores
from tfcyto.study.task import StudyData, Task

THREADS_VARIABLE = "TF_NUM_INTRAOP_THREADS"
# A fit on n threads runs about n ** 0.7 times as fast as on one.
THREAD_GAIN = 0.7
# A smaller study ends before a second process has imported TensorFlow and made up for that.
LEAST_SECONDS = 30
# Rough processor seconds: for each pixel in MobileNetV3-large, for each step, and for each row of features.
PIXEL_SECONDS, MOBILENET_PARAMETERS, STEP_SECONDS, FEATURE_SECONDS = 1.5e-6, 4.2e6, 4e-4, 1e-5
# Generous bytes: for a process, for each pixel of a batch in ResNet-50 or anything smaller, and for each weight.
PROCESS_BYTES, PIXEL_BYTES, RESNET_PARAMETERS, WEIGHT_BYTES = 1.5e9, 3000, 25e6, 48
MEMORY_SHARE = 0.7


@dataclass(frozen=True)
class Shares:
    workers: int
    threads: int


@dataclass(frozen=True)
class Machine:
    cores: int
    memory: int
    free_memory: int

    @classmethod
    def here(cls) -> "Machine":
        """A user who limits TensorFlow's threads wants the other cores left alone."""
        memory, limit = psutil.virtual_memory(), os.environ.get(THREADS_VARIABLE, "")
        cores = (int(limit) if limit.isdecimal() else 0) or usable_cores()
        return cls(cores, memory.total, memory.available)


def share_machine(tasks: Sequence[Task], data: StudyData, asked: int | None) -> Shares | None:
    """`tasks` are all the study's fits, finished or not. None: they run one by one, in this process."""
    machine = Machine.here()
    if asked:
        workers = min(asked, len(tasks))
        return Shares(workers, max(1, machine.cores // workers)) if workers > 1 else None
    if backend_name() != "tensorflow" or visible_gpus() or not all(map(_can_be_built_elsewhere, tasks)):
        return None
    seconds, sizes = zip(*(_cost(task, data) for task in tasks), strict=True)
    return default_shares(len(tasks), max(sizes), machine) if sum(seconds) >= LEAST_SECONDS else None


def default_shares(fits: int, worker_bytes: float, machine: Machine) -> Shares | None:
    """The number of workers that should end soonest, of those that memory allows."""

    def duration(workers: int) -> float:
        return math.ceil(fits / workers) / (machine.cores // workers) ** THREAD_GAIN

    most = min(fits, machine.cores, int(MEMORY_SHARE * machine.memory / worker_bytes))
    workers = min(range(1, max(1, most) + 1), key=duration)
    if workers == 1:
        return None
    have_room = max(1, int(machine.free_memory / worker_bytes))
    return Shares(min(workers, have_room), machine.cores // workers)


def _can_be_built_elsewhere(task: Task) -> bool:
    """Another process knows nothing that the user's own program has registered."""
    name = task.arm.model.name
    return name == GIVEN_FEATURES or (name != OWN_MODEL and is_built_in(name))


def _cost(task: Task, data: StudyData) -> tuple[float, float]:
    """The processor seconds that the fit takes, and the bytes that a process needs for it."""
    arm = task.arm
    rows = arm.train.batch_size * (draw_size(arm, map(len, data.members)) if data.members else 1)
    parameters = 0 if data.features else parameter_count(arm.model)
    if data.features or trains_on_features(arm):
        return task.steps * (STEP_SECONDS + rows * FEATURE_SECONDS), PROCESS_BYTES + WEIGHT_BYTES * parameters
    pixels = rows * arm.data.image_size**2
    seconds = STEP_SECONDS + pixels * PIXEL_SECONDS * math.sqrt(parameters / MOBILENET_PARAMETERS)
    maps = pixels * PIXEL_BYTES * math.sqrt(max(1, parameters / RESNET_PARAMETERS))
    return task.steps * seconds, PROCESS_BYTES + WEIGHT_BYTES * parameters + maps
