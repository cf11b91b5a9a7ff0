"""The table that gives each slide its patient, diagnosis and scale."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import pandas as pd

from tfcyto.arguments import TableLike, as_path
from tfcyto.data.patient_ids import EXACT_IDS_OPTION, match_patients, read_patients
from tfcyto.errors import UserError
from tfcyto.ingest.id_tables import SLIDE_COLUMNS, check_matches, read_id_table
from tfcyto.ingest.tiling.readers.recognising import may_be_read
from tfcyto.ingest.tiling.scale import is_plausible
from tfcyto.ingest.tiling.slides import name_slides, slides_by_any_name
from tfcyto.progress import note, warn
from tfcyto.spelling import spelling_key
from tfcyto.wording import some_of

SLIDE_HEADINGS = ("slide", "slide id", "slide name", "file", "file name", "path")


@dataclass(frozen=True)
class SlideTable:
    rows: dict[str, dict[str, str]]  # by slide: the columns that its tiles get
    mpp: dict[str, float]

    def label(self, slide: str) -> str:
        return self.rows.get(slide, {}).get("slide_label", "")


def read_slide_table(
    given: "TableLike | None",
    slides: Sequence[Path],
    keep: Sequence[str] = (),
    required: bool = True,
    *,
    keep_anyway: Sequence[str] = (),
    exact_ids: bool = False,
) -> SlideTable:
    """A slide is named by its file, with or without its folder and ending."""
    if given is None:
        if keep or keep_anyway:
            raise UserError("--keep copies columns of the --slides table, but you gave no such table.")
        return SlideTable({}, {})
    path, names = as_path(given, "the DataFrame of slides"), slides_by_any_name(slides)
    table = read_id_table(
        path,
        SLIDE_HEADINGS,
        SLIDE_COLUMNS,
        keep,
        lambda text: _slide_meant(text, names),
        keep_anyway=keep_anyway,
        advice="Leave it out. If it identifies nobody, name it with --keep-anyway.",
    )
    if table.columns.empty:
        raise UserError(f"{path} has none of the columns {some_of(SLIDE_COLUMNS)}.")
    # A file that is not going to be read needs no row.
    named = name_slides(slides).items()
    wanted = [each.name for file, each in named if each.name in table.index or may_be_read(file)]
    # A slide that has lost its row to a spreadsheet would lose its patient, and pass as someone new.
    misspelt = match_patients(set(wanted) - set(table.index), set(table.index) - set(wanted))
    check_matches(path, table.index, wanted, "slide", required or bool(misspelt))
    table = table[table.index.isin(list(names.values()))]
    if "patient" in table:
        patients = read_patients(table["patient"], path, exact=exact_ids, advice=EXACT_IDS_OPTION)
        if required and len(unknown := table.index[patients == ""]):
            warn(f"{path} gives no patient for {some_of(unknown)}. A study will leave their tiles out.")
    written = table.pop("slide_mpp") if "slide_mpp" in table else pd.Series(dtype=str)
    if len(blank := written.index[written == ""]):
        note(f"{path} gives no slide_mpp for {some_of(blank)}, so their scale is not changed.")
    numbers = written[written != ""].map(spelling_key).astype(str).str.replace(",", ".")
    mpp = pd.to_numeric(numbers, errors="coerce")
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
    return next((names[key] for key in map(spelling_key, [text, *folder, path.name]) if key in names), text)
