"""Excel workbooks with a picture and a list of answers in each row."""

import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import openpyxl
from openpyxl.drawing.image import Image as SheetImage
from openpyxl.styles import Alignment, Font, Protection
from openpyxl.worksheet.datavalidation import DataValidation

from tfcyto.files import atomic
from tfcyto.ingest.encoding import encode_jpeg, resized
from tfcyto.iterables import batched

ROWS_PER_SHEET = 500
PICTURE_SIDES = (192, 512)  # as shown in a sheet


def encode_for_sheet(pixels: np.ndarray) -> bytes:
    longest = max(pixels.shape[:2])
    zoom = min(max(longest, PICTURE_SIDES[0]), PICTURE_SIDES[1]) / longest
    height, width = (max(1, round(side * zoom)) for side in pixels.shape[:2])
    return encode_jpeg(resized(pixels, width, height))


def write_sheets(folder: Path, pictures: Iterator[tuple[str, bytes]], answers: Sequence[str]) -> None:
    for part in batched(pictures, ROWS_PER_SHEET):
        first_id, _ = part[0]
        _write_workbook(folder / f"sheet-{first_id}.xlsx", dict(part), answers)


def _write_workbook(path: Path, pictures: Mapping[str, bytes], answers: Sequence[str]) -> None:
    book = openpyxl.Workbook()
    sheet, choices = book.active, book.create_sheet("choices")
    sheet.title = "answers"
    for row, answer in enumerate(answers, 1):
        choices.cell(row, 1, answer).data_type = "s"  # text, even if it starts with =
    menu = DataValidation(type="list", formula1=f"choices!$A$1:$A${len(answers)}", showErrorMessage=True)
    menu.add(f"B2:B{len(pictures) + 1}")
    sheet.add_data_validation(menu)
    for column, (heading, width) in zip("ABC", (("id", 14), ("label", 22), ("picture", 76)), strict=True):
        sheet[f"{column}1"] = heading
        sheet[f"{column}1"].font = Font(bold=True)
        sheet.column_dimensions[column].width = width
    for row, (name, content) in enumerate(pictures.items(), 2):
        picture = SheetImage(io.BytesIO(content))
        sheet.add_image(picture, f"C{row}")
        sheet.row_dimensions[row].height = 0.75 * picture.height + 8  # points
        sheet.cell(row, 1, name).alignment = Alignment(vertical="center")
        answer_cell = sheet.cell(row, 2)
        answer_cell.alignment, answer_cell.number_format = Alignment(vertical="center"), "@"
        answer_cell.protection = Protection(locked=False)
    sheet.freeze_panes = "A2"
    # Sorting would move the ids and leave the pictures behind.
    sheet.protection.sheet = sheet.protection.objects = True
    with atomic(path) as partial:
        book.save(partial)
