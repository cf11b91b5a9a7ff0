"""What a study would do, and what it would cost, without starting it."""

import numpy as np

from tfcyto.config.schema import Arm
from tfcyto.data.cache import ImageCache, cache_root
from tfcyto.data.images import preprocess, read_image
from tfcyto.device import start_keras
from tfcyto.models.registry import NotDownloadedError, describe, parameter_count
from tfcyto.models.weights import without_downloads
from tfcyto.progress import note, track
from tfcyto.study.plan import Plan, make_plan
from tfcyto.study.request import StudyRequest
from tfcyto.study.task import Task

REPORT_BYTES = 15_000_000


class DryRun:
    def __init__(self, request: StudyRequest) -> None:
        with ImageCache() as cache:
            self.plan = plan = make_plan(request, cache, dry_run=True)
            arms, hashes = plan.record.arms, list(plan.cohort.facts["file_hash"])
            to_cache = sum(cache.bytes_to_add(hashes, each) for each in {arm.data for arm in arms.values()})
        for text in plan.record.notes:
            note(text)
        # The costs leave out the arms whose network is unknown until it is downloaded.
        self.not_downloaded = [name for name, arm in arms.items() if not _is_known(arm)]
        self.costed = [task for task in plan.pending() if task.key.arm not in self.not_downloaded]
        self.bytes_to_add = [(cache_root(), to_cache), (request.out, study_bytes(plan, self.costed))]

    def training_seconds(self) -> float:
        """Trains each arm for a few steps to find out. With early stopping, the study may take less."""
        device = start_keras()
        from tfcyto.study.worker import Worker

        worker, seconds = Worker(self.plan.data, device), 0.0
        sample = [read_image(file) for file in self.plan.cohort.files[:8]]
        with without_downloads():
            for name, arm in track(self.plan.record.arms.items(), "Timing the arms"):
                if tasks := [task for task in self.costed if task.key.arm == name]:
                    images = np.stack([preprocess(each, arm.data) for each in sample])
                    seconds += worker.estimate_seconds(tasks, images)
        return seconds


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
