"""The learning rate over a run."""

import math

from tfcyto.config.schema import Schedule


def learning_rate(schedule: Schedule, peak: float, progress: float) -> float:
    """`progress` is the share of the run's steps that are done, so warm-up also works within one epoch."""
    if schedule.name == "constant":
        return peak
    if progress < schedule.warmup:
        return peak * 10 ** (schedule.base * (progress / schedule.warmup - 1))
    if schedule.name == "warmup_step":
        return peak * schedule.factor ** sum(progress >= step for step in schedule.steps)
    return peak * (1 + math.cos(math.pi * (progress - schedule.warmup) / (1 - schedule.warmup))) / 2
