"""The table that gives each slide its patient, diagnosis and scale."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from tfcyto.arguments import TableLike, as_path
from tfcyto.data.patient_ids import EXACT_IDS_OPTION, match_patients, read_patients
from tfcyto.errors import UserError
from tfcyto.ingest.id_tables import SLIDE_COLUMNS, check_matches, read_id_table
from tfcyto.ingest.tiling.photograph_rows import Member, find_members, may_be_joined
from tfcyto.ingest.tiling.readers.recognising import may_be_read
from tfcyto.ingest.tiling.scale import is_plausible
from tfcyto.ingest.tiling.slide_names import SlideFinder
from tfcyto.progress import note, warn
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column, read_table, require_column
from tfcyto.wording import some_of

SLIDE_HEADINGS = (
    "slide",
    "slide id",
    "slide name",
    "file",
    "file name",
    "path",
    "photograph",
    "photo",
    "image",
)
PHOTOGRAPH_HEADINGS = ("photograph", "photo", "image", "file", "file name", "path", "folder")


@dataclass(frozen=True)
class SlideTable:
    rows: dict[str, dict[str, str]]  # by slide: the columns that its tiles get
    mpp: dict[str, float]  # by file
    joined: dict[str, Member] = field(default_factory=dict)  # by file

    def slide_of(self, file: str) -> str:
        return self.joined[file].slide if file in self.joined else file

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
    """A slide is named by its file, with or without its folder and ending. Any other name joins photographs."""
    if given is None:
        if keep or keep_anyway:
            raise UserError("--keep copies columns of the --slides table, but you gave no such table.")
        return SlideTable({}, {})
    path, find = as_path(given, "the DataFrame of slides"), SlideFinder(slides)
    joined, own_scales = _read_photographs(path, slides) if any(map(may_be_joined, slides)) else ({}, None)
    joined_names = {spelling_key(each.slide): each.slide for each in joined.values()}
    table = read_id_table(
        path,
        SLIDE_HEADINGS,
        # The photographs of one slide may differ in scale.
        {
            name: headings
            for name, headings in SLIDE_COLUMNS.items()
            if own_scales is None or name != "slide_mpp"
        },
        keep,
        lambda text: joined_names.get(spelling_key(text)) or find(text) or text,
        keep_anyway=keep_anyway,
        advice="Leave it out. If it identifies nobody, name it with --keep-anyway.",
        read_apart=[*PHOTOGRAPH_HEADINGS, *SLIDE_COLUMNS["slide_mpp"]] if joined else [],
    )
    if table.columns.empty and not joined:
        raise UserError(f"{path} has none of the columns {some_of(SLIDE_COLUMNS)}.")
    # A file that is not going to be read needs no row.
    slide_of = SlideTable({}, {}, joined).slide_of
    needed = (name for name, file in find.paths.items() if name in table.index or may_be_read(file))
    wanted = list(dict.fromkeys(map(slide_of, needed)))
    # A slide that has lost its row to a spreadsheet would lose its patient, and pass as someone new.
    misspelt = match_patients(set(wanted) - set(table.index), set(table.index) - set(wanted))
    check_matches(path, table.index, wanted, "slide", required or bool(misspelt))
    table = table[table.index.isin(list(map(slide_of, find.paths)))]
    if "patient" in table:
        patients = read_patients(table["patient"], path, exact=exact_ids, advice=EXACT_IDS_OPTION)
        if required and len(unknown := table.index[patients == ""]):
            warn(f"{path} gives no patient for {some_of(unknown)}. A study will leave their tiles out.")
    written = table.pop("slide_mpp") if "slide_mpp" in table else pd.Series(dtype=str)
    return SlideTable(
        table.to_dict("index"), _scales(written if own_scales is None else own_scales, path), joined
    )


def _read_photographs(path: Path, slides: Sequence[Path]) -> tuple[dict[str, Member], pd.Series | None]:
    """The photographs that the table joins. If there are any, also the scale that it gives each file."""
    table = read_table(path, [*SLIDE_HEADINGS, *(name for names in SLIDE_COLUMNS.values() for name in names)])
    ids = find_column(table, *SLIDE_HEADINGS) or require_column(table, "slide", path)
    heading = find_column(table.drop(columns=ids), *PHOTOGRAPH_HEADINGS)
    joined = find_members(table[ids], table[heading] if heading else pd.Series("", table.index), slides, path)
    if not joined or not (scale := find_column(table, *SLIDE_COLUMNS["slide_mpp"])):
        return joined, None
    rows = dict(zip(table[ids].map(SlideFinder(slides)), table.index, strict=True))
    rows |= {name: each.row for name, each in joined.items()}
    return joined, pd.Series({name: table[scale][row] for name, row in rows.items() if name}, dtype=str)


def _scales(written: pd.Series, path: Path) -> dict[str, float]:
    if len(blank := written.index[written == ""]):
        note(f"{path} gives no slide_mpp for {some_of(blank)}, so their scale is not changed.")
    numbers = written[written != ""].map(spelling_key).astype(str).str.replace(",", ".")
    mpp = pd.to_numeric(numbers, errors="coerce")
    for slide, value in mpp.items():
        if not is_plausible(value):
            raise UserError(
                f"{path}: the slide_mpp of {slide} is '{written[slide]}'. Expected µm per pixel, such as 0.25."
            )
    return mpp.astype(float).to_dict()
