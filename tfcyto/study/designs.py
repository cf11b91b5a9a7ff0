"""The splits of each kind of study: k-fold, hold-out, a given split, external, and the final model."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tfcyto.analysis.cross_fitting import MOST_UNLABELLED
from tfcyto.analysis.rule_words import ask_for_grades
from tfcyto.analysis.study_fits import study_grades
from tfcyto.analysis.thresholds import positives_needed
from tfcyto.config.schema import Arm, Settings, SplitSettings, TrainSettings
from tfcyto.data.class_folders import ROLE_OF
from tfcyto.data.manifest import Manifest
from tfcyto.data.splits import Groups, Split, distinct_partitions, holdout_splits, kfold_splits
from tfcyto.errors import UserError, count, some_of
from tfcyto.folder.record import Design, StudyRecord
from tfcyto.study.cohort import Cohort
from tfcyto.tables import column_key, find_column, require_column, spelling_key

TEST_SHARE = {"holdout": 0.1, "external": 0.2}


@dataclass(frozen=True)
class Partition:
    """One split of the cohort, which every arm is fitted on."""

    split: Split
    train_set: str = ""
    shared: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # in other sets, and not tested


def split_column(manifest: Manifest, settings: SplitSettings) -> str | None:
    if spelling_key(settings.column) == "none":
        return None
    if spelling_key(settings.column) == "auto":
        return find_column(manifest.table, "split")
    return require_column(manifest.table, settings.column, manifest.source)


def draw_partitions(design: Design, cohort: Cohort, settings: Settings) -> list[Partition]:
    if design == "final":
        return []
    if design != "external":
        return [Partition(split) for split in _splits_of(design, cohort, "", settings.split)]
    partitions = []
    for name in (name for name, dataset in settings.datasets.items() if not dataset.test_only):
        own = cohort.table["dataset"] == name
        linked = cohort.table["block"].isin(cohort.table["block"][own])
        others, shared = np.flatnonzero(~linked), np.flatnonzero(linked & ~own)
        partitions += [
            Partition(replace(split, test=np.union1d(split.test, others)), name, shared)
            for split in _splits_of(design, cohort, name, settings.split)
        ]
    return sorted(partitions, key=lambda each: each.split.repeat)


def final_split(cohort: Cohort, settings: SplitSettings, arm: Arm, cross_fitted: bool) -> Split:
    """All the images, less a validation part if an option needs one."""
    groups = Groups(cohort.table["label"], cohort.table["block"])
    share = settings.validation if _needs_validation(arm.train, cross_fitted) else 0
    return groups.split(0, 0, np.zeros(len(groups.counts), bool), share, settings.seed)


def _needs_validation(train: TrainSettings, cross_fitted: bool) -> bool:
    """In a k-fold study, thresholds are cross-fitted: they come from the other folds."""
    return bool(train.patience or (train.target_sensitivity and not cross_fitted))


def check_validation(cohort: Cohort, splits: list[Split], arms: dict[str, Arm], cross_fitted: bool) -> None:
    """Refuse, before any training, the options that the patients outside a test part cannot serve."""
    table = cohort.table
    for train, split in itertools.product((arm.train for arm in arms.values()), splits):
        option = "train.patience" if train.patience else "train.target_sensitivity"
        where = f"repeat {split.repeat}, fold {split.fold}" if split.repeat else "the final model"
        if not len(split.validation) and _needs_validation(train, cross_fitted):
            part = table.iloc[split.train]
            raise Groups(part["label"], part["block"]).refuse(
                f"{option} needs a validation part with every class, in whole groups, and the training "
                f"part of {where} gives none.",
                f"Turn {option} off, raise split.validation or split.folds, or add patients.",
            )
        if target := train.target_sensitivity:
            if cohort.positive is None:
                raise UserError("train.target_sensitivity needs data.positive, the class that it refers to.")
            part = table.iloc[np.union1d(split.train, split.validation) if cross_fitted else split.validation]
            if (found := part["group"][part["label"] == cohort.positive].nunique()) < positives_needed(
                target
            ):
                raise UserError(
                    f"train.target_sensitivity: {target:g} needs at least {positives_needed(target)} positive "
                    f"patients to set a threshold on, and {where} has {found} "
                    + (
                        "outside its test part. Lower"
                        if cross_fitted
                        else "in its validation part. Raise split.validation, lower"
                    )
                    + " the target, or leave it unset."
                )


def check_grades(record: StudyRecord, cohort: Cohort) -> None:
    """A verdict by patient needs each patient's label."""
    if study_grades(record) or record.positive or record.settings.compare.level != "group":
        return
    if (cohort.table.groupby("group")["label"].nunique() > 1).mean() > MOST_UNLABELLED:
        raise UserError(
            "compare.level is group, but patients have images of several classes, and nothing says which class "
            f"is the worst. {ask_for_grades(record.classes)}"
        )


def describe(
    design: Design, cohort: Cohort, partitions: list[Partition], settings: SplitSettings
) -> list[str]:
    """What the user should know about the splits that were drawn."""
    notes = []
    for name in dict.fromkeys(each.train_set for each in partitions):
        splits = [each.split for each in partitions if each.train_set == name]
        own, said = cohort.rows_of(name), []
        column = split_column(cohort.manifests[name], settings)
        if column and design == "kfold":
            said.append(
                f"kfold draws its own folds and ignores the column '{column}'; `tfcyto train` uses it."
            )
        if column and design != "kfold":
            said.append(f"The split is the one in the column '{column}'; repeats differ in their seeds only.")
        elif (distinct := distinct_partitions(splits)) < settings.repeats:
            said.append(
                f"Only {count(distinct, 'different split')} of these groups could be found for "
                f"{settings.repeats} repeats. Later repeats reuse them with new training seeds."
            )
        shares = [len(split.validation) / len(own) for split in splits if len(split.validation)]
        if shares:
            span = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (min(shares), max(shares))))
            said.append(f"Validation takes whole groups: {span} of all the images.")
        if settings.validation and len(shares) < len(splits):
            said.append(
                f"{len(splits) - len(shares)} of {len(splits)} splits have too few groups for a validation part."
            )
        labels = cohort.labels
        lacking = sum(
            len(set(labels[np.intersect1d(split.test, own)])) < len(cohort.classes) for split in splits
        )
        if lacking:
            said.append(f"{lacking} of {len(splits)} test parts lack a class; undefined metrics skip them.")
        notes += [f"{name}: {note}" if name else note for note in said]
    return notes


def _splits_of(design: Design, cohort: Cohort, dataset: str, settings: SplitSettings) -> list[Split]:
    rows, manifest = cohort.rows_of(dataset), cohort.manifests[dataset]
    table = cohort.table.iloc[rows]
    labels, blocks = table["label"].to_numpy(), table["block"].to_numpy()
    repeats, validation, seed = settings.repeats, settings.validation, settings.seed
    try:
        if design == "kfold":
            splits = kfold_splits(
                labels, blocks, folds=settings.folds, repeats=repeats, validation=validation, seed=seed
            )
        elif column := split_column(manifest, settings):
            splits = _given_splits(table, column, manifest, settings)
        else:
            test = settings.test or TEST_SHARE[design]
            splits = holdout_splits(
                labels, blocks, test=test, repeats=repeats, validation=validation, seed=seed
            )
    except UserError as error:
        raise UserError(f"{manifest.source}: {error}") from None
    return [
        Split(each.repeat, each.fold, rows[each.train], rows[each.validation], rows[each.test])
        for each in splits
    ]


def _given_splits(
    table: pd.DataFrame, column: str, manifest: Manifest, settings: SplitSettings
) -> list[Split]:
    roles = table[column].map(column_key).map(ROLE_OF)
    if roles.isna().any():
        odd = table[roles.isna()]
        raise UserError(
            f"the column '{column}' must say train, validation or test, but has "
            f"{some_of(map(repr, odd[column].unique()))} for {some_of(odd['path'])}."
        )
    _refuse_leaks(table.assign(path=manifest.table["path"].to_numpy()), roles, column, manifest)
    train, validation, test = (np.flatnonzero(roles == role) for role in ("train", "validation", "test"))
    if missing := sorted(set(table["label"]) - set(table["label"].iloc[train])):
        raise UserError(f"the column '{column}' gives no training image of {some_of(map(repr, missing))}.")
    if not len(test):
        raise UserError(
            f"the column '{column}' gives no test image. Call the part to score 'test', or set split.column: none."
        )
    groups = Groups(table["label"], table["block"])
    tested = np.isin(np.arange(len(groups.counts)), groups.group_of[test])
    return [
        Split(repeat, 1, train, validation, test)
        if len(validation)
        else groups.split(repeat, 1, tested, settings.validation, settings.seed)
        for repeat in range(1, settings.repeats + 1)
    ]


def _refuse_leaks(table: pd.DataFrame, roles: pd.Series, column: str, manifest: Manifest) -> None:
    table = table.assign(role=roles)
    leaking = table[table.groupby("block")["role"].transform("nunique") > 1]
    if leaking.empty:
        return
    lines = []
    for _, block in leaking.groupby("block"):
        one_patient = manifest.grouped_by and block["group"].nunique() == 1
        what = "copies of an image" if not manifest.grouped_by else some_of(block["group"].unique())
        joined = (
            ""
            if one_patient or not manifest.grouped_by
            else " (which share an image, or a value of data.group)"
        )
        parts = "; ".join(f"{role}: {some_of(rows['path'], 8)}" for role, rows in block.groupby("role"))
        lines.append(f"  {what}{joined}. {parts}")
    raise UserError(
        f"the split in the column '{column}' shares patients or images between its parts, which would flatter "
        f"the results ({count(len(lines), 'case')}):\n"
        + "\n".join(lines[:50])
        + "\nCorrect the table, leave one side out with data.exclude, or draw a safe split with "
        "--set split.column=none. `tfcyto audit` shows copies side by side."
    )
