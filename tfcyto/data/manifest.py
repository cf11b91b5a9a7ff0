"""A data set as a study sees it: each image with its class and patient, and what was left out and why."""

import fnmatch
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.config.schema import DataSettings
from tfcyto.data.bag_reading import Bags, read_bags, refuse_diagnoses_only, wants_bags
from tfcyto.data.bags import BAG, IMAGE_LABEL
from tfcyto.data.draws import REMOVED, REMOVED_ON_REVIEW, REVIEW, Draws, cells_of, draws_of
from tfcyto.data.fields import FIELD_COLUMN, WHOLE_FIELD, Fields, find_fields
from tfcyto.data.grouping import Grouping, group_images, refuse_label_as_group
from tfcyto.data.labels import class_of_labels, positive_class
from tfcyto.data.sources import NOT_AN_IMAGE, Source, read_labels, read_source
from tfcyto.dataframes import name_dataframes
from tfcyto.errors import UserError
from tfcyto.spelling import column_key, unify_spellings
from tfcyto.tables import find_column, require_column
from tfcyto.wording import count, some_of

# A manifest's own column of one of these names is kept as `source_<name>`.
OWN_COLUMNS = ("label", "group", "block", "pixel_hash", "dataset")
OTHER_LABEL = "label is not in data.classes"


@dataclass(frozen=True)
class Manifest:
    source: Path
    table: pd.DataFrame  # path, label (the class), group, then the other columns as text; sorted by path
    files: list[Path]
    row_numbers: np.ndarray  # where each row stood in the source
    classes: list[str]
    positive: str | None
    label_column: str
    grouped_by: str | None  # None: every image is its own group
    bag_column: str | None  # what forms its bags, if it has any. `table` then has the column `bag`
    excluded: pd.DataFrame  # path, reason, value. A reason never quotes the table: `value` holds the cell
    notes: list[str]
    draws: Draws
    together: list[np.ndarray] = field(default_factory=list)  # rows that a split keeps whole, besides groups


class _LeftOut:
    """Why each row is left out. The first reason that is given counts."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self.reasons = pd.Series("", index=rows.index)

    @property
    def kept(self) -> pd.Series:
        return self.reasons == ""

    def add(self, these: pd.Series | np.ndarray, why: str) -> None:
        self.reasons = self.reasons.mask(these & self.kept, why)

    def table(self, source: Source, labels: pd.Series) -> pd.DataFrame:
        paths, values = source.rows["path"], labels.where(self.reasons == OTHER_LABEL, "")
        names = paths.mask(paths == "", "row " + paths.index.astype(str))
        listed = pd.DataFrame({"path": names, "reason": self.reasons, "value": values})[~self.kept]
        unlisted = pd.DataFrame({"path": source.passed_over, "reason": NOT_AN_IMAGE, "value": ""}, dtype=str)
        return pd.concat([listed, unlisted]).sort_values("path", ignore_index=True)


def load_manifest(settings: DataSettings) -> Manifest:
    if settings.path is None:
        raise UserError("The study has no data. Set data.path in the study file, or give --data.")
    source = read_source(Path(settings.path), settings.label)
    left_out, bags = _LeftOut(source.rows), None
    notes: list[str] = []
    left_out.add(source.rows["path"] == "", "no path")
    left_out.add(_matches_exclude(source, settings.exclude, notes), "matches data.exclude")
    if wants_bags(settings):
        bags = read_bags(source, settings, left_out.kept)
        source, settings = bags.source, bags.settings
        left_out.add(bags.names == "", f"no {bags.noun}")
    elif settings.label == "label":
        refuse_diagnoses_only(source)
    label_column = bags.label_column if bags else source.label_column(settings.label)
    labels = (unify_spellings if settings.classes else read_labels)(source.rows[label_column])
    left_out.add((labels == "") & (cells_of(source.rows, REVIEW) == REMOVED), REMOVED_ON_REVIEW)
    left_out.add(labels == "", "no label")

    fields = None if bags else find_fields(source)
    if fields and fields.whole[left_out.kept].all():
        fields = None  # the user has left the cells out
    grouping = group_images(source, settings, labels, fields, notes)
    if fields:
        _handle_whole_fields(fields, grouping, left_out, notes)
    class_of = class_of_labels(labels[left_out.kept], settings.classes, source.path, notes)
    left_out.add(~labels.isin(class_of), OTHER_LABEL)
    ungrouped = "no patient" if grouping.together is None else "not grouped by the study's settings"
    left_out.add(grouping.ids == "", ungrouped)
    grouping.check_ids(left_out.kept, source.path, settings.exact_ids)

    table = pd.DataFrame({"path": source.rows["path"], "label": labels.map(class_of), "group": grouping.ids})
    if bags:
        table = table.assign(**{BAG: bags.names}, group=grouping.ids if grouping.name else bags.names)
        bags.require_one_patient_each(table["group"][left_out.kept])
    left_out.add(table.index.isin(_repeated_rows(table[left_out.kept], source)), "listed twice")
    table = table.join(_other_columns(source.rows.drop(columns=["path", label_column]), bags))
    if settings.classes and not table["label"].equals(labels):
        table["source_label"] = labels
    table, excluded = table[left_out.kept].sort_values("path"), left_out.table(source, labels)

    classes = list(dict.fromkeys(class_of.values()))
    _require_every_class(classes, table, excluded, source.path)
    if grouping.name:
        refuse_label_as_group(table, grouping.name, source.path)
    patients = table.groupby("label")["group"].nunique()[classes].to_dict()
    positive = positive_class(patients, settings.positive, source.path, notes)
    removed = int((excluded["reason"] == REMOVED_ON_REVIEW).sum())
    draws = Draws() if bags else draws_of(table, label_column, removed)
    return Manifest(
        source=source.path,
        table=table.reset_index(drop=True),
        files=source.files(table["path"]),
        row_numbers=table.index.to_numpy(),
        classes=classes,
        positive=positive,
        label_column=label_column,
        grouped_by=grouping.name,
        bag_column=bags.column if bags else None,
        excluded=excluded,
        notes=list(map(name_dataframes, source.notes + notes + draws.facts())),
        draws=draws,
        together=_rows_together(table, grouping.together, fields.field if fields else None),
    )


def kept_heading(manifest: Manifest, name: str) -> str:
    """What `table` calls one of the source's other columns."""
    others = manifest.table.drop(columns=["path", "label", "group"])
    return find_column(others, _clear_of_ours(name)) or require_column(others, name, manifest.source)


def _handle_whole_fields(fields: Fields, grouping: Grouping, left_out: _LeftOut, notes: list[str]) -> None:
    if grouping.name == FIELD_COLUMN and grouping.from_paths:
        left_out.add(fields.whole, WHOLE_FIELD)
        notes.append(fields.note)
    elif whole := int(fields.whole[left_out.kept].sum()):
        notes.append(
            f"The data holds two kinds of image: {count(whole, 'whole field')}, and the cells cut from them. "
            "A field and its cells always stay in the same part of a split. To study only one kind, leave out the "
            "other with data.exclude."
        )


def _other_columns(others: pd.DataFrame, bags: Bags | None) -> pd.DataFrame:
    if bags is None:
        return others.rename(columns=_clear_of_ours)
    heading, image_labels = bags.image_labels()
    # With bags, `source_label` is only ever the bag's label before data.classes.
    others = others.drop(columns=[heading, find_column(others, "label")], errors="ignore")
    others = others.rename(columns=_clear_of_ours).rename(
        columns={name: f"source_{name}" for name in (BAG, IMAGE_LABEL)}
    )
    return others if image_labels is None else others.assign(**{IMAGE_LABEL: image_labels})


def _rows_together(table: pd.DataFrame, *links: pd.Series | None) -> list[np.ndarray]:
    """The positions of each set of rows that share a value in one of `links`."""
    columns = [each[table.index] for each in links if each is not None]
    return [
        at for each in columns for value, at in each.groupby(each).indices.items() if value and len(at) > 1
    ]


def _require_every_class(
    classes: list[str], table: pd.DataFrame, excluded: pd.DataFrame, source: Path
) -> None:
    if empty := [name for name in classes if not (table["label"] == name).any()]:
        why = some_of(f"{text} ({number})" for text, number in excluded["reason"].value_counts().items())
        raise UserError(f"{source}: no image of class {some_of(map(repr, empty))} is left. Left out: {why}.")


def _clear_of_ours(heading: str) -> str:
    return f"source_{heading}" if column_key(heading) in map(column_key, OWN_COLUMNS) else heading


def _matches_exclude(source: Source, patterns: list[str], notes: list[str]) -> pd.Series:
    paths = source.rows["path"].str.casefold()
    names = paths.str.replace(r".*/", "", regex=True)
    matches = pd.Series(False, index=paths.index)
    for written in patterns:
        pattern = written.replace("\\", "/").removeprefix("./").casefold()
        fits = re.compile(fnmatch.translate(pattern)).match
        these = (paths == pattern) | paths.str.startswith(pattern.rstrip("/") + "/")
        these |= paths.map(fits).notna() | names.map(fits).notna()
        if not these.any():
            notes.append(f"data.exclude: '{written}' matches no image in {source.path}.")
        matches |= these
    return matches


def _repeated_rows(table: pd.DataFrame, source: Source) -> pd.Index:
    table = table.assign(path=table["path"].map(os.path.normpath))
    distinct = table.drop_duplicates()
    conflicts = distinct[distinct.duplicated("path", keep=False)]
    if len(conflicts):
        listed = (f"{path} (rows {some_of(rows.index)})" for path, rows in conflicts.groupby("path"))
        what = "label, patient or bag" if BAG in table else "label or patient"
        raise UserError(f"{source.path} gives these images more than one {what}: {some_of(listed, 20)}.")
    return table.index[table.duplicated()]
