"""Bars for the fit and the whole study, a line for each fit that ends, and the time left."""

import time
from collections import Counter
from contextlib import ExitStack

from tfcyto.folder.record import FitResult
from tfcyto.progress import note, progress_bar
from tfcyto.study.task import Task
from tfcyto.wording import duration

LOG_SECONDS = 300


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
        self._first_step: tuple[Task, int, float] | None = None
        self._logged_at = self._drawn_at = time.monotonic()
        self._study_bar = self.enter_context(progress_bar("Starting", total_fits))
        self._study_bar(self._fits_ended)
        if workers == 1:
            self._fit_bar = self.enter_context(progress_bar("Building the network"))

    def on_step(self, task: Task, done: int) -> None:
        now = time.monotonic()
        if self._first_step is None or self._first_step[0] is not task:
            self._first_step = (task, done, now)
        _, first, began = self._first_step
        if done > first:
            self._step_seconds[task.key.arm] = (now - began) / (done - first)
        if now - self._drawn_at < 0.25:
            return
        self._drawn_at, epochs = now, task.arm.train.epochs
        fit = f"{task.key}: epoch {(done - 1) * epochs // task.steps + 1} of {epochs}"
        left = self._time_left(task.key.arm, done)
        self._fit_bar(done, text=fit, total=task.steps)
        study = f"Fit {self._fits_ended + 1} of {self._total_fits}{left}"
        self._study_bar(self._fits_ended + done / task.steps, text=study)
        if now - self._logged_at > LOG_SECONDS:  # a log file shows no bars
            self._log(f"{fit}{left}")

    def on_end(self, task: Task, result: FitResult) -> None:
        self._fits_ended += 1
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

    def _time_left(self, running: str = "", done: int = 0) -> str:
        if not self._step_seconds:
            return ""
        usual = sum(self._step_seconds.values()) / len(self._step_seconds)
        seconds = sum(
            (steps - done * (arm == running)) * self._step_seconds.get(arm, usual)
            for arm, steps in self._steps_left.items()
        )
        return f". About {duration(seconds / self._workers)} left"
