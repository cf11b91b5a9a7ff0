"""Handing images to raters, and the key that says which image each id stands for.

A packet holds pictures under meaningless names in an order of their own, and room to answer.
"""

import io
import json
import re
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.drawing.image import Image as SheetImage
from openpyxl.styles import Alignment, Font, Protection
from openpyxl.worksheet.datavalidation import DataValidation

from tfcyto.arguments import PathLike, TableLike, as_path
from tfcyto.config.schema import ValueRange
from tfcyto.data.images import IMAGE_SUFFIXES, list_files, read_picture
from tfcyto.data.sources import Source, read_source
from tfcyto.data.value_range import find_value_range
from tfcyto.errors import UserError
from tfcyto.files import atomic, require_exists, require_new, write_text
from tfcyto.ingest.encoding import encode_jpeg, encode_png, resized
from tfcyto.ingest.file_names import folder_key, folder_name
from tfcyto.ingest.id_tables import as_names, check_choice
from tfcyto.notebook import Displayable, Overview
from tfcyto.progress import Progress, reporting, track
from tfcyto.spelling import spelling_key
from tfcyto.tables import SURE_TABLE_SUFFIXES, find_column, read_table, require_column, write_csv
from tfcyto.wording import count, some_of

KEY = "key.json"
UNCLASSIFIABLE = "unclassifiable"
UNSORTED = "to-sort"
IMAGES = "images"
ROWS_PER_SHEET = 500
PICTURE_SIDES = (192, 512)  # as shown in a sheet

# No vowels, so that a spreadsheet never takes an id for a date or a number.
_LETTERS = "bcdfghjkmnpqrstvwxz"
_ID = re.compile(rf"[{_LETTERS}]{{5}}\d{{4,}}")


@dataclass(frozen=True, kw_only=True)
class RatingKey:
    classes: list[str]
    panel: list[str]  # the first raters; a deciding rater may join later
    form: str
    seed: int
    ids: dict[str, dict[str, str]] = field(default_factory=dict)  # by rater, each id's path

    @property
    def choices(self) -> list[str]:
        return [*self.classes, UNCLASSIFIABLE]

    def add_packet(self, rater: str, paths: pd.Series, source: Source, out: Path) -> Path:
        # The key grows with each packet, so each gets another order.
        rng = np.random.default_rng([self.seed, sum(map(len, self.ids.values()))])
        shuffled, ids = paths.iloc[rng.permutation(len(paths))], _new_ids(len(paths))
        folder = packet_folder(out, rater)
        _write_packet(folder, dict(zip(ids, source.files(shuffled), strict=True)), self.choices, self.form)
        self.ids.setdefault(rater, {}).update(zip(ids, shuffled, strict=True))
        write_text(out / KEY, json.dumps(asdict(self), indent=1))
        return folder


class Packets(Displayable, dict[str, Path]):
    """The folder to give to each rater."""

    def overview(self) -> Overview:
        return Overview(
            headline=f"Images for {count(len(self), 'rater')}.",
            notes=["Give each rater only their own folder."],
            files=self,
        )


def hand_out(
    manifest: TableLike,
    raters: str | Sequence[str],
    classes: Sequence[str],
    out: PathLike | None = None,
    *,
    form: str = "sheet",
    labelled_too: bool = False,
    sample: int | None = None,
    seed: int = 0,
    progress: Progress = False,
) -> Packets:
    """Prepares images for raters to label, blinded and shuffled, like the command `tfcyto label`.

    When the answers are back, call `merge_answers`.

    Args:
        manifest: A table or DataFrame with a `path` column of images, or the result of `tile_slides`.
        raters: The raters' names.
        classes: The answers to choose from. `unclassifiable` is always added.
        out: A new folder for the raters' files. The default is `labelling`, beside the manifest.
        form: `"sheet"` makes Excel workbooks with the pictures in them. `"csv"` makes a table beside the pictures.
            `"folder"` makes folders to sort the pictures into.
        labelled_too: Also hand out images that already have a label.
        sample: Hand out only this many images, drawn at random.
        seed: Decides which images are drawn, and their order.
        progress: `True` prints what is happening. A function is called with each `Event`.

    Returns:
        A dict from each rater's name to the folder to give them.

    Example:
        >>> import tfcyto
        >>> folders = tfcyto.hand_out("tiles/manifest.csv", ["A", "B"], ["normal", "abnormal"], sample=10)
        >>> folders["A"].as_posix()
        'tiles/labelling/raters/A'
    """
    check_choice("form", form, ("sheet", "csv", "folder"))
    with reporting(progress):
        source, rows = read_rows_to_label(as_path(manifest))
        out, raters = labelling_folder(source, out), as_names(raters)
        classes = [name for name in as_names(classes) if spelling_key(name) != UNCLASSIFIABLE]
        check_names("--rater", raters, least=1, reserved=[])
        check_names("--classes", classes, least=2, reserved=[UNSORTED, IMAGES])
        paths = rows.loc[
            (rows["path"] != "") & ((rows["label"] == "") | labelled_too), "path"
        ].drop_duplicates()
        if paths.empty:
            raise UserError(f"Every image of {source.path} has a label. Give --all to have them rated again.")
        if sample is not None and sample < len(paths):
            paths = paths.sample(sample, random_state=seed)
        if lost := [str(file) for file in source.files(paths) if not file.is_file()]:
            raise UserError(f"{source.path} lists {count(len(lost), 'missing image')}: {some_of(lost)}.")
        require_new(out)
        if out.parent == source.root and not out.exists() and not can_write_in(source.root):
            raise UserError(f"{source.root} is read-only. Name a folder elsewhere for the raters with --out.")
        key = RatingKey(classes=classes, panel=raters, form=form, seed=seed)
        return Packets({rater: key.add_packet(rater, paths, source, out) for rater in raters})


def labelling_folder(source: Source, out: PathLike | None) -> Path:
    return as_path(out) if out else source.root / "labelling"


def packet_folder(out: Path, rater: str) -> Path:
    return out / "raters" / folder_name(rater)


def read_rows_to_label(manifest: Path) -> tuple[Source, pd.DataFrame]:
    source = read_source(manifest)
    if source.path.is_dir():
        raise UserError(f"{manifest} has no manifest.csv. Give a table with a `path` column of images.")
    rows = source.rows
    for name in ("label", "label_note"):
        heading = find_column(rows, name)
        rows = rows.rename(columns={heading: name}) if heading else rows.assign(**{name: ""})
    return source, rows


def check_names(option: str, names: Sequence[str], least: int, reserved: Sequence[str]) -> None:
    keys = [folder_key(name) for name in [*names, *reserved]]
    if len(names) < least or "" in keys or len(set(keys)) < len(keys):
        others = f", other than {' and '.join(reserved)}" if reserved else ""
        raise UserError(
            f"{option} needs {least} or more different names{others}. You gave: {some_of(names, 20) or 'none'}."
        )


def can_write_in(folder: Path) -> bool:
    """By trying, as permissions do not tell what a network drive allows."""
    try:
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def _new_ids(number: int) -> list[str]:
    """Ids with a prefix of their own, so that an answer is never credited to the wrong rater or round."""
    prefix = "".join(secrets.choice(_LETTERS) for _ in range(5))
    return [f"{prefix}{position:0{max(4, len(str(number)))}}" for position in range(1, number + 1)]


def _write_packet(folder: Path, images: dict[str, Path], answers: Sequence[str], form: str) -> None:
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
