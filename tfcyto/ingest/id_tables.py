"""Tables with a row for each slide or patient, matched to the files by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import pandas as pd

from tfcyto.console import note, warn
from tfcyto.data.patient_ids import (
    PATIENT_HEADINGS,
    find_patient_column,
    is_no_patient,
    match_patients,
    read_patients,
)
from tfcyto.errors import UserError, count, did_you_mean, some_of
from tfcyto.ingest.identifiers import why_identifying
from tfcyto.ingest.slide_reader import is_plausible
from tfcyto.ingest.slides import may_be_read, name_slides, slides_by_any_name
from tfcyto.tables import (
    column_key,
    find_column,
    fold,
    fold_text,
    read_table,
    require_column,
    unify_spellings,
)

SLIDE_HEADINGS = ("slide", "slide id", "slide name", "file", "file name", "path")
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
    way_on: str = "Leave it out, and join it through the key file if you need it.",
) -> pd.DataFrame:
    """Those of `columns` that the table has, under our names, then `keep`. Indexed by `identify(id)`.

    A column of `keep` that could identify a patient is refused, with the advice `way_on`.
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
    owners = owners.mask(owners.map(is_no_patient), table[id_heading]).map(fold)
    for heading in (require_column(table, name, path) for name in keep):
        if heading not in headings.values() and (reason := why_identifying(table[heading], owners)):
            raise UserError(
                f"{path}: the column '{heading}' looks like names, dates or ids, because {reason}. "
                f"It could identify a patient, so it is not written beside the images. {way_on}"
            )
    headings |= {each: each for each in (require_column(table, name, path) for name in [*keep, *keep_anyway])}
    unused = [each for each in table if each not in (id_heading, *headings.values())]
    if "patient" in columns and not patient and unused:
        warn(
            f"{path} has no patient column that tfcyto knows, and {some_of(map(repr, unused), 10)} will not be "
            "copied. If one of these holds the patients, call it `patient`."
        )
    rows = pd.DataFrame(
        {
            ours: unify_spellings(table[theirs], fold_text if ours == "patient" else fold)
            for ours, theirs in headings.items()
        },
        index=table.index,
    )
    if (nameless := table[id_heading] == "").any():
        warn(f"{path}, row {some_of(table.index[nameless])}: not used, as '{id_heading}' is empty.")
    rows = rows.assign(**{"": table[id_heading].map(identify)})[~nameless].drop_duplicates()
    repeated = rows[rows.duplicated("", keep=False)]
    if len(repeated):
        listed = (f"{name} (rows {some_of(group.index)})" for name, group in repeated.groupby(""))
        raise UserError(f"{path} has rows that disagree about {some_of(listed)}. Keep one row for each.")
    return rows.set_index("")


def check_matches(path: Path, listed: pd.Index, found: Sequence[str], noun: str, required: bool) -> None:
    """Say which names are on one side only. Often a spreadsheet has dropped their leading zeros."""
    missing = [name for name in found if name not in listed]
    spare = listed.difference(list(found))
    if missing:
        message = f"{path} has no row for {count(len(missing), noun)}: {some_of(missing)}."
        if len(spare):
            message += f" Its rows {some_of(spare)} match nothing."
            if match_patients(missing, spare):
                message += " Leading zeros and punctuation count: format the column as text."
        if required or len(missing) == len(found):
            raise UserError(f"{message} Add or correct the rows.")
        warn(message)
    elif len(spare):
        note(f"{path} also lists {count(len(spare), noun)} not given here: {some_of(spare)}.")


def check_kept_names(keep: Sequence[str], ours: Sequence[str]) -> None:
    for name in keep:
        if column_key(name) in map(column_key, ours):
            raise UserError(
                f"--keep {name}: the manifest has its own column of that name. Rename the table's."
            )


def check_known(option: str, given: Sequence[str], known: Sequence[str]) -> None:
    for name in given:
        if fold(name) not in map(fold, known):
            hint = did_you_mean(name, known) if known else "There are no labels."
            raise UserError(f"{option}: there is no label '{name}'. {hint}")


@dataclass(frozen=True)
class SlideTable:
    rows: dict[str, dict[str, str]]  # by slide: the columns that its tiles get
    mpp: dict[str, float]

    def label(self, slide: str) -> str:
        return self.rows.get(slide, {}).get("slide_label", "")


def read_slide_table(
    path: Path | None,
    slides: Sequence[Path],
    keep: Sequence[str] = (),
    required: bool = True,
    *,
    keep_anyway: Sequence[str] = (),
    exact_ids: bool = False,
) -> SlideTable:
    """A slide is named by its file, with or without its folder and ending."""
    if path is None:
        if keep or keep_anyway:
            raise UserError("--keep copies columns of the --slides table, and there is none.")
        return SlideTable({}, {})
    names = slides_by_any_name(slides)
    table = read_id_table(
        path,
        SLIDE_HEADINGS,
        SLIDE_COLUMNS,
        keep,
        lambda text: _slide_meant(text, names),
        keep_anyway=keep_anyway,
        way_on="Leave it out or, if it identifies nobody, name it with --keep-anyway.",
    )
    if table.columns.empty:
        raise UserError(f"{path} has none of the columns {some_of(SLIDE_COLUMNS)}.")
    # A file that is not going to be read needs no row.
    wanted = [
        each.name
        for file, each in name_slides(slides).items()
        if each.name in table.index or may_be_read(file)
    ]
    # A slide that has lost its row to a spreadsheet would lose its patient, and pass as someone new.
    misspelt = match_patients(set(wanted) - set(table.index), set(table.index) - set(wanted))
    check_matches(path, table.index, wanted, "slide", required or bool(misspelt))
    table = table[table.index.isin(list(names.values()))]
    if "patient" in table:
        patients = read_patients(table["patient"], path, exact=exact_ids, way_on="add --exact-ids")
        if required and len(unknown := table.index[patients == ""]):
            warn(f"{path} gives no patient for {some_of(unknown)}. A study will leave their tiles out.")
    written = table.pop("slide_mpp") if "slide_mpp" in table else pd.Series(dtype=str)
    if len(blank := written.index[written == ""]):
        note(f"{path} gives no slide_mpp for {some_of(blank)}, so it does not overrule their size of pixel.")
    mpp = pd.to_numeric(written[written != ""].map(fold).astype(str).str.replace(",", "."), errors="coerce")
    for slide, value in mpp.items():
        if not is_plausible(value):
            raise UserError(
                f"{path}: the slide_mpp of {slide} is '{written[slide]}'. Expected µm per pixel, such as 0.25."
            )
    return SlideTable(table.to_dict("index"), mpp.astype(float).to_dict())


def _slide_meant(text: str, names: Mapping[str, str]) -> str:
    """A container's id may hold a slash, and a path to a DICOM file may be told apart only by its folder."""
    path = PureWindowsPath(text)
    folder = [path.parent.name] if path.suffix.lower() == ".dcm" else []
    return next((names[key] for key in map(fold, [text, *folder, path.name]) if key in names), text)
