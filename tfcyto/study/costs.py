"""What a study would do, and what it would cost, without starting it."""

import itertools
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.config.schema import Arm
from tfcyto.data import images
from tfcyto.data.cache import ImageCache, cache_root
from tfcyto.device import start_keras
from tfcyto.models.registry import NotDownloadedError, describe, parameter_count
from tfcyto.models.weights import without_downloads
from tfcyto.progress import note, track
from tfcyto.study.partitions import Partition
from tfcyto.study.plan import Plan, make_plan
from tfcyto.study.request import StudyRequest
from tfcyto.study.task import Task

REPORT_BYTES = 15_000_000
TIMED_STEPS = 5


@dataclass(frozen=True, kw_only=True)
class DryRun:
    plan: Plan
    not_downloaded: list[str]  # the arms whose network is unknown until it is, and which the costs leave out
    costed: list[Task]  # the other arms' fits that have not ended
    disk: list[tuple[Path, int]]  # the bytes that the cache and the study's folder would gain

    def parts(self) -> list[tuple[str | int, str, pd.DataFrame]]:
        """The first repeat's parts: the fold or training set, the role, and the examples."""
        plan = self.plan
        partitions = [Partition(plan.tasks[0].split, "final")] if plan.request.final else plan.partitions
        return [
            (each.train_set or each.split.fold, role, plan.cohort.examples.iloc[each.roles[role]])
            for each, role in itertools.product(partitions, ("train", "validation", "test"))
            if each.split.repeat <= 1
        ]

    def training_seconds(self) -> float:
        """Trains each arm for a few steps to find out. With early stopping, the study may take less."""
        with without_downloads():
            return _time(self.plan, self.costed)


def estimate_costs(request: StudyRequest) -> DryRun:
    with ImageCache() as cache:
        plan = make_plan(request, cache, dry_run=True)
        for text in plan.record.notes:
            note(text)
        arms, hashes = plan.record.arms, list(plan.cohort.facts["file_hash"])
        to_cache = sum(cache.bytes_to_add(hashes, each) for each in {arm.data for arm in arms.values()})
    unknown = [name for name, arm in arms.items() if not _is_known(arm)]
    costed = [task for task in plan.pending() if task.key.arm not in unknown]
    disk = [(cache_root(), to_cache), (request.out, study_bytes(plan, costed))]
    return DryRun(plan=plan, not_downloaded=unknown, costed=costed, disk=disk)


def study_bytes(plan: Plan, tasks: list[Task]) -> int:
    """Kept models, the largest checkpoint, and tables."""
    weights = {model: 4 * parameter_count(model) for model in {task.arm.model for task in tasks}}
    models = sum(weights[task.arm.model] for task in tasks if task.keep_model)
    table = plan.cohort.examples
    row = (table["path"].str.len() + table["group"].str.len()).mean() + 50 + 22 * len(plan.record.classes)
    rows = sum(2 * (len(task.split.test) + len(task.split.validation)) for task in tasks)
    rows += len(plan.partitions) * len(table) // 2
    return int(models + 8 * max(weights.values(), default=0) + rows * row + REPORT_BYTES)


def _is_known(arm: Arm) -> bool:
    """A network that is named by its page on Hugging Face takes its shape from its checkpoint."""
    try:
        describe(arm.model)
    except NotDownloadedError:
        return False
    return True


@dataclass(frozen=True)
class _Sample:
    """Stands in for the cache, which a dry run does not fill."""

    pixels: np.ndarray

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self.pixels[indices % len(self.pixels)]


def _time(plan: Plan, pending: list[Task]) -> float:
    device = start_keras()
    from tfcyto.runtime import backend
    from tfcyto.study.worker import Worker
    from tfcyto.training.fit import log_probabilities
    from tfcyto.training.step import PREDICTION_BATCH

    worker, total = Worker(plan.data, device), 0.0
    sample = [images.read_image(file) for file in plan.cohort.files[:8]]
    for name, arm in track(plan.record.arms.items(), "Timing the arms"):
        tasks = [task for task in pending if task.key.arm == name]
        if not tasks:
            continue
        began = time.monotonic()
        _, fit = worker.prepare(
            tasks[0], _Sample(np.stack([images.preprocess(each, arm.data) for each in sample]))
        )
        state = fit.trainer.start()
        for _ in range(2):
            started = time.monotonic()
            log_probabilities(fit.trainer.model, state.weights, fit.inputs, np.arange(PREDICTION_BATCH))
            per_image = (time.monotonic() - started) / PREDICTION_BATCH
        if arm.model.freeze == "backbone" and not arm.train.augment.active:
            # One pass over the images, and then about a millisecond a step for the last layer.
            total += (
                time.monotonic()
                - began
                + per_image * len(fit.labels)
                + 0.001 * sum(task.steps for task in tasks)
            )
            continue
        batches = itertools.chain.from_iterable(map(fit.batches, itertools.count()))
        for steps in (2, max(TIMED_STEPS, arm.train.sam_every)):
            started = time.monotonic()
            for batch in itertools.islice(batches, steps):
                state = fit.trainer.step(state, batch)
            backend.to_host(state.totals)
        per_step = (time.monotonic() - started) / steps
        scored = sum(arm.train.epochs * len(task.split.validation) + len(task.split.test) for task in tasks)
        total += started - began + per_step * sum(task.steps for task in tasks) + per_image * scored
    return total
