"""The images that `tfcyto audit` is given, with their labels and patients. It asks less of them than a study does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from tfcyto.audit.shortcuts import Scoring, scoring_by_bag, scoring_without_bags
from tfcyto.config.schema import DataSettings
from tfcyto.data.bag_reading import Bags, read_bags, wants_bags
from tfcyto.data.bags import has_diagnoses_only
from tfcyto.data.feature_files import is_feature_file
from tfcyto.data.fields import FIELD_COLUMN, WHOLE_FIELD, find_fields
from tfcyto.data.grouping import TOO_FEW_VALUES, groups_from_paths
from tfcyto.data.labels import MAX_CLASSES
from tfcyto.data.patient_ids import (
    EXACT_IDS_OPTION,
    check_patient_ids,
    check_spellings,
    patient_cells,
    patient_columns,
)
from tfcyto.data.sources import NOT_AN_IMAGE, Source, read_labels, read_source
from tfcyto.data.vocabulary import GROUP_HEADINGS, site_words
from tfcyto.errors import UserError
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column, require_column
from tfcyto.wording import some_of


@dataclass(frozen=True, kw_only=True)
class Listing:
    table: pd.DataFrame  # to audit, with each image's `file`
    scoring: dict[str, Scoring]  # by data set
    notes: list[str]
    left_out: dict[str, str]  # path: why


def list_images(
    paths: Sequence[Path],
    *,
    label: str | None,
    group: str | None,
    group_pattern: str | None,
    exact_ids: bool,
    bag: str | None,
) -> Listing:
    if not paths:
        raise UserError("There is nothing to audit. Give a table of images, or a folder of class folders.")
    if group and group_pattern:
        raise UserError("Give --group or --group-pattern, not both.")
    try:
        re.compile(group_pattern or "")
    except re.error as error:
        raise UserError(f"--group-pattern {group_pattern} is not a regular expression ({error}).") from None
    sources = _named_sources(paths, label or "label")
    names = [each for each in (group, bag) if spelling_key(each or "") not in ("none", "auto")]
    for column in (label, *names):
        if column and not any(find_column(source.rows, column) for source in sources.values()):
            first = next(iter(sources.values()))
            require_column(first.rows, column, first.path)
    notes: list[str] = []
    left_out: dict[str, str] = {}
    tables, scoring = [], {}
    for name, source in sources.items():
        prefix = f"{name}/" if name else ""
        settings = DataSettings(
            label=label or "label", bag=bag, group=group, group_pattern=group_pattern, exact_ids=exact_ids
        )
        if bags := _bags(source, settings):
            source, settings = bags.source, bags.settings.model_copy(update={"label": bags.label_column})
        own_notes = list(source.notes)
        if not bags and (fields := find_fields(source)) and fields.are_most:
            own_notes.append(fields.note)
            left_out |= dict.fromkeys(prefix + source.rows["path"][fields.whole], WHOLE_FIELD)
            source = replace(source, rows=source.rows.assign(**{FIELD_COLUMN: fields.field})[~fields.whole])
        table = _listed_images(source, settings, bags, own_notes)
        left_out |= {f"{prefix}row {row}": "no path" for row in table.index[table["path"] == ""]}
        left_out |= {prefix + path: NOT_AN_IMAGE for path in source.passed_over}
        table = table[table["path"] != ""].sort_values("path", kind="stable")
        files = source.files(table["path"])
        scoring[name] = _scoring(source.rows.loc[table.index], table, settings.label, bags)
        tables.append(
            table.assign(dataset=name, file=files, path=prefix + table["path"], group=prefix + table["group"])
        )
        notes += [f"{name}: {note}" if name else note for note in own_notes]
    table = pd.concat(tables, ignore_index=True).fillna("")
    if table.empty:
        raise UserError(f"{some_of(paths)}: no row has a path.")
    return Listing(table=table, scoring=scoring, notes=notes, left_out=left_out)


def _bags(source: Source, settings: DataSettings) -> Bags | None:
    """Of several data sets, some may lack a column that an option names."""
    rows = source.rows
    label, bag, group = (
        name if spelling_key(name or "") in ("auto", "none") or find_column(rows, name or "") else None
        for name in (settings.label, settings.bag, settings.group)
    )
    if bag is None and label in (None, "label") and has_diagnoses_only(rows):
        bag = "auto"
    settings = settings.model_copy(update={"label": label or "label", "bag": bag, "group": group})
    return read_bags(source, settings, rows["path"] != "", EXACT_IDS_OPTION) if wants_bags(settings) else None


def _scoring(rows: pd.DataFrame, table: pd.DataFrame, label: str, bags: Bags | None) -> Scoring:
    if bags:
        names = bags.names[table.index]
        bags.require_one_patient_each(table["group"][names != ""])
        return scoring_by_bag(table["label"], names, bags.noun)
    rows = rows.assign(label=table["label"], group=table["group"])
    return scoring_without_bags(rows, find_column(rows, label) or "label")


def _named_sources(paths: Sequence[Path], label: str) -> dict[str, Source]:
    sources = [read_source(path, label) for path in paths]
    for source in sources:
        if any(map(is_feature_file, source.some_files())):
            raise UserError(
                f"{source.path} lists feature files, and the audit needs images. A study of these files checks by "
                "itself whether the number of tiles predicts the label."
            )
    if len(sources) == 1:
        return {"": sources[0]}
    places = [source.path.resolve() for source in sources]
    if len(set(places)) < len(places):
        raise UserError(f"One data set is given twice: {some_of(paths)}.")
    folders = [source.root.resolve() for source in sources]
    for names in ([f.name for f in folders], [p.stem for p in places], [f.parent.name for f in folders]):
        if len(set(names)) == len(names) and all(names):
            return dict(zip(names, sources, strict=True))
    return {f"set{number}": source for number, source in enumerate(sources, 1)}


def _listed_images(
    source: Source, settings: DataSettings, bags: Bags | None, notes: list[str]
) -> pd.DataFrame:
    rows = source.rows
    heading = find_column(rows, settings.label, "label")
    labels = read_labels(rows[heading]) if heading else pd.Series("", index=rows.index)
    classes = labels[labels != ""].nunique()
    if classes > MAX_CLASSES:
        raise UserError(
            f"{source.path} has {classes:,} different labels, and the limit is {MAX_CLASSES}. "
            "Name the label's column with --label."
        )
    if classes < 2:
        notes.append("Two or more labels are needed to look for shortcuts. Name their column with --label.")
    elif unlabelled := int((labels == "").sum()):
        notes.append(f"Images with no label ({unlabelled:,}) are checked only for copies and masks.")
    groups = _groups(source, labels, settings, bags, notes)
    if bags:
        groups = groups.mask(groups == "", bags.names)
    if (groups != "").any() and (unknown := int((groups == "").sum())):
        notes.append(f"Each image with no patient ({unknown:,}) counts as a different patient.")
    table = rows[["path"]].assign(label=labels, group=groups.mask(groups == "", rows["path"]))
    if split := find_column(rows, "split"):
        table["split"] = rows[split]
    sites = [each for each in rows.columns if site_words(each) and each != heading]
    return table.join(rows[sites].rename(columns={"dataset": "source_dataset"}))


def _groups(
    source: Source, labels: pd.Series, settings: DataSettings, bags: Bags | None, notes: list[str]
) -> pd.Series:
    """Each image's patient, or empty. As in a study, a column of patients rules over what the options name."""
    rows, group, pattern, exact = source.rows, settings.group, settings.group_pattern, settings.exact_ids
    noun = bags.noun if bags else "image"
    if spelling_key(group or "") == "none":
        notes.append(f"With --group none, every {noun} counts as a different patient.")
        return pd.Series("", index=rows.index)
    named = find_column(rows, group) if group else None
    patients = sorted(patient_columns(rows), key=lambda heading: heading != named)
    substitutes = [] if pattern else [find_column(rows, name) for name in (*GROUP_HEADINGS, FIELD_COLUMN)]
    for heading in filter(None, dict.fromkeys([*patients, named, *substitutes])):
        ids = patient_cells(rows[heading], exact=exact)
        if heading != named and ids.nunique() <= labels.nunique():
            notes.append(TOO_FEW_VALUES.format(heading))
            continue
        if heading in patients:
            check_patient_ids(ids.unique(), source.path, exact=exact, advice=EXACT_IDS_OPTION)
            overruled = pattern or named not in (None, heading)
            more = (
                " That column identifies the patients, so it is used instead of your option."
                if overruled
                else ""
            )
        else:
            if not exact and heading != FIELD_COLUMN:
                check_spellings(ids.unique(), source.path, advice=EXACT_IDS_OPTION)
            more = (
                "" if heading == named else " If that is not the patient, choose another column with --group."
            )
        notes.append(f"Images are grouped by the column '{heading}'.{more}")
        return ids
    if pattern:
        ids = groups_from_paths(source, pattern)
        if not exact:
            check_spellings(ids.unique(), source.path, advice=EXACT_IDS_OPTION)
        notes.append("Images are grouped by the pattern that --group-pattern gives.")
        return ids
    notes.append(
        f"No patients are given, so the probes treat every {noun} as a different patient. If a patient has "
        f"several {noun}s, the AUCs are too high and their intervals too narrow. In that case, give "
        "--group or --group-pattern."
    )
    return pd.Series("", index=rows.index)
