"""A dry run: what a study would do and cost, without starting it."""

from dataclasses import dataclass

import pandas as pd

from tfcyto.config.schema import Arm
from tfcyto.data.cache import ImageCache, cache_root
from tfcyto.device import start_keras
from tfcyto.files import free_bytes
from tfcyto.models.card import GIVEN_FEATURES
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import note, warn
from tfcyto.study.costs import is_downloaded, study_bytes, training_seconds
from tfcyto.study.partitions import Partition
from tfcyto.study.plan import Plan, make_plan
from tfcyto.study.request import StudyRequest
from tfcyto.wording import count, duration, file_size, some_of


@dataclass(frozen=True, kw_only=True, repr=False)
class DryRun(Displayable):
    plan: Plan
    notes: list[str]  # how the data were understood
    costs: list[str]  # sentences on the fits, the disk space and the time
    seconds: float | None  # of training, if it was estimated

    @property
    def fits(self) -> int:
        return len(self.plan.tasks)

    @property
    def arms(self) -> pd.DataFrame:
        has_bags = self.plan.record.has_bags
        rows = [(name, _summary(arm, has_bags)) for name, arm in self.plan.record.arms.items()]
        return pd.DataFrame(rows, columns=["arm", "settings"])

    @property
    def parts(self) -> pd.DataFrame:
        """Each class in each part of the first repeat, as `parts_title` says."""
        plan, rows = self.plan, []
        partitions = [Partition(plan.tasks[0].split, "final")] if plan.request.final else plan.partitions
        for partition in (each for each in partitions if each.split.repeat <= 1):
            fold, sites = partition.split.fold, plan.record.sites
            name = partition.train_set or (sites[fold - 1] if sites else fold)
            for role in ("train", "validation", "test"):
                part = plan.cohort.examples.iloc[partition.roles[role]]
                of_class = [part[part["label"] == label] for label in plan.record.classes]
                rows.append([name, role, *map(self._size, [*of_class, part])])
        where = {"external": "trained on", "sites": "held out"}.get(plan.record.design, "fold")
        return pd.DataFrame(rows, columns=[where, "part", *plan.record.classes, "all"])

    @property
    def parts_title(self) -> str:
        example, group = self.plan.cohort.nouns
        counted = f"{example.capitalize()}s" + f" ({group}s)" * (group != example)
        return counted if self.plan.request.final else f"{counted} in the first repeat"

    def overview(self) -> Overview:
        arms = [f"Arm '{name}': {settings}." for name, settings in self.arms.itertuples(index=False)]
        notes = [f"The table counts: {self.parts_title.lower()}.", *arms, *self.costs[1:], *self.notes[1:]]
        return Overview(headline=f"{self.notes[0]} {self.costs[0]}", table=self.parts, notes=notes)

    def _size(self, part: pd.DataFrame) -> str:
        example, group = self.plan.cohort.nouns
        return f"{len(part):,}" + f" ({part['group'].nunique():,})" * (group != example)


def preview_study(request: StudyRequest, time: bool) -> DryRun:
    with ImageCache() as cache:
        plan = make_plan(request, cache, dry_run=True)
        arms, hashes = plan.record.arms, [] if plan.cohort.features else list(plan.cohort.facts["file_hash"])
        to_cache = sum(cache.bytes_to_add(hashes, each) for each in {arm.data for arm in arms.values()})
    notes = [plan.cohort.describe(), *plan.record.notes]
    for text in notes:
        note(text)
    if unknown := [name for name, arm in arms.items() if not is_downloaded(arm)]:
        warn(
            f"The network of these arms has not been downloaded yet: {some_of(unknown)}. A dry run downloads "
            "nothing, so their settings are not checked, and the estimates of disk space and time leave them out. "
            "To download a network, run `tfcyto models OWNER/MODEL`."
        )
    pending = plan.pending()
    tasks, ended = [task for task in pending if task.key.arm not in unknown], len(plan.tasks) - len(pending)
    costs = [
        f"The study has {count(len(plan.tasks), 'fit')}"
        + (f", of which {ended:,} have ended." if ended else ".")
    ]
    for place, size in ((cache_root(), to_cache), (request.out, study_bytes(plan, tasks))):
        costs.append(f"Disk: about {file_size(size)} more in {place} ({file_size(free_bytes(place))} free).")
    seconds = training_seconds(plan, tasks) if time and tasks else None
    if seconds is not None:
        bound = "at most about" if any(task.arm.train.patience for task in tasks) else "about"
        costs.append(f"Time: {bound} {duration(seconds)} of training on {start_keras()}.")
    return DryRun(plan=plan, notes=notes, costs=costs, seconds=seconds)


def _summary(arm: Arm, has_bags: bool) -> str:
    model, train = arm.model, arm.train
    network = [
        f"{model.name} at {arm.data.image_size} px",
        model.weights != "pretrained" and f"weights {model.weights}",
        model.gabor and "Gabor",
        model.freeze != "none" and f"{model.freeze} frozen",
        arm.data.equalize != "none" and arm.data.equalize,
        arm.data.stain == "reinhard" and "Reinhard's normalisation",
        train.augment.stain and f"stain augmentation {train.augment.stain:g}",
    ]
    parts = [
        *(["features from files"] if model.name == GIVEN_FEATURES else network),
        has_bags and f"{model.pooling} pooling",
        f"{train.optimizer} at {train.learning_rate:g} ({train.schedule.name})",
        train.sam_rho and f"SAM ρ={train.sam_rho:g}",
        train.balance != "none" and f"balanced by {train.balance}",
        f"{'up to ' if train.patience else ''}{count(train.epochs, 'epoch')} in batches of {train.batch_size}"
        + " bags" * has_bags,
    ]
    return ", ".join(str(part) for part in parts if part)
