"""A data set as a study sees it: each image with its class and patient, and what was left out and why."""

import fnmatch
import os
import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tfcyto.config.schema import DataSettings
from tfcyto.data.labels import class_of_labels, positive_class
from tfcyto.data.patient_ids import NO_PATIENT as NO_PATIENT
from tfcyto.data.sources import PATIENT_HEADINGS, Source, read_source
from tfcyto.errors import UserError, count, some_of
from tfcyto.tables import column_key, find_column, fold, require_column, unify_spellings

GROUP_HINTS = ("slide", "case", "group", "scan", "series", "study", "specimen", "sample", "person", "patient")
# A manifest's own column of one of these names is kept as `source_<name>`.
OWN_COLUMNS = ("label", "group", "block", "pixel_hash", "dataset")


@dataclass(frozen=True)
class Manifest:
    source: Path
    table: pd.DataFrame  # path, label (the class), group, then the other columns as text; sorted by path
    files: list[Path]
    classes: list[str]
    positive: str | None
    grouped_by: str | None  # None: every image is its own group
    excluded: pd.DataFrame  # path, reason
    notes: list[str]


def load_manifest(settings: DataSettings) -> Manifest:
    if settings.path is None:
        raise UserError("The study has no data. Set data.path in the study file, or give --data.")
    source = read_source(Path(settings.path), settings.label)
    rows = source.rows
    notes: list[str] = []
    label_heading = require_column(rows, settings.label, source.path)
    labels = unify_spellings(rows[label_heading])
    groups, grouped_by = _groups(source, settings, notes)

    reason = pd.Series("", index=rows.index)

    def leave_out(these: pd.Series, why: str | pd.Series) -> None:
        reason.mask(these & (reason == ""), why, inplace=True)

    leave_out(rows["path"] == "", "no path")
    leave_out(_matches_exclude(source, settings.exclude, notes), "matches data.exclude")
    leave_out(labels == "", "no label")
    class_of = class_of_labels(labels[reason == ""], settings.classes, source.path, notes)
    classes = list(dict.fromkeys(class_of.values()))
    leave_out(~labels.isin(class_of), "label '" + labels + "' is not in data.classes")
    leave_out(groups == "", "no patient")
    table = pd.DataFrame({"path": rows["path"], "label": labels.map(class_of), "group": groups})
    leave_out(
        _repeated_rows(table[reason == ""], source).reindex(rows.index, fill_value=False), "listed twice"
    )

    others = rows.drop(columns="path")
    table = table.join(others.drop(columns=label_heading).rename(columns=_clear_of_ours))
    if settings.classes and not table["label"].equals(labels):
        table["source_label"] = labels
    names = rows["path"].mask(rows["path"] == "", "row " + rows.index.astype(str))
    excluded = pd.concat(
        [
            pd.DataFrame({"path": names, "reason": reason})[reason != ""],
            pd.DataFrame(
                {"path": source.passed_over, "reason": "not a PNG, JPEG, BMP or TIFF file"}, dtype=str
            ),
        ]
    ).sort_values("path", ignore_index=True)
    table = table[reason == ""].sort_values("path", ignore_index=True)
    if empty := [name for name in classes if not (table["label"] == name).any()]:
        why = some_of(f"{text} ({number})" for text, number in excluded["reason"].value_counts().items())
        raise UserError(
            f"{source.path}: no image of class {some_of(map(repr, empty))} is left. Left out: {why}."
        )
    if grouped_by:
        _check_groups(table, grouped_by, source.path, notes)
    positive = positive_class(classes, settings.positive, source.path, notes)
    return Manifest(
        source.path, table, source.files(table["path"]), classes, positive, grouped_by, excluded, notes
    )


def likely_group_columns(rows: pd.DataFrame) -> list[str]:
    return [
        name
        for name in rows.columns
        if any(hint in column_key(name) for hint in GROUP_HINTS) and "label" not in column_key(name)
    ]


def _clear_of_ours(heading: str) -> str:
    return f"source_{heading}" if column_key(heading) in map(column_key, OWN_COLUMNS) else heading


def _groups(source: Source, settings: DataSettings, notes: list[str]) -> tuple[pd.Series, str | None]:
    rows = source.rows
    if settings.group_pattern:
        return groups_from_paths(source, settings.group_pattern), f"the pattern {settings.group_pattern}"
    if settings.group and fold(settings.group) == "none":
        return rows["path"], None
    if settings.group:
        heading = require_column(rows, settings.group, source.path)
    elif found := find_column(rows, *PATIENT_HEADINGS):
        heading = found
        notes.append(f"Images are grouped by the column '{heading}': no patient is split between parts.")
    else:
        likely = likely_group_columns(rows)
        raise UserError(
            f"{source.path} does not say which patient each image is from. If one patient's images are both "
            "trained and tested on, the results look better than they are. Choose one of:\n"
            f"  --set data.group={likely[0] if likely else 'COLUMN'}   a column that tells patients apart "
            "(a slide will do, if each patient gave one slide)"
            + (f"; likely columns: {some_of(likely)}" if likely else "")
            + "\n  --set 'data.group_pattern=(P\\d+)_'   a regular expression that finds the patient in the path"
            "\n  --set data.group=none   every image is from a different patient; the report will say so"
        )
    ids = unify_spellings(rows[heading])
    return ids.mask(ids.str.casefold().isin(NO_PATIENT), ""), heading


def groups_from_paths(source: Source, pattern: str) -> pd.Series:
    expression = re.compile(pattern)

    def patient(path: str) -> str:
        found = expression.search(path)
        return "" if not found else "/".join(filter(None, found.groups())) if expression.groups else found[0]

    groups = unify_spellings(source.rows["path"].map(patient))
    if (groups == "").all():
        raise UserError(
            f"data.group_pattern {pattern} matches no path in {source.path}, such as {source.rows['path'].iloc[0]}."
        )
    return groups


def _matches_exclude(source: Source, patterns: list[str], notes: list[str]) -> pd.Series:
    paths = source.rows["path"].str.casefold()
    names = paths.str.replace(r".*/", "", regex=True)
    matches = pd.Series(False, index=paths.index)
    for written in patterns:
        pattern = written.replace("\\", "/").removeprefix("./").casefold()
        expression = fnmatch.translate(pattern)
        these = (paths == pattern) | paths.str.startswith(pattern.rstrip("/") + "/")
        these |= (
            paths.map(re.compile(expression).match).notna() | names.map(re.compile(expression).match).notna()
        )
        if not these.any():
            notes.append(f"data.exclude: '{written}' matches no image in {source.path}.")
        matches |= these
    return matches


def _repeated_rows(table: pd.DataFrame, source: Source) -> pd.Series:
    table = table.assign(path=table["path"].map(os.path.normpath))
    distinct = table.drop_duplicates()
    conflicts = distinct[distinct.duplicated("path", keep=False)]
    if len(conflicts):
        listed = (f"{path} (rows {some_of(rows.index)})" for path, rows in conflicts.groupby("path"))
        raise UserError(f"{source.path} gives these more than one label or patient: {some_of(listed, 20)}.")
    return table.duplicated()


def _check_groups(table: pd.DataFrame, grouped_by: str, source: Path, notes: list[str]) -> None:
    for labels in (table["label"], table.get("source_label", table["label"])):
        pairs = len(set(zip(table["group"], labels, strict=True)))
        if pairs == table["group"].nunique() == labels.nunique():
            raise UserError(
                f"{source}: '{grouped_by}' only repeats the label ({count(pairs, 'value')}, one for each), so it "
                "cannot keep patients apart. Set data.group to a column of patients or slides."
            )
    ids = table["group"].drop_duplicates()
    numbers = ids[ids.str.fullmatch(r"\d+(\.0+)?")]
    alike = numbers[numbers.str.replace(r"^0+|\.0+$", "", regex=True).duplicated(keep=False)]
    if len(alike):
        notes.append(
            f"The ids {some_of(sorted(alike, key=float), 6)} differ only in zeros, and count as different "
            "patients. If a spreadsheet dropped the zeros, correct the table."
        )
