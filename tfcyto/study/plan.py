"""From a request to the list of fits, with every check made before anything is written or trained."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfcyto.analysis.study_fits import study_grades
from tfcyto.config.schema import Preprocessing
from tfcyto.config.study_file import Study
from tfcyto.data.cache import ImageCache
from tfcyto.data.manifest import Manifest
from tfcyto.data.splits import Split
from tfcyto.data.value_range import shared_value_range
from tfcyto.errors import UserError, did_you_mean
from tfcyto.files import is_clutter, require_new
from tfcyto.folder.record import DatasetRecord, Design, FitKey, StudyRecord
from tfcyto.folder.study_folder import StudyFolder, fit_folder, is_study
from tfcyto.ingest.tiling.cut_slides import tiling_of
from tfcyto.models.weights import fetch_weights
from tfcyto.study import designs
from tfcyto.study.begun_cohort import as_stored
from tfcyto.study.cohort import Cohort, fingerprint, load_cohort, load_manifests
from tfcyto.study.continuing import continue_settings, refuse_changes
from tfcyto.study.designs import Partition
from tfcyto.study.request import Request, datasets_of
from tfcyto.study.task import StudyData, Task

COMMAND_OF = {
    "kfold": "kfold",
    "holdout": "train",
    "given": "train",
    "external": "external",
    "final": "train --final",
}


@dataclass(frozen=True)
class Plan:
    record: StudyRecord
    cohort: Cohort
    partitions: list[Partition]
    tasks: list[Task]  # repeat by repeat across all arms, so that a study stopped early is a fair one

    @property
    def data(self) -> StudyData:
        cohort = self.cohort
        return StudyData(
            pixels=cohort.pixels,
            labels=cohort.labels,
            pixel_hashes=list(cohort.table["pixel_hash"]),
            classes=cohort.classes,
            positive=cohort.positive,
        )


def make_plan(request: Request, cache: ImageCache, dry_run: bool = False) -> Plan:
    """A dry run downloads no weights, and caches thumbnails only."""
    begun = StudyFolder(request.out) if is_study(request.out) else None
    if begun:
        value_range = begun.record.value_range
        study = continue_settings(begun, request.file.resolve(begun.record.defaults).with_range(value_range))
    else:
        require_unused(request.out)
        study = request.file.resolve()
    manifests = load_manifests(datasets_of(study))
    _require_outside_class_folders(request.out, manifests)
    if not begun:
        value_range = shared_value_range({name: each.files for name, each in manifests.items()})
        study = study.with_range(value_range)
    design = _design(request, study, manifests, begun)
    weights = {} if dry_run else _weight_hashes(study, begun)
    forms: Sequence[Preprocessing] = [] if dry_run else [arm.data for arm in study.arms.values()]
    cohort = load_cohort(manifests, cache, forms, value_range)
    if begun:
        cohort = as_stored(cohort, begun)

    partitions = designs.draw_partitions(design, cohort, study.settings)
    if begun and (begun.path / "splits.csv").exists():
        stored = {_place(each): each for each in _stored_partitions(begun, cohort.table)}
        partitions = [stored.get(_place(each), each) for each in partitions]
    designs.check_validation(cohort, [each.split for each in partitions], study.arms, design == "kfold")

    record = StudyRecord(
        design=design,
        classes=cohort.classes,
        positive=cohort.positive,
        fingerprint=fingerprint(cohort.table),
        datasets=_dataset_records(design, study, cohort.manifests),
        settings=study.settings,
        arms=study.arms,
        weights=weights,
        calibrated=begun.record.calibrated if begun else True,
        notes=cohort.notes + designs.describe(design, cohort, partitions, study.settings.split),
        runs=begun.record.runs if begun else [],
        defaults=study.defaults,
    )
    designs.check_grades(record, cohort)
    tasks = (
        _final_tasks(request, record, cohort)
        if request.final
        else _tasks(request.out, record, cohort, partitions)
    )
    return Plan(record, cohort, partitions, tasks)


def require_unused(out: Path) -> None:
    """An empty `fits` folder is all that a study leaves if it is killed before it has written its record."""
    entries = [entry for entry in out.iterdir() if not is_clutter(entry.name)] if out.is_dir() else []
    if not (entries == [out / "fits"] and entries[0].is_dir() and not any(entries[0].iterdir())):
        require_new(out)


def _require_outside_class_folders(out: Path, manifests: dict[str, Manifest]) -> None:
    for source in (manifest.source for manifest in manifests.values()):
        if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
            raise UserError(
                f"{out} is inside the data folder {source}, where its figures would pass for a class of "
                "images. Give --out a folder outside it."
            )


def _design(
    request: Request, study: Study, manifests: dict[str, Manifest], begun: StudyFolder | None
) -> Design:
    design: Design
    if request.final:
        return begun.record.design if begun else "final"
    if request.command == "train":
        design = "given" if designs.split_column(manifests[""], study.settings.split) else "holdout"
    else:
        design = request.command
    if begun and (stored := begun.record.design) != design:
        raise UserError(
            f"{begun.path} holds a {stored} study, begun with `tfcyto {COMMAND_OF[stored]}`, and this would be "
            f"a {design} study. Give --out a new folder."
        )
    return design


def _weight_hashes(study: Study, begun: StudyFolder | None) -> dict[str, str]:
    files = {name: file for name, arm in study.arms.items() if (file := fetch_weights(arm.model))}
    digests = {}
    for file in set(files.values()):
        with file.open("rb") as opened:
            digests[file] = hashlib.file_digest(opened, "sha256").hexdigest()
    hashes = {name: digests[file] for name, file in files.items()}
    if begun:
        changed = [name for name, digest in begun.record.weights.items() if hashes.get(name) != digest]
        refuse_changes(
            begun, "starting weights", [f"arm '{name}': {files.get(name)} has changed" for name in changed]
        )
    return hashes


def _place(partition: Partition) -> tuple[str, int, int]:
    return partition.train_set, partition.split.repeat, partition.split.fold


def _stored_partitions(begun: StudyFolder, table: pd.DataFrame) -> list[Partition]:
    splits = begun.splits()
    splits = splits.assign(
        row=pd.Index(table["path"]).get_indexer(splits["path"]), train_set=splits.get("train_set", "")
    )
    partitions = []
    for (train_set, repeat, fold), rows in splits.groupby(["train_set", "repeat", "fold"]):
        if not np.array_equal(np.sort(rows["row"]), np.arange(len(table))):
            raise UserError(
                f"{begun.path / 'splits.csv'} was edited: repeat {repeat}, fold {fold} lacks images."
            )
        roles = ("train", "validation", "test", "shared")
        train, validation, test, shared = (np.sort(rows["row"][rows["role"] == role]) for role in roles)
        partitions.append(
            Partition(Split(int(repeat), int(fold), train, validation, test), train_set, shared)
        )
    return partitions


def _dataset_records(
    design: Design, study: Study, manifests: dict[str, Manifest]
) -> dict[str, DatasetRecord]:
    records = {}
    for name, manifest in manifests.items():
        source = manifest.source.absolute()
        test_only = bool(name) and study.settings.datasets[name].test_only
        may_be_given = design in ("given", "external") and not test_only
        records[name] = DatasetRecord(
            source=str(source),
            root=str(source if source.is_dir() else source.parent),
            grouped_by=manifest.grouped_by,
            test_only=test_only,
            given_split=may_be_given and designs.split_column(manifest, study.settings.split) is not None,
        )
    return records


def card_facts(record: StudyRecord, dataset: str) -> dict[str, Any]:
    """What a saved model must know of its study, to read labels and judge patients as the study did."""
    data = record.data_of(dataset)
    return {
        "grades": study_grades(record),
        "merged_labels": data.classes,
        "aggregate": record.settings.data.aggregate,
    }


def _card(record: StudyRecord, cohort: Cohort, dataset: str) -> dict[str, Any]:
    tiling = tiling_of(cohort.manifests[dataset].files)
    scale = {"mpp": tiling["mpp"], "tile_size": tiling["size"]} if tiling else {}
    return card_facts(record, dataset) | scale | cohort.scale_of(dataset) | {"tiling": tiling}


def _tasks(out: Path, record: StudyRecord, cohort: Cohort, partitions: list[Partition]) -> list[Task]:
    cards = {name: _card(record, cohort, name) for name in record.train_sets}
    keep, tasks = record.settings.keep_models, []
    for partition in partitions:
        split = partition.split
        for name, arm in record.arms.items():
            key = FitKey(arm=name, repeat=split.repeat, fold=split.fold, train_set=partition.train_set)
            keep_model = keep == "all" or (keep == "first" and split.repeat == 1)
            folder = fit_folder(out.absolute(), key)
            tasks.append(
                Task(key, arm, split, record.settings.split.seed, folder, keep_model, cards[key.train_set])
            )
    return tasks


def _final_tasks(request: Request, record: StudyRecord, cohort: Cohort) -> list[Task]:
    chosen, settings = request.final_arm, record.settings.split
    if chosen is not None and chosen not in record.arms:
        raise UserError(
            f"--arm: {request.file.origin} has no arm '{chosen}'. {did_you_mean(chosen, record.arms)}"
        )
    tasks = []
    for name in [chosen] if chosen else record.arms:
        arm, key = record.arms[name], FitKey(arm=name, repeat=0, fold=0)
        split = designs.final_split(cohort, settings, arm, record.design == "kfold")
        designs.check_validation(cohort, [split], {name: arm}, record.design == "kfold")
        folder = fit_folder(request.out.absolute(), key)
        tasks.append(Task(key, arm, split, settings.seed, folder, True, _card(record, cohort, "")))
    return tasks
