"""Tables with a row for each slide or patient, matched to the files by name."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from tfcyto.data.patient_ids import PATIENT_HEADINGS, find_patient_column, is_no_patient, match_patients
from tfcyto.errors import UserError
from tfcyto.ingest.identifiers import why_identifying
from tfcyto.progress import note, warn
from tfcyto.spelling import column_key, spelling_key, text_key, unify_spellings
from tfcyto.tables import find_column, read_table, require_column
from tfcyto.wording import count, did_you_mean, some_of

SLIDE_COLUMNS = {
    "patient": PATIENT_HEADINGS,
    "site": ("site", "hospital", "centre", "center"),
    "slide_label": ("slide label", "label", "diagnosis"),
    "slide_mpp": ("slide mpp", "mpp"),
}


def read_id_table(
    path: Path,
    id_headings: Sequence[str],
    columns: Mapping[str, Sequence[str]],
    keep: Sequence[str],
    identify: Callable[[str], str],
    *,
    keep_anyway: Sequence[str] = (),
    advice: str,
    read_apart: Sequence[str] = (),
) -> pd.DataFrame:
    """Those of `columns` that the table has, under our names, then `keep`. Indexed by `identify(id)`.

    A column of `keep` that could identify a patient is refused, with the advice `advice`. The caller itself
    reads the columns `read_apart`.
    """
    table = read_table(path, [*id_headings, *(name for names in columns.values() for name in names)])
    patient = find_patient_column(table)
    id_heading = (
        find_column(table, *id_headings)
        or (patient if "patient" in id_headings else None)
        or require_column(table, id_headings[0], path)
    )
    headings = {ours: theirs for ours, names in columns.items() if (theirs := find_column(table, *names))}
    if patient and "patient" in columns:
        if column_key(patient).endswith("name"):
            raise UserError(
                f"{path}: patients are given only by '{patient}', and their names would be written beside the "
                "images. Add a `patient` column with a code for each patient."
            )
        headings = {"patient": patient} | headings
    owners = table[patient or id_heading]
    owners = owners.mask(owners.map(is_no_patient), table[id_heading]).map(spelling_key)
    for heading in (require_column(table, name, path) for name in keep):
        if heading not in headings.values() and (reason := why_identifying(table[heading], owners)):
            raise identifying_column(path, heading, reason, advice)
    headings |= {each: each for each in (require_column(table, name, path) for name in [*keep, *keep_anyway])}
    used = {id_heading, *headings.values(), *(find_column(table, name) for name in read_apart)}
    unused = [each for each in table if each not in used]
    if "patient" in columns and not patient and unused:
        warn(
            f"{path} has no patient column that tfcyto knows, and {some_of(map(repr, unused), 10)} will not be "
            "copied. If one of these holds the patients, call it `patient`."
        )
    rows = pd.DataFrame(index=table.index)
    for ours, theirs in headings.items():
        rows[ours] = unify_spellings(table[theirs], text_key if ours == "patient" else spelling_key)
    if (nameless := table[id_heading] == "").any():
        warn(
            f"{path}, row {some_of(table.index[nameless])}: the row is not used, because '{id_heading}' is empty."
        )
    rows = rows.assign(**{"": table[id_heading].map(identify)})[~nameless].drop_duplicates()
    repeated = rows[rows.duplicated("", keep=False)]
    if len(repeated):
        listed = (f"{name} (rows {some_of(group.index)})" for name, group in repeated.groupby(""))
        raise UserError(f"{path} has rows that disagree about {some_of(listed)}. Keep one row for each.")
    return rows.set_index("")


def identifying_column(path: Path, heading: str, reason: str, advice: str) -> UserError:
    return UserError(
        f"{path}: the column '{heading}' looks like names, dates or ids, because {reason}. "
        f"It could identify a patient, so it is not written beside the images. {advice}"
    )


def check_matches(path: Path, listed: pd.Index, found: Sequence[str], noun: str, required: bool) -> None:
    """Say which names are on one side only. Often a spreadsheet has dropped their leading zeros."""
    missing = [name for name in found if name not in listed]
    spare = listed.difference(list(found))
    if missing:
        message = f"{path} has no row for {count(len(missing), noun)}: {some_of(missing)}."
        if len(spare):
            message += f" Its rows {some_of(spare)} match nothing."
            if match_patients(missing, spare):
                message += " Leading zeros and punctuation count, so format the column as text."
        if required or len(missing) == len(found):
            raise UserError(f"{message} Add or correct the rows.")
        warn(message)
    elif len(spare):
        note(f"{path} also lists {count(len(spare), noun)} that you did not give: {some_of(spare)}.")


def check_kept_names(keep: Sequence[str], ours: Sequence[str]) -> None:
    for name in keep:
        if column_key(name) in map(column_key, ours):
            raise UserError(
                f"--keep {name}: the manifest has its own column of that name. Rename the column in your table."
            )


def check_known(option: str, given: Sequence[str], known: Sequence[str]) -> None:
    for name in given:
        if spelling_key(name) not in map(spelling_key, known):
            hint = did_you_mean(name, known) if known else "There are no labels."
            raise UserError(f"{option}: there is no label '{name}'. {hint}")


def check_choice(argument: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise UserError(f"{argument} cannot be '{value}'. {did_you_mean(value, choices)}")


def as_names(given: str | Iterable[object]) -> list[str]:
    """One name may stand in place of a list, and a class may be given as a number."""
    return [str(each) for each in ([given] if isinstance(given, str | int) else given)]
