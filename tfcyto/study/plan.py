"""From a request to the list of fits, with every check made before anything is written or trained."""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.analysis.classes import ClassScheme, ask_for_grades
from tfcyto.analysis.cross_fitting import MOST_UNLABELLED
from tfcyto.analysis.thresholds import positives_needed
from tfcyto.arguments import folder_of
from tfcyto.config.schema import Settings, TrainSettings
from tfcyto.config.study_file import Study
from tfcyto.data.bags import members_of
from tfcyto.data.cache import ImageCache
from tfcyto.data.manifest import Manifest
from tfcyto.data.splits import Groups, Split
from tfcyto.data.value_range import shared_value_range
from tfcyto.dataframes import name_dataframes
from tfcyto.errors import UserError
from tfcyto.folder.record import DatasetRecord, Design, FitKey, StudyRecord
from tfcyto.folder.study_folder import RESULT, StudyFolder, fit_folder, is_study
from tfcyto.models.registry import check_no_leak
from tfcyto.models.weights import fetch_weights, weights_hash
from tfcyto.output_folder import require_unused
from tfcyto.study.cohort import Cohort, fingerprint, load_cohort, load_feature_cohort, load_manifests
from tfcyto.study.cutting import StudyCutting, find_cuttings
from tfcyto.study.fit_rules import card_facts
from tfcyto.study.given_features import lists_feature_files, without_encoders
from tfcyto.study.partitions import Partition, describe_partitions, draw_partitions, final_split, split_column
from tfcyto.study.request import StudyRequest, datasets_of
from tfcyto.study.resuming import (
    refuse_changes,
    require_same_sites,
    resume_cohort,
    resume_partitions,
    resume_settings,
)
from tfcyto.study.sites import Sites
from tfcyto.study.task import StudyData, Task
from tfcyto.wording import did_you_mean

DESIGNS = {
    "kfold": "a k-fold study (`tfcyto kfold`)",
    "sites": "a study that tests on each site in turn (split.hold_out)",
    "holdout": "a hold-out study (`tfcyto train`)",
    "given": "a study of a given split (`tfcyto train`)",
    "external": "an external study (`tfcyto external`)",
    "final": "a final model (`tfcyto train --final`)",
}


@dataclass(frozen=True, kw_only=True)
class Plan:
    request: StudyRequest
    record: StudyRecord
    cohort: Cohort
    partitions: list[Partition]
    tasks: list[Task]  # repeat by repeat across all arms, so that a study stopped early is a fair one

    @functools.cached_property
    def data(self) -> StudyData:
        cohort = self.cohort
        return StudyData(
            pixels=cohort.pixels,
            labels=cohort.labels,
            pixel_hashes=list(cohort.images["pixel_hash"]),
            classes=cohort.classes,
            positive=cohort.positive,
            bags=members_of(cohort.images) if cohort.has_bags else None,
            features=cohort.features,
            weight_hashes=self.record.weights,
        )

    def pending(self) -> list[Task]:
        return [task for task in self.tasks if not (task.folder / RESULT).is_file()]


def make_plan(request: StudyRequest, cache: ImageCache, dry_run: bool = False) -> Plan:
    """A dry run downloads no weights, and caches thumbnails only."""
    begun = StudyFolder(request.out) if is_study(request.out) else None
    if begun:
        study = request.file.resolve(begun.record.defaults).with_range(begun.record.value_range)
        study = resume_settings(begun, without_encoders(study) if begun.record.feature_width else study)
    else:
        require_free_for_study(request.out)
        study = request.file.resolve()
    manifests = load_manifests(datasets_of(study))
    _require_outside_class_folders(request.out, manifests)
    design = _design(request, study, manifests, begun)
    has_features = lists_feature_files(manifests)
    if begun and has_features != bool(begun.record.feature_width):
        refuse_changes(
            begun, "data", ["images → feature files" if has_features else "feature files → images"]
        )
    if has_features:
        study, weights = study if begun else without_encoders(study), {}
        cohort = load_feature_cohort(manifests)
    else:
        files = {name: each.files for name, each in manifests.items()}
        value_range = begun.record.value_range if begun else shared_value_range(files)
        study = study.with_range(value_range)
        weights = {} if dry_run else _weight_hashes(study, begun)
        preprocessings = [] if dry_run else [arm.data for arm in study.arms.values()]
        cohort = load_cohort(manifests, cache, preprocessings, value_range)
        if not begun and cohort.has_colour():
            study = request.file.resolve_for_colour().with_range(value_range)
    if begun:
        cohort = resume_cohort(begun, cohort)
    seen = cohort.images["pixel_hash"]
    model_notes = {text: None for arm in study.arms.values() for text in check_no_leak(arm.model, seen)}
    cuttings = find_cuttings(cohort, begun)

    hold_out = study.settings.split.hold_out
    sites = Sites.read(cohort, hold_out) if hold_out and design == "sites" else None
    partitions = draw_partitions(design, cohort, study.settings, sites)
    if begun and sites:
        require_same_sites(begun, sites)
    if begun:
        partitions = resume_partitions(begun, partitions, cohort.examples)
    for arm, partition in itertools.product(study.arms.values(), partitions):
        _check_validation(cohort, partition.split, arm.train, design)

    record = StudyRecord(
        design=design,
        classes=cohort.classes,
        positive=cohort.positive,
        fingerprint=fingerprint(cohort.images),
        datasets=_dataset_records(design, study, cohort.manifests),
        settings=_with_dataframes_named(study.settings),
        arms=study.arms,
        sites=sites.names if sites else [],
        weights=weights,
        feature_width=cohort.features.width if cohort.features else None,
        calibrated=begun.record.calibrated if begun else True,
        notes=cohort.notes
        + (sites.notes() if sites else [])
        + describe_partitions(design, cohort, partitions, study.settings.split)
        + list(model_notes)
        + [text for each in cuttings.values() for text in each.notes],
        runs=begun.record.runs if begun else [],
        defaults=study.defaults,
    )
    _check_grades(record, cohort.examples)
    fits = _final_fits(request, record, cohort) if request.final else _fits(record, partitions)
    tasks = _tasks(request.out, record, cuttings, fits)
    return Plan(request=request, record=record, cohort=cohort, partitions=partitions, tasks=tasks)


def require_free_for_study(out: Path) -> None:
    """An empty `fits` folder is all that a study leaves if it is killed before it has written its record."""
    require_unused(out, lambda entry: entry.name == "fits" and entry.is_dir() and not any(entry.iterdir()))


def _require_outside_class_folders(out: Path, manifests: dict[str, Manifest]) -> None:
    for source in (manifest.source for manifest in manifests.values()):
        if source.is_dir() and out.resolve().is_relative_to(source.resolve()):
            raise UserError(
                f"{out} is inside the data folder {source}, where its figures would be read as a class "
                "of images. Give --out a folder outside it."
            )


def _design(
    request: StudyRequest, study: Study, manifests: dict[str, Manifest], begun: StudyFolder | None
) -> Design:
    if request.final:
        return begun.record.design if begun else "final"
    design: Design = "holdout" if request.command == "train" else request.command
    if study.settings.split.hold_out:
        design = "sites"
    if design == "holdout" and split_column(manifests[""], study.settings.split):
        design = "given"
    if begun and (stored := begun.record.design) != design:
        raise UserError(
            f"{begun.path} holds {DESIGNS[stored]}, but this command asks for {DESIGNS[design]}. Give --out a new "
            "folder."
        )
    return design


def _weight_hashes(study: Study, begun: StudyFolder | None) -> dict[str, str]:
    files = {name: file for name, arm in study.arms.items() if (file := fetch_weights(arm.model))}
    digests = {file: weights_hash(file) for file in set(files.values())}
    hashes = {name: digests[file] for name, file in files.items()}
    if begun:
        changed = [name for name, digest in begun.record.weights.items() if hashes.get(name) != digest]
        refuse_changes(
            begun, "starting weights", [f"arm '{name}': {files.get(name)} has changed" for name in changed]
        )
    return hashes


def _with_dataframes_named(settings: Settings) -> Settings:
    """A DataFrame's temporary file means nothing once this process has ended."""
    stored = settings.model_dump()
    for data in (stored["data"], *stored["datasets"].values()):
        data["path"] = data["path"] and name_dataframes(data["path"])
    return Settings.model_validate(stored)


def _dataset_records(
    design: Design, study: Study, manifests: dict[str, Manifest]
) -> dict[str, DatasetRecord]:
    records = {}
    for name, manifest in manifests.items():
        source = manifest.source.absolute()
        test_only = bool(name) and study.settings.datasets[name].test_only
        may_be_given = design in ("given", "external") and not test_only
        records[name] = DatasetRecord(
            source=name_dataframes(str(source)),
            root=str(source if source.is_dir() else folder_of(source)),
            grouped_by=manifest.grouped_by,
            bag_column=manifest.bag_column,
            test_only=test_only,
            given_split=may_be_given and split_column(manifest, study.settings.split) is not None,
        )
    return records


def _needs_validation(train: TrainSettings, design: Design) -> bool:
    """In a k-fold study, thresholds are cross-fitted: they come from the other folds."""
    return bool(train.patience or (train.target_sensitivity and design != "kfold"))


def _check_validation(cohort: Cohort, split: Split, train: TrainSettings, design: Design) -> None:
    """Refuse the options that the patients outside a test part cannot serve."""
    where = f"repeat {split.repeat}, fold {split.fold}" if split.repeat else "the final model"
    if not len(split.validation) and _needs_validation(train, design):
        option = "train.patience" if train.patience else "train.target_sensitivity"
        part = cohort.examples.iloc[split.train]
        raise Groups(part["label"], part["block"]).refuse(
            f"{option} needs a validation part with patients of every class, but the training part of "
            f"{where} has too few patients to set one aside.",
            f"Turn {option} off, raise split.validation or split.folds, or add patients.",
        )
    if not (target := train.target_sensitivity):
        return
    if cohort.positive is None:
        raise UserError("train.target_sensitivity needs data.positive, the class that it refers to.")
    rows, advice = split.validation, "in its validation part. Raise split.validation, lower"
    if design == "kfold":
        rows, advice = np.union1d(split.train, split.validation), "outside its test part. Lower"
    part, needed = cohort.examples.iloc[rows], positives_needed(target)
    if (found := part["group"][part["label"] == cohort.positive].nunique()) < needed:
        raise UserError(
            f"train.target_sensitivity: {target:g} needs at least {needed} positive patients to set a "
            f"threshold on, and {where} has {found} {advice} the target, or leave it unset."
        )


def _check_grades(record: StudyRecord, examples: pd.DataFrame) -> None:
    """A verdict by patient needs each patient's label."""
    if ClassScheme.of_study(record).grades or record.positive or record.settings.compare.level != "group":
        return
    if (examples.groupby("group")["label"].nunique() > 1).mean() > MOST_UNLABELLED:
        raise UserError(
            "compare.level is group, but some patients have several classes, and the study does not say which "
            f"class is the most severe. {ask_for_grades(record.classes)}"
        )


def _fits(record: StudyRecord, partitions: list[Partition]) -> dict[FitKey, Split]:
    return {
        FitKey(arm=arm, repeat=each.split.repeat, fold=each.split.fold, train_set=each.train_set): each.split
        for each, arm in itertools.product(partitions, record.arms)
    }


def _final_fits(request: StudyRequest, record: StudyRecord, cohort: Cohort) -> dict[FitKey, Split]:
    chosen, settings = request.final_arm, record.settings.split
    if chosen is not None and chosen not in record.arms:
        raise UserError(
            f"--arm: {request.file.origin} has no arm '{chosen}'. {did_you_mean(chosen, record.arms)}"
        )
    fits = {}
    for name in [chosen] if chosen else record.arms:
        train = record.arms[name].train
        validation = settings.validation if _needs_validation(train, record.design) else 0
        split = final_split(cohort.examples, validation, settings.seed)
        _check_validation(cohort, split, train, record.design)
        fits[FitKey(arm=name, repeat=0, fold=0)] = split
    return fits


def _tasks(
    out: Path, record: StudyRecord, cuttings: dict[str, StudyCutting], fits: dict[FitKey, Split]
) -> list[Task]:
    cards = {name: card_facts(record, name) | cuttings[name].card for name in record.train_sets}
    keep = record.settings.keep_models
    return [
        Task(
            key=key,
            arm=record.arms[key.arm],
            split=split,
            seed=record.settings.split.seed,
            folder=fit_folder(out.absolute(), key),
            keep_model=key.is_final or keep == "all" or (keep == "first" and key.repeat == 1),
            card=cards[key.train_set],
            detector=cuttings[key.train_set].detector,
        )
        for key, split in fits.items()
    ]
