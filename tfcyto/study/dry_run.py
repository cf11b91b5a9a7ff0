"""What a study would do, and what it would cost, without starting it."""

import itertools
import time
from dataclasses import dataclass

import numpy as np
from rich.filesize import decimal

from tfcyto import console
from tfcyto.config.schema import Arm
from tfcyto.data import images
from tfcyto.data.cache import ImageCache, cache_root
from tfcyto.device import start_keras
from tfcyto.errors import count, duration, some_of
from tfcyto.files import free_bytes
from tfcyto.folder.study_folder import RESULT
from tfcyto.models.registry import NotDownloadedError, describe, parameter_count
from tfcyto.models.weights import without_downloads
from tfcyto.progress import note, track
from tfcyto.study.designs import Partition
from tfcyto.study.plan import Plan, make_plan
from tfcyto.study.request import Request
from tfcyto.study.task import Task

REPORT_BYTES = 15_000_000
TIMED_STEPS = 5


def dry_run(request: Request, timed: bool = False) -> Plan:
    with without_downloads(), ImageCache() as cache:
        plan = make_plan(request, cache, dry_run=True)
        pending = [task for task in plan.tasks if not (task.folder / RESULT).exists()]
        for text in plan.record.notes:
            note(text)
        console.show_table(
            ["arm", "settings"], [(name, _summary(arm)) for name, arm in plan.record.arms.items()]
        )
        _show_folds(plan, request.final)
        ended = (
            f", of which {len(plan.tasks) - len(pending):,} have ended"
            if len(pending) < len(plan.tasks)
            else ""
        )
        console.say(f"{count(len(plan.tasks), 'fit')}{ended}.")
        if unknown := [name for name, arm in plan.record.arms.items() if not _is_known(arm)]:
            note(
                f"The network of these arms has not been downloaded yet: {some_of(unknown)}. A dry run downloads "
                "nothing, so their settings are not checked against it, and the figures below leave them out. "
                "`tfcyto models OWNER/MODEL` downloads a network."
            )
            pending = [task for task in pending if task.key.arm not in unknown]
        hashes = list(plan.cohort.facts["file_hash"])
        to_cache = sum(
            cache.bytes_to_add(hashes, form) for form in {arm.data for arm in plan.record.arms.values()}
        )
        for size, place in ((to_cache, cache_root()), (study_bytes(plan, pending), request.out)):
            console.say(f"Disk: about {decimal(size)} more in {place} ({decimal(free_bytes(place))} free).")
        if timed and pending:
            _show_time(plan, pending)
    return plan


def study_bytes(plan: Plan, tasks: list[Task]) -> int:
    """Kept models, the largest checkpoint, and tables."""
    weights = {model: 4 * parameter_count(model) for model in {task.arm.model for task in tasks}}
    models = sum(weights[task.arm.model] for task in tasks if task.keep_model)
    table = plan.cohort.table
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


def _summary(arm: Arm) -> str:
    model, train = arm.model, arm.train
    parts = [
        f"{model.name} at {arm.data.image_size} px",
        model.weights != "pretrained" and f"weights {model.weights}",
        model.gabor and "Gabor",
        model.freeze != "none" and f"{model.freeze} frozen",
        arm.data.equalize != "none" and arm.data.equalize,
        f"{train.optimizer} at {train.learning_rate:g} ({train.schedule.name})",
        train.sam_rho and f"SAM ρ={train.sam_rho:g}",
        train.balance != "none" and f"balanced by {train.balance}",
        f"{'up to ' if train.patience else ''}{count(train.epochs, 'epoch')} in batches of {train.batch_size}",
    ]
    return ", ".join(str(part) for part in parts if part)


def _show_folds(plan: Plan, final: bool) -> None:
    table, classes = plan.cohort.table, plan.record.classes
    first = (
        [Partition(plan.tasks[0].split)]
        if final
        else [each for each in plan.partitions if each.split.repeat == 1]
    )
    rows = []
    for partition, role in itertools.product(first, ("train", "validation", "test")):
        part = table.iloc[getattr(partition.split, role)]
        of_class = (part[part["label"] == name] for name in classes)
        cells = [f"{len(each):,} ({each['group'].nunique():,})" for each in (*of_class, part)]
        rows.append([partition.train_set or ("final" if final else partition.split.fold), role, *cells])
    where = "trained on" if plan.record.design == "external" else "fold"
    title = "Images (groups)" + ("" if final else " in the first repeat")
    console.show_table([where, "part", *classes, "all"], rows, title)


@dataclass(frozen=True)
class _Sample:
    """Stands in for the cache, which a dry run does not fill."""

    pixels: np.ndarray

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        return self.pixels[indices % len(self.pixels)]


def _show_time(plan: Plan, pending: list[Task]) -> None:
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
    bound = "at most about" if any(task.arm.train.patience for task in pending) else "about"
    console.say(f"Time: {bound} {duration(total)} of training on {device}.")
