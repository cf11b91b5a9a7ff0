"""Each scan's label, from its class folder or from a table. No label may say who the patient is."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import pandas as pd

from tfcyto.data.patient_ids import (
    EXACT_IDS_OPTION,
    PATIENT_HEADINGS,
    check_patient_ids,
    match_patients,
    patient_key,
)
from tfcyto.data.vocabulary import is_class_word
from tfcyto.errors import UserError
from tfcyto.ingest.id_tables import SLIDE_COLUMNS, check_matches, identifying_column, read_id_table
from tfcyto.ingest.identifiers import FEW_PATIENTS, why_identifying
from tfcyto.ingest.slicing.patients import PatientRule, people_of
from tfcyto.ingest.slicing.volumes import Volume
from tfcyto.spelling import column_key, text_key, unify_spellings
from tfcyto.wording import some_of

ID_HEADINGS = (*PATIENT_HEADINGS, "id", "case", "case id", "scan", "folder", "file", "file name", "path")

_WORD = r"[^\W\d_]+"
_NUMBERED_PATIENT = re.compile(r"(patient|pat|pt|p|case|subject|subj?)[\W_]*\d+")
_IDENTIFYING_HEADING = re.compile(
    r"(?<![a-z])((sur|first|last|full|patient)?name|(birth)?date|birth(day)?|born|dob|(patient|u)?id|mrn|nhs|ssn"
    r"|accession|address|phone|e?mail|postcode|zip)(?![a-z])"
)
_KEEP_ANYWAY = (
    "Leave it out; the key file lets you match it later. If it identifies nobody, use --keep-anyway."
)


@dataclass(frozen=True)
class LabelTable:
    path: Path
    label_column: str = "label"
    keep: Sequence[str] = ()
    keep_anyway: Sequence[str] = ()


def labels_from_folders(volumes: Sequence[Volume], ids: list[str], rule: PatientRule) -> list[dict[str, str]]:
    classes = unify_spellings(pd.Series([rule.class_of(volume) for volume in volumes]))
    people = pd.Series(people_of(ids, rule))
    if reason := _why_personal(classes, volumes, people) or _why_no_classes(classes, volumes, people):
        raise UserError(
            f"--class-folders: the folders {some_of(sorted(set(classes) - {''}), 3)} look like patients' folders, "
            f"not classes, because {reason}. A folder's name would be written beside the images as their label. "
            "Put the patients' folders inside a folder for each class, or give the labels with --labels TABLE."
        )
    return [{"label": label} for label in classes]


def labels_from_table(
    source: LabelTable, volumes: Sequence[Volume], ids: list[str], rule: PatientRule
) -> list[dict[str, str]]:
    """Each volume's label, site and kept columns. A volume whose patient has no row gets none."""
    people = people_of(ids, rule)
    table = _read_by_person(source, volumes, ids, people, rule)
    listed = [number for number, person in enumerate(people) if person in table.index]
    rows = table.loc[[people[number] for number in listed]]
    vouched_for = set(map(column_key, source.keep_anyway))
    for name in (each for each in table if column_key(each) not in vouched_for):
        heading = source.label_column if name == "label" else name
        reason = _why_personal(rows[name], [volumes[number] for number in listed], rows.index.to_series())
        reason = reason or _why_by_heading(heading, table[name])
        if name == "label":
            reason = reason or _why_no_label_column(table[name])
        if reason:
            advice = "Name the right column with --label-column." if name == "label" else _KEEP_ANYWAY
            raise identifying_column(source.path, heading, reason, advice)
    by_person = table.to_dict("index")
    return [dict(by_person.get(person, {})) for person in people]


def _read_by_person(
    source: LabelTable, volumes: Sequence[Volume], ids: list[str], people: list[str], rule: PatientRule
) -> pd.DataFrame:
    """The table, indexed as `people` are. A row names its patient by an id, or by a NIfTI file."""
    person_of = {
        text_key(name): person
        for volume, person in zip(volumes, people, strict=True)
        if rule.origin_for(volume) == "name"
        for name in (volume.file.name, volume.name)
    } | {text_key(each): person for each, person in zip(ids, people, strict=True)}

    def known_name(text: str) -> str:
        names = text_key(text), text_key(PureWindowsPath(text).name)
        return next((name for name in names if name in person_of), text)

    table = read_id_table(
        source.path,
        ID_HEADINGS,
        {"label": [source.label_column], "site": SLIDE_COLUMNS["site"]},
        source.keep,
        known_name,
        keep_anyway=source.keep_anyway,
        advice=_KEEP_ANYWAY,
    )
    if "label" not in table:
        raise UserError(
            f"{source.path} has no column '{source.label_column}'. Name the one to use with --label-column."
        )
    matched = match_patients(table.index, person_of, exact=rule.exact_ids)
    table = table.assign(**{"": [person_of[matched[row]] if row in matched else row for row in table.index]})
    table = table.drop_duplicates()
    if len(clashing := table.index[table.duplicated("", keep=False)]):
        raise UserError(
            f"{source.path}: the rows for {some_of(clashing)} disagree, though they seem to be about one patient. "
            "Keep one row for each patient. If ids that differ only in zeros or punctuation are different people, "
            "add --exact-ids."
        )
    table = table.set_index("")
    if set(people) - set(table.index):
        spare = table.index.difference(people)
        check_patient_ids(spare, source.path, exact=rule.exact_ids, advice=EXACT_IDS_OPTION)
    check_matches(source.path, table.index, list(dict.fromkeys(people)), "patient", required=False)
    return table


def _why_personal(cells: pd.Series, volumes: Sequence[Volume], people: pd.Series) -> str:
    """Whether any scan's cell holds that scan's own name or id."""
    owners, namesakes = defaultdict(set), defaultdict(set)
    for cell, volume, person in zip(cells, volumes, people, strict=True):
        owners[cell].add(person)
        namesakes[_family_name(volume)].add(person)
    for cell, volume, person in zip(cells, volumes, people, strict=True):
        if _names_a_class(cell) or len(owners[cell]) > 2:
            continue
        if owners[cell] <= namesakes[_family_name(volume)] and _holds_name(cell, volume):
            return f"'{cell}' holds a patient's name"
        parts = {patient_key(each) for each in (cell, *re.split(r"[\s_^,;]+", cell))}
        # A grade or an age may equal a short id by chance.
        own_ids = {patient_key(each) for each in (person, volume.person.id) if len(each) > 2}
        if len(owners[cell]) == 1 and len(cell) > 2 and parts & own_ids:
            return f"'{cell}' holds a patient's id"
    return ""


def _words(text: str) -> list[str]:
    return re.findall(_WORD, text_key(text))


def _family_name(volume: Volume) -> frozenset[str]:
    family = volume.person.name.partition("^")[0]
    return frozenset(() if re.search(r"\d", family) else (word for word in _words(family) if len(word) > 1))


def _holds_name(cell: str, volume: Volume) -> bool:
    words, family = set(_words(cell)), _family_name(volume)
    has_family = all(word in words or (len(word) > 3 and word in text_key(cell)) for word in family)
    is_part_of_name = words <= set(_words(volume.person.name))
    return bool(family and len(cell) > 1 and words) and (has_family or is_part_of_name)


def _names_a_class(cell: str) -> bool:
    """A first trial often has one patient in each class. Then only the words tell classes from people."""
    words = _words(cell)
    return bool(words) and all(map(is_class_word, words)) and not re.search(r"\d{3}", cell)


def _why_no_classes(classes: pd.Series, volumes: Sequence[Volume], people: pd.Series) -> str:
    named = [
        (name, volume, person) for name, volume, person in zip(classes, volumes, people, strict=True) if name
    ]
    if named and all(patient_key(name) in map(patient_key, (who, v.person.id)) for name, v, who in named):
        return "their names are the patients' ids"
    sizes = people.groupby(classes).nunique()
    if numbered := [name for name in sizes.index[sizes == 1] if _NUMBERED_PATIENT.fullmatch(text_key(name))]:
        return f"'{numbered[0]}' holds one patient"
    if people.nunique() < FEW_PATIENTS and any(map(_names_a_class, sizes.index)):
        return ""
    # However a folder spells two words, they may be a name.
    as_names = classes.str.replace(
        rf"({_WORD})[\s_^.,-]+({_WORD})", lambda words: f"{words[1]} {words[2]}".title(), regex=True
    )
    return why_identifying(as_names, people).replace("it holds", "their names hold")


def _why_no_label_column(cells: pd.Series) -> str:
    reason = why_identifying(cells, cells.index.to_series())
    # Among a few patients, true labels may well all differ.
    return reason if len(cells) >= FEW_PATIENTS or "dates" in reason else ""


def _why_by_heading(heading: str, cells: pd.Series) -> str:
    """A few patients' cells show too little, so here the heading counts too."""
    words = text_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading))
    filled = cells[cells != ""]
    if len(filled) and filled.is_unique and _IDENTIFYING_HEADING.search(words):
        return "of its heading, and no two patients share a value"
    return ""
