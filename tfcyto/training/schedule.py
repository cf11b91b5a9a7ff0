"""The learning rate over a run."""

import bisect
import math
from types import ModuleType
from typing import Any

import numpy as np

from tfcyto.config.schema import Schedule


def learning_rate(schedule: Schedule, peak: float, done: Any, total: int, ops: ModuleType = np) -> Any:
    """The rate after `done` of `total` steps. `ops` is NumPy for a number, and `keras.ops` for a tensor."""
    if schedule.name == "constant":
        return peak

    def reached(share: float) -> Any:
        # In whole steps, since a share can round to the other side of its boundary in float32.
        return done >= bisect.bisect_left(range(total), share, key=lambda step: step / total)

    progress, warmup = done / total, schedule.warmup
    if schedule.name == "warmup_step":
        rate = peak * math.prod(ops.where(reached(share), schedule.factor, 1.0) for share in schedule.steps)
    else:
        rate = peak * (1 + ops.cos(math.pi * (progress - warmup) / (1 - warmup))) / 2
    rising = peak * 10 ** (schedule.base * (ops.minimum(progress / (warmup or 1), 1.0) - 1))
    return ops.where(reached(warmup), rate, rising)
