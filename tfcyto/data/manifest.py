"""A data set as a study sees it: each image with its class and patient, and what was left out and why."""

import fnmatch
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.config.schema import DataSettings
from tfcyto.data.bags import (
    BAG,
    IMAGE_LABEL,
    bag_and_label_columns,
    bag_noun,
    own_labels,
    require_one_patient_each,
    spread_labels,
)
from tfcyto.data.fields import FIELD_COLUMN, WHOLE_FIELD, find_fields
from tfcyto.data.grouping import group_images, refuse_label_as_group
from tfcyto.data.labels import class_of_labels, positive_class
from tfcyto.data.patient_ids import check_spellings, patient_cells
from tfcyto.data.sources import NOT_AN_IMAGE, Source, read_labels, read_source
from tfcyto.dataframes import name_dataframes
from tfcyto.errors import UserError
from tfcyto.spelling import column_key, unify_spellings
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
    grouped_by: str | None  # None: every image is its own group
    bag_column: str | None  # what forms its bags, if it has any. `table` then has the column `bag`
    excluded: pd.DataFrame  # path, reason, value. A reason never quotes the table: `value` holds the cell
    notes: list[str]
    together: list[np.ndarray] = field(default_factory=list)  # rows that a split keeps whole, besides groups


def load_manifest(settings: DataSettings) -> Manifest:
    if settings.path is None:
        raise UserError("The study has no data. Set data.path in the study file, or give --data.")
    source = read_source(Path(settings.path), settings.label)
    rows = source.rows
    notes = list(source.notes)
    bag_heading, label_heading = bag_and_label_columns(source, settings)
    labels = (unify_spellings if settings.classes else read_labels)(rows[label_heading])
    reason = pd.Series("", index=rows.index)

    def leave_out(these: pd.Series | np.ndarray, why: str) -> None:
        reason.mask(these & (reason == ""), why, inplace=True)

    leave_out(rows["path"] == "", "no path")
    leave_out(_matches_exclude(source, settings.exclude, notes), "matches data.exclude")
    if bag_heading:
        bags = patient_cells(rows[bag_heading], exact=settings.exact_ids)
        leave_out(bags == "", f"no {bag_noun(bag_heading)}")
        labels = spread_labels(bags.mask(reason != "", ""), labels, source.path, label_heading)
        notes.append(
            f"Images with the same '{bag_heading}' form one bag. Its label is in the column '{label_heading}', "
            "and no single image is scored against that label."
        )
    leave_out(labels == "", "no label")
    fields = None if bag_heading else find_fields(source)
    if fields and fields.whole[reason == ""].all():
        fields = None  # the user has left the cells out
    grouping = group_images(source, settings, labels, fields, notes)
    groups, grouped_by = grouping.ids, grouping.name
    if fields and grouped_by == FIELD_COLUMN and grouping.from_paths:
        leave_out(fields.whole, WHOLE_FIELD)
        notes.append(fields.note)
    elif fields and (whole := int(fields.whole[reason == ""].sum())):
        notes.append(
            f"The data holds two kinds of image: {count(whole, 'whole field')}, and the cells cut from them. "
            "A field and its cells always stay in the same part of a split. To study only one kind, leave out the "
            "other with data.exclude."
        )
    class_of = class_of_labels(labels[reason == ""], settings.classes, source.path, notes)
    classes = list(dict.fromkeys(class_of.values()))
    leave_out(~labels.isin(class_of), OTHER_LABEL)
    ungrouped = "no patient" if grouping.together is None else "not grouped by the study's settings"
    leave_out(groups == "", ungrouped)
    grouping.check_ids(reason == "", source.path, settings.exact_ids)
    table = pd.DataFrame({"path": rows["path"], "label": labels.map(class_of), "group": groups})
    leave_out(rows.index.isin(_repeated_rows(table[reason == ""], source)), "listed twice")

    others = rows.drop(columns="path")
    table = table.join(others.drop(columns=label_heading).rename(columns=_clear_of_ours))
    if settings.classes and not table["label"].equals(labels):
        table["source_label"] = labels
    if bag_heading:
        table = table.rename(columns={BAG: f"source_{BAG}", IMAGE_LABEL: f"source_{IMAGE_LABEL}"})
        table = table.assign(**{BAG: bags}, group=groups if grouped_by else bags)
        if (own := own_labels(rows, label_heading, settings.image_label, source.path)) is not None:
            table[IMAGE_LABEL] = unify_spellings(own)
        if not settings.exact_ids:
            check_spellings(bags[reason == ""].unique(), source.path)
        require_one_patient_each(table[reason == ""], source.path, bag_heading)
    names = rows["path"].mask(rows["path"] == "", "row " + rows.index.astype(str))
    listed = pd.DataFrame({"path": names, "reason": reason, "value": labels.where(reason == OTHER_LABEL, "")})
    unlisted = {"path": source.passed_over, "reason": NOT_AN_IMAGE, "value": ""}
    excluded = pd.concat([listed[reason != ""], pd.DataFrame(unlisted, dtype=str)])
    excluded = excluded.sort_values("path", ignore_index=True)
    table = table[reason == ""].sort_values("path")
    links = [
        each[table.index]
        for each in (grouping.together, fields.field if fields else None)
        if each is not None
    ]
    together = [
        at for each in links for value, at in each.groupby(each).indices.items() if value and len(at) > 1
    ]
    row_numbers, table = table.index.to_numpy(), table.reset_index(drop=True)
    if empty := [name for name in classes if not (table["label"] == name).any()]:
        why = some_of(f"{text} ({number})" for text, number in excluded["reason"].value_counts().items())
        raise UserError(
            f"{source.path}: no image of class {some_of(map(repr, empty))} is left. Left out: {why}."
        )
    if grouped_by:
        refuse_label_as_group(table, grouped_by, source.path)
    patients = table.groupby("label")["group"].nunique()[classes].to_dict()
    return Manifest(
        source=source.path,
        table=table,
        files=source.files(table["path"]),
        row_numbers=row_numbers,
        classes=classes,
        positive=positive_class(patients, settings.positive, source.path, notes),
        grouped_by=grouped_by,
        bag_column=bag_heading,
        excluded=excluded,
        notes=list(map(name_dataframes, notes)),
        together=together,
    )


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
        raise UserError(
            f"{source.path} gives these images more than one label or patient: {some_of(listed, 20)}."
        )
    return table.index[table.duplicated()]
