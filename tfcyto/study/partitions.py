"""The splits of each kind of study: k-fold, by site, hold-out, a given split, external, and the final model."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from tfcyto.config.schema import Settings, SplitSettings
from tfcyto.data.manifest import Manifest
from tfcyto.data.splits import Groups, Split, distinct_partitions, holdout_splits, kfold_splits
from tfcyto.data.vocabulary import ROLE_OF
from tfcyto.errors import UserError
from tfcyto.folder.record import Design
from tfcyto.spelling import column_key, spelling_key
from tfcyto.study.cohort import Cohort, in_dataset
from tfcyto.study.sites import Sites, unused_rows
from tfcyto.tables import find_column, require_column
from tfcyto.wording import count, some_of

ROLES = ("train", "validation", "test", "shared")
TEST_SHARE = {"holdout": 0.1, "external": 0.2}


@dataclass(frozen=True)
class Partition:
    """One split of the cohort's examples, which every arm is fitted on."""

    split: Split
    train_set: str = ""
    shared: np.ndarray = field(
        default_factory=lambda: np.zeros(0, np.int64)
    )  # linked to both sides, so not used

    @property
    def roles(self) -> dict[str, np.ndarray]:
        """The rows that have each role in splits.csv."""
        parts = self.split.train, self.split.validation, self.split.test, self.shared
        return dict(zip(ROLES, parts, strict=True))


def split_column(manifest: Manifest, settings: SplitSettings) -> str | None:
    if spelling_key(settings.column) == "none":
        return None
    if spelling_key(settings.column) == "auto":
        return find_column(manifest.table, "split")
    return require_column(manifest.table, settings.column, manifest.source)


def draw_partitions(
    design: Design, cohort: Cohort, settings: Settings, sites: Sites | None = None
) -> list[Partition]:
    if design == "final":
        return []
    if sites:
        splits = sites.splits(**settings.split.model_dump(include={"repeats", "validation", "seed"}))
        return [Partition(split, shared=unused_rows(split, len(cohort.examples))) for split in splits]
    if design != "external":
        return [Partition(split) for split in _splits_of(design, cohort, "", settings.split)]
    partitions, blocks = [], cohort.examples["block"]
    for name in (name for name, dataset in settings.datasets.items() if not dataset.test_only):
        own = in_dataset(cohort.examples, name)
        linked = blocks.isin(blocks[own])
        others, shared = np.flatnonzero(~linked), np.flatnonzero(linked & ~own)
        partitions += [
            Partition(replace(split, test=np.union1d(split.test, others)), name, shared)
            for split in _splits_of(design, cohort, name, settings.split)
        ]
    return sorted(partitions, key=lambda each: each.split.repeat)


def final_split(examples: pd.DataFrame, validation: float, seed: int) -> Split:
    """No test part: all that is not kept for validation is trained on."""
    groups = Groups(examples["label"], examples["block"])
    return groups.split(0, 0, np.zeros(len(groups.counts), bool), validation, seed)


def describe_partitions(
    design: Design, cohort: Cohort, partitions: list[Partition], settings: SplitSettings
) -> list[str]:
    """What the user should know about the splits that were drawn."""
    notes, (example, group) = [], cohort.nouns
    for name in dict.fromkeys(each.train_set for each in partitions):
        splits = [each.split for each in partitions if each.train_set == name]
        own, said = np.flatnonzero(in_dataset(cohort.examples, name)), []
        column = split_column(cohort.manifests[name], settings)
        if column and design == "kfold":
            said.append(
                f"kfold draws its own folds and ignores the column '{column}'. To use that split, run `tfcyto train`."
            )
        if design == "sites":
            said += [f"With split.hold_out, the column '{column}' is not used."] * bool(column)
        elif column and design != "kfold":
            said.append(f"The split is the one in the column '{column}'. Repeats differ only in their seeds.")
        elif (distinct := distinct_partitions(splits)) < settings.repeats:
            said.append(
                f"Only {count(distinct, 'different split')} of these {group}s could be found for "
                f"{settings.repeats} repeats. Later repeats reuse them with new training seeds."
            )
        shares = [len(split.validation) / len(own) for split in splits if len(split.validation)]
        if shares:
            span = " to ".join(dict.fromkeys(f"{share:.0%}" for share in (min(shares), max(shares))))
            said.append(f"The validation part holds {span} of all the {example}s.")
        if settings.validation and len(shares) < len(splits):
            said.append(
                f"{len(splits) - len(shares)} of {len(splits)} splits have too few {group}s for a validation part."
            )
        tested = (set(cohort.labels[np.intersect1d(split.test, own)]) for split in splits)
        lacking = sum(len(classes) < len(cohort.classes) for classes in tested)
        if lacking and design != "sites":  # `Sites.notes` names them
            said.append(
                f"{lacking} of {len(splits)} test parts lack a class. Metrics that need it leave them out."
            )
        notes += [f"{name}: {note}" if name else note for note in said]
    return notes


def _splits_of(design: Design, cohort: Cohort, dataset: str, settings: SplitSettings) -> list[Split]:
    rows, manifest = np.flatnonzero(in_dataset(cohort.examples, dataset)), cohort.manifests[dataset]
    table = cohort.examples.iloc[rows]
    labels, blocks = table["label"].to_numpy(), table["block"].to_numpy()
    drawing = settings.model_dump(include={"repeats", "validation", "seed"})
    try:
        if design == "kfold":
            splits = kfold_splits(labels, blocks, folds=settings.folds, **drawing)
        elif column := split_column(manifest, settings):
            example = cohort.nouns[0]
            roles = _given_roles(table, column, example)
            names = table["path"].str.removeprefix(dataset and f"{dataset}/")
            _refuse_leaks(table.assign(path=names, role=roles), column, manifest.grouped_by is not None)
            splits = _given_splits(table, roles, column, settings, example)
        else:
            splits = holdout_splits(labels, blocks, test=settings.test or TEST_SHARE[design], **drawing)
    except UserError as error:
        raise UserError(f"{manifest.source}: {error}") from None
    return [
        Split(each.repeat, each.fold, rows[each.train], rows[each.validation], rows[each.test])
        for each in splits
    ]


def _given_roles(table: pd.DataFrame, column: str, example: str) -> pd.Series:
    roles = table[column].map(column_key).map(ROLE_OF)
    if roles.isna().any():
        odd = table[roles.isna()]
        raise UserError(
            f"the column '{column}' must say train, validation or test, but has "
            f"{some_of(map(repr, odd[column].unique()))} for {some_of(odd['path'])}."
            + f" All the rows of one {example} must have the same value."
            * (example != "image")
        )
    return roles


def _given_splits(
    table: pd.DataFrame, roles: pd.Series, column: str, settings: SplitSettings, example: str
) -> list[Split]:
    train, validation, test = (np.flatnonzero(roles == role) for role in ("train", "validation", "test"))
    if missing := sorted(set(table["label"]) - set(table["label"].iloc[train])):
        raise UserError(
            f"the column '{column}' gives no training {example} of {some_of(map(repr, missing))}."
        )
    if not len(test):
        raise UserError(
            f"the column '{column}' gives no test {example}. Write 'test' in the rows to test on, or set "
            "split.column to none."
        )
    groups = Groups(table["label"], table["block"])
    tested = np.isin(np.arange(len(groups.counts)), groups.group_of[test])
    return [
        Split(repeat, 1, train, validation, test)
        if len(validation)
        else groups.split(repeat, 1, tested, settings.validation, settings.seed)
        for repeat in range(1, settings.repeats + 1)
    ]


def _refuse_leaks(table: pd.DataFrame, column: str, grouped: bool) -> None:
    leaking = table[table.groupby("block")["role"].transform("nunique") > 1]
    if leaking.empty:
        return
    lines = []
    for _, block in leaking.groupby("block"):
        what = some_of(block["group"].unique()) if grouped else "copies of an image"
        if grouped and block["group"].nunique() > 1:
            what += " (which share an image, or a value of data.group)"
        parts = "; ".join(f"{role}: {some_of(rows['path'], 8)}" for role, rows in block.groupby("role"))
        lines.append(f"  {what}. {parts}")
    raise UserError(
        f"the split in the column '{column}' shares patients or images between its parts, so the results "
        f"would look better than they are ({count(len(lines), 'case')}):\n"
        + "\n".join(lines[:50])
        + "\nCorrect the table, leave one side out with data.exclude, or draw a safe split with "
        "--set split.column=none. `tfcyto audit` shows copies side by side."
    )
