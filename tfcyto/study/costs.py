"""The disk space and the time that a study's fits will take."""

import numpy as np

from tfcyto.config.schema import Arm
from tfcyto.data.images import preprocess, read_image
from tfcyto.device import start_keras
from tfcyto.models.card import GIVEN_FEATURES
from tfcyto.models.registry import NotDownloadedError, describe, parameter_count
from tfcyto.progress import track
from tfcyto.study.plan import Plan
from tfcyto.study.task import Task

REPORT_BYTES = 15_000_000


def training_seconds(plan: Plan, tasks: list[Task]) -> float:
    """Trains each arm for a few steps to find out. With early stopping, the study may take less."""
    device = start_keras()
    from tfcyto.study.worker import Worker
    from tfcyto.training.timing import Sample

    worker, seconds, features = Worker(plan.data, device), 0.0, plan.cohort.features
    images = [] if features else [read_image(file) for file in plan.cohort.files[:8]]
    for name, arm in track(plan.record.arms.items(), "Timing the arms"):
        if own := [task for task in tasks if task.key.arm == name]:
            sample = features or Sample(np.stack([preprocess(each, arm.data) for each in images]))
            seconds += worker.estimate_seconds(own, sample)
    return seconds


def study_bytes(plan: Plan, tasks: list[Task]) -> int:
    """Kept models, the largest checkpoint, and tables."""
    networks = {task.arm.model for task in tasks if task.arm.model.name != GIVEN_FEATURES}
    weights = {model: 4 * parameter_count(model) for model in networks}
    models = sum(weights.get(task.arm.model, 0) for task in tasks if task.keep_model)
    table, classes = plan.cohort.examples, len(plan.record.classes)
    row = (table["path"].str.len() + table["group"].str.len()).mean() + 50 + 22 * classes
    rows = sum(2 * (len(task.split.test) + len(task.split.validation)) for task in tasks)
    rows += len(plan.partitions) * len(table) // 2
    evidence = 0.0
    if plan.data.members:
        sizes = np.array(list(map(len, plan.data.members)))
        evidence = sum(sizes[task.split.test].sum() for task in tasks) * (8 + 4 * classes)
        evidence += sizes.sum() * row * len({(task.key.arm, task.key.train_set) for task in tasks})
    return int(models + 8 * max(weights.values(), default=0) + rows * row + evidence + REPORT_BYTES)


def is_downloaded(arm: Arm) -> bool:
    """A network that is named by its page on Hugging Face takes its shape from its checkpoint."""
    try:
        return arm.model.name == GIVEN_FEATURES or bool(describe(arm.model))
    except NotDownloadedError:
        return False
