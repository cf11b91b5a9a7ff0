"""Bars for the fit and the whole study, a line for each fit that ends, and the time left."""

import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass

from tfcyto.folder.record import FitKey, FitResult
from tfcyto.progress import note, progress_bar
from tfcyto.study.task import Task
from tfcyto.wording import duration

LOG_SECONDS = 300


@dataclass
class _Running:
    task: Task
    first_step: int
    first_seen_at: float
    steps_done: int = 0


class StudyProgress(ExitStack):
    """The bars last until it is closed. Accuracy is not shown where images only inherited their labels."""

    def __init__(self, pending: list[Task], total_fits: int, workers: int, shows_accuracy: bool) -> None:
        super().__init__()
        self._shows_accuracy = shows_accuracy
        self._total_fits, self._fits_ended, self._workers = total_fits, total_fits - len(pending), workers
        self._steps_left: Counter[str] = Counter()
        for task in pending:
            self._steps_left[task.key.arm] += task.steps
        self._step_seconds: dict[str, float] = {}  # by arm, since arms differ many times over
        self._running: dict[FitKey, _Running] = {}
        self._logged_at = self._drawn_at = time.monotonic()
        self._study_bar = self.enter_context(progress_bar("Starting", total_fits))
        self._study_bar(self._fits_ended)
        if workers == 1:
            self._fit_bar = self.enter_context(progress_bar("Building the network"))

    def on_step(self, task: Task, done: int) -> None:
        now = time.monotonic()
        running = self._running.setdefault(task.key, _Running(task, done, now))
        running.steps_done = done
        if done > running.first_step:
            self._step_seconds[task.key.arm] = (now - running.first_seen_at) / (done - running.first_step)
        if now - self._drawn_at < 0.25:
            return
        self._drawn_at, epochs = now, task.arm.train.epochs
        fit = f"{task.key}: epoch {(done - 1) * epochs // task.steps + 1} of {epochs}"
        left, first = self._time_left(), self._fits_ended + 1
        if self._workers == 1:
            self._fit_bar(done, text=fit, total=task.steps)
        fits = f"Fits {first} to {first + others}" if (others := len(self._running) - 1) else f"Fit {first}"
        begun = sum(each.steps_done / each.task.steps for each in self._running.values())
        self._study_bar(self._fits_ended + begun, text=f"{fits} of {self._total_fits}{left}")
        if now - self._logged_at > LOG_SECONDS:  # a log file shows no bars
            self._log(f"{fit}{left}")

    def on_end(self, task: Task, result: FitResult) -> None:
        self._fits_ended += 1
        self._running.pop(task.key, None)
        self._steps_left[task.key.arm] -= task.steps
        if result.seconds_per_epoch:
            self._step_seconds[task.key.arm] = result.seconds_per_epoch * result.epochs / task.steps
        if result.status == "failed":
            how = f"FAILED: {result.error.rstrip('.')}"
        else:
            how = duration(result.seconds)
            if self._shows_accuracy and result.validation_accuracy is not None:
                how += f", validation accuracy {result.validation_accuracy:.3f}"
        left = self._time_left() if self._fits_ended < self._total_fits else ""
        self._study_bar(self._fits_ended, text=f"{self._fits_ended} of {self._total_fits} fits{left}")
        self._log(f"[{self._fits_ended}/{self._total_fits}] {task.key}: {how}{left}")

    def _log(self, line: str) -> None:
        self._logged_at = time.monotonic()
        note(line)

    def _time_left(self) -> str:
        if not self._step_seconds:
            return ""
        usual, left = sum(self._step_seconds.values()) / len(self._step_seconds), self._steps_left.copy()
        for key, running in self._running.items():
            left[key.arm] -= running.steps_done
        seconds = sum(steps * self._step_seconds.get(arm, usual) for arm, steps in left.items())
        return f". About {duration(seconds / min(self._workers, self._total_fits - self._fits_ended))} left"
