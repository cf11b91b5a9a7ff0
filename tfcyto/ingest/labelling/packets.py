"""What a rater is handed: pictures under meaningless names in an order of their own, and room to answer."""

import io
import re
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path

import openpyxl
import pandas as pd
from openpyxl.drawing.image import Image as SheetImage
from openpyxl.styles import Alignment, Font, Protection
from openpyxl.worksheet.datavalidation import DataValidation

from tfcyto.config.schema import ValueRange
from tfcyto.data.images import IMAGE_SUFFIXES, list_files, read_picture
from tfcyto.data.value_range import find_value_range
from tfcyto.files import atomic, require_exists
from tfcyto.ingest.encoding import encode_jpeg, encode_png, resized
from tfcyto.progress import track
from tfcyto.spelling import spelling_key
from tfcyto.tables import SURE_TABLE_SUFFIXES, find_column, read_table, require_column, write_csv

UNCLASSIFIABLE = "unclassifiable"
UNSORTED = "to-sort"
IMAGES = "images"
ROWS_PER_SHEET = 500
PICTURE_SIDES = (192, 512)  # as shown in a sheet

# No vowels, so that a spreadsheet never takes an id for a date or a number.
_LETTERS = "bcdfghjkmnpqrstvwxz"
_ID = re.compile(rf"[{_LETTERS}]{{5}}\d{{4,}}")


def folder_name(text: str) -> str:
    """A class or a rater as a folder that every system allows."""
    return re.sub(r'[<>:"/\\|?*\x00-\x1f]|^[.~]|[. ]$', "_", text)


def folder_key(text: str) -> str:
    """The same for two names that could not have a folder each."""
    return spelling_key(folder_name(text))


def new_ids(number: int) -> list[str]:
    """Ids with a prefix of their own, so that an answer is never credited to the wrong rater or round."""
    prefix = "".join(secrets.choice(_LETTERS) for _ in range(5))
    return [f"{prefix}{position:0{max(4, len(str(number)))}}" for position in range(1, number + 1)]


def write_packet(folder: Path, images: dict[str, Path], answers: Sequence[str], form: str) -> None:
    """Every picture is encoded afresh, so neither its format nor its metadata hints at its source."""
    ids, value_range = list(images), find_value_range(sorted(images.values()))
    if form == "sheet":
        for start in track(range(0, len(ids), ROWS_PER_SHEET), folder.name):
            part = {each: images[each] for each in ids[start : start + ROWS_PER_SHEET]}
            _write_workbook(folder / f"sheet-{ids[start]}.xlsx", part, answers, value_range)
        return
    pictures = folder / (UNSORTED if form == "folder" else IMAGES)
    pictures.mkdir(parents=True, exist_ok=True)
    for each in track(ids, folder.name):
        (pictures / f"{each}.png").write_bytes(encode_png(read_picture(images[each], value_range)))
    if form == "folder":
        for answer in answers:
            (folder / folder_name(answer)).mkdir(exist_ok=True)
    else:
        write_csv(pd.DataFrame({"id": ids, "label": ""}), folder / f"sheet-{ids[0]}.csv")


def read_packet(source: Path) -> Iterator[tuple[str, str, str]]:
    """Each answer in a sheet, or in a folder of sheets and sorted pictures: id, answer and where it is."""
    require_exists(source)
    for file in list_files(source) if source.is_dir() else [source]:
        if file.suffix.lower() in IMAGE_SUFFIXES:
            if file.parent != source and file.parent.name not in (UNSORTED, IMAGES):
                yield _id_in(file.stem), file.parent.name, str(file)
        elif file == source or file.suffix.lower() in SURE_TABLE_SUFFIXES:
            rows = read_table(file, ("id", "label"))
            ids = rows[require_column(rows, "id", file)]
            answers = rows[find_column(rows, "label", "answer") or require_column(rows, "label", file)]
            for row in rows.index[answers != ""]:
                yield _id_in(ids[row]), answers[row], f"{file}, row {row}"


def _id_in(text: str) -> str:
    """A file manager may have added ' - Copy' or ' (2)'."""
    found = _ID.search(text.lower())
    return found[0] if found else text


def _write_workbook(
    path: Path, images: dict[str, Path], answers: Sequence[str], value_range: ValueRange | None
) -> None:
    book = openpyxl.Workbook()
    sheet, choices = book.active, book.create_sheet("choices")
    sheet.title = "answers"
    for row, answer in enumerate(answers, 1):
        choices.cell(row, 1, answer).data_type = "s"  # text, even if it starts with =
    menu = DataValidation(type="list", formula1=f"choices!$A$1:$A${len(answers)}", showErrorMessage=True)
    menu.add(f"B2:B{len(images) + 1}")
    sheet.add_data_validation(menu)
    for column, (heading, width) in zip("ABC", (("id", 14), ("label", 22), ("picture", 76)), strict=True):
        sheet[f"{column}1"] = heading
        sheet[f"{column}1"].font = Font(bold=True)
        sheet.column_dimensions[column].width = width
    for row, (name, file) in enumerate(images.items(), 2):
        pixels = read_picture(file, value_range)
        longest = max(pixels.shape[:2])
        zoom = min(max(longest, PICTURE_SIDES[0]), PICTURE_SIDES[1]) / longest
        height, width = (max(1, round(side * zoom)) for side in pixels.shape[:2])
        sheet.add_image(SheetImage(io.BytesIO(encode_jpeg(resized(pixels, width, height)))), f"C{row}")
        sheet.row_dimensions[row].height = 0.75 * height + 8  # points
        sheet.cell(row, 1, name).alignment = Alignment(vertical="center")
        answer_cell = sheet.cell(row, 2)
        answer_cell.alignment, answer_cell.number_format = Alignment(vertical="center"), "@"
        answer_cell.protection = Protection(locked=False)
    sheet.freeze_panes = "A2"
    # Sorting would move the ids and leave the pictures behind.
    sheet.protection.sheet = sheet.protection.objects = True
    with atomic(path) as partial:
        book.save(partial)
