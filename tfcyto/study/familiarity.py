"""Giving each model that will be kept a summary of its training images, from a sample of them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tfcyto.config.schema import Preprocessing
from tfcyto.iterables import in_batches
from tfcyto.models.familiarity.descriptors import describe
from tfcyto.models.familiarity.summary import TrainingSummary, summarise
from tfcyto.parallel import in_parallel
from tfcyto.study.plan import Plan
from tfcyto.study.task import Task

SAMPLE, READ_AT_ONCE = 1000, 64


def with_summaries(plan: Plan, tasks: Sequence[Task]) -> list[Task]:
    """The same tasks. Those that keep their model have its summary in their `card`."""
    if not any(task.keep_model for task in tasks):
        return list(tasks)
    summaries = _Summaries(plan)
    return [
        replace(task, card=task.card | {"familiarity": summaries.of(task)}) if task.keep_model else task
        for task in tasks
    ]


class _Summaries:
    """All fits take their samples in one order, so that most images are described once for all of them."""

    def __init__(self, plan: Plan) -> None:
        self._data, self._images = plan.data, _in_order_of_sampling(plan)
        self._descriptors: dict[Preprocessing, dict[int, np.ndarray]] = defaultdict(dict)
        self._made: dict[tuple[Preprocessing, bytes], TrainingSummary | None] = {}

    def of(self, task: Task) -> TrainingSummary | None:
        seen = np.concatenate([task.split.train, task.split.validation])
        sample = self._images[self._images["example"].isin(seen)].head(SAMPLE).sort_values("row")
        form, rows = task.arm.data, sample["row"].to_numpy()
        if (key := (form, rows.tobytes())) not in self._made:
            self._made[key] = summarise(self._describe(form, rows), sample["block"].to_numpy())
        return self._made[key]

    def _describe(self, form: Preprocessing, rows: np.ndarray) -> np.ndarray:
        known, inputs = self._descriptors[form], self._data.features or self._data.pixels[form]
        batches = in_batches(np.setdiff1d(rows, list(known)), READ_AT_ONCE)
        described = in_parallel(lambda batch: describe(inputs[batch]), batches, None)
        for batch, descriptors in zip(batches, described, strict=True):
            known.update(zip(batch, descriptors, strict=True))
        return np.stack([known[row] for row in rows])


def _in_order_of_sampling(plan: Plan) -> pd.DataFrame:
    """Each image's row, example and block. Patients take turns, so that a large one cannot fill a sample."""
    blocks = pd.factorize(plan.cohort.examples["block"])[0]
    rows = examples = np.arange(len(blocks))
    if plan.data.members:
        thinned = [own[:: max(1, len(own) // SAMPLE)] for own in plan.data.members]
        rows, examples = np.concatenate(thinned), np.repeat(examples, list(map(len, thinned)))
    images = pd.DataFrame({"row": rows, "example": examples, "block": blocks[examples]})
    images = images.sample(frac=1, random_state=plan.record.settings.split.seed)
    return images.assign(turn=images.groupby("block").cumcount()).sort_values("turn", kind="stable")
