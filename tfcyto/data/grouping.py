"""Which patient each image is from, and which images the study's settings keep together besides."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from tfcyto.config.schema import DataSettings
from tfcyto.data.fields import FIELD_COLUMN, Fields
from tfcyto.data.patient_ids import (
    check_patient_ids,
    check_spellings,
    find_patient_column,
    patient_cells,
    patient_columns,
)
from tfcyto.data.sources import Source
from tfcyto.data.vocabulary import likely_group_columns
from tfcyto.errors import UserError
from tfcyto.spelling import spelling_key, text_key, unify_spellings
from tfcyto.tables import find_column, require_column
from tfcyto.wording import count, some_of

TOO_FEW_VALUES = "The column '{}' has too few different values to identify patients, so it is not used."


@dataclass(frozen=True)
class Grouping:
    ids: pd.Series  # each row's patient, or "" if it is not known
    name: str | None  # None: every image is its own group
    together: pd.Series | None = None  # rows with one value stay on one side of a split too
    from_paths: bool = False

    def check_ids(self, kept: pd.Series, source: Path, exact: bool) -> None:
        # Paths never went through a spreadsheet, and a column of dates may well hold dates.
        if self.name and not self.from_paths and not re.search("date|day", spelling_key(self.name)):
            check_patient_ids(self.ids[kept].unique(), source, exact=exact)
        elif self.name and self.name != FIELD_COLUMN and not exact:
            check_spellings(self.ids[kept].unique(), source)


def group_images(
    source: Source, settings: DataSettings, labels: pd.Series, fields: Fields | None, notes: list[str]
) -> Grouping:
    """A column of patients rules, whatever the settings name: what they name is then kept whole as well.

    Only `group: none` sets it aside, which is how the papers' splits are reproduced.
    """
    named = _named_grouping(source, settings, fields)
    heading = find_patient_column(source.rows)
    if named and named.name and (named.name == heading or repeats_label(named.ids, labels)):
        return named
    if heading and named and not named.name:
        notes.append(
            f"With group: none, the column '{heading}' is not used. One patient's images can then be both trained "
            "and tested on."
        )
    elif heading:
        ids = patient_cells(source.rows[heading], exact=settings.exact_ids)
        if named is None:
            notes.append(f"Images are grouped by the column '{heading}': no patient is split between parts.")
            return Grouping(ids, heading)
        if ids[ids != ""].nunique() > 1 and not repeats_label(ids, labels):
            if named.name in patient_columns(source.rows):
                return replace(named, together=ids)
            also = f" Images that share a value of {named.name} stay together too."
            notes.append(
                f"The column '{heading}' names the patients, so no patient is split between parts, and results by "
                f"patient count these.{also} If that column does not hold patients, rename it."
            )
            return _by_patient(ids, heading, named)
        notes.append(TOO_FEW_VALUES.format(heading))
    if fields and (named is None or named.name is None) and (named or fields.are_most):
        return _by_field(fields)
    if named:
        return named
    likely = likely_group_columns(source.rows)
    raise UserError(
        f"{source.path} does not say which patient each image is from. If one patient's images are both "
        "trained and tested on, the results look better than they are. Choose one of:\n"
        f"  --set data.group={likely[0] if likely else 'COLUMN'}   a column that identifies each patient "
        "(a slide is enough if each patient gave one slide)"
        + (f"; likely columns: {some_of(likely)}" if likely else "")
        + "\n  --set 'data.group_pattern=(P\\d+)_'   a regular expression that finds the patient in the path"
        "\n  --set data.group=none   every image is from a different patient; the report will say so"
    )


def groups_from_paths(source: Source, pattern: str) -> pd.Series:
    expression = re.compile(pattern)

    def patient(path: str) -> str:
        found = expression.search(path)
        return "" if not found else "/".join(filter(None, found.groups())) if expression.groups else found[0]

    groups = unify_spellings(source.rows["path"].map(patient), text_key)
    if (groups == "").all():
        raise UserError(
            f"data.group_pattern {pattern} matches no path in {source.path}, such as {source.rows['path'].iloc[0]}."
        )
    return groups


def repeats_label(ids: pd.Series, labels: pd.Series) -> bool:
    pairs = pd.DataFrame({"id": ids, "label": labels})[(ids != "") & (labels != "")].drop_duplicates()
    return bool(len(pairs) and pairs["id"].is_unique and pairs["label"].is_unique)


def refuse_label_as_group(table: pd.DataFrame, grouped_by: str, source: Path) -> None:
    for labels in (table["label"], table.get("source_label", table["label"])):
        if repeats_label(table["group"], labels):
            raise UserError(
                f"{source}: '{grouped_by}' only repeats the label ({count(labels.nunique(), 'value')}, one for "
                "each), so it cannot keep patients apart. Set data.group to a column of patients or slides."
            )


def _named_grouping(source: Source, settings: DataSettings, fields: Fields | None) -> Grouping | None:
    rows = source.rows
    if pattern := settings.group_pattern:
        return Grouping(groups_from_paths(source, pattern), f"the pattern {pattern}", from_paths=True)
    if not settings.group:
        return None
    if spelling_key(settings.group) == "none":
        return Grouping(rows["path"], None)
    if fields and spelling_key(settings.group) == FIELD_COLUMN and not find_column(rows, FIELD_COLUMN):
        return _by_field(fields)
    heading = require_column(rows, settings.group, source.path)
    return Grouping(patient_cells(rows[heading], exact=settings.exact_ids), heading)


def _by_field(fields: Fields) -> Grouping:
    return Grouping(fields.field, FIELD_COLUMN, from_paths=True)


def _by_patient(ids: pd.Series, heading: str, named: Grouping) -> Grouping:
    """A row with no patient takes its slide's, if the slide has just one. Otherwise the slide stands for one."""
    known = ids.mask(ids == "").groupby(named.ids)
    of_group = known.transform("first").where(known.transform("nunique") == 1, "(no id) " + named.ids)
    ids = ids.mask(ids == "", of_group).mask(named.ids == "", "")
    return Grouping(ids, heading, named.ids)
