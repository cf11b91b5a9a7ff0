"""Listing a data set's images, from a table or from class folders, before labels are given meaning."""

import functools
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from tfcyto.arguments import folder_of
from tfcyto.data.bags import SLIDE_HEADINGS
from tfcyto.data.class_folders import label_by_folders
from tfcyto.data.feature_tables import list_feature_files
from tfcyto.data.image_search import find_images
from tfcyto.data.images import IMAGE_SUFFIXES, SCAN_SUFFIXES, SLIDE_SUFFIXES, list_files
from tfcyto.data.patient_ids import patient_columns
from tfcyto.data.vocabulary import ID_HEADINGS, LABEL_HEADINGS, PATH_HEADINGS, likely_group_columns
from tfcyto.errors import UserError
from tfcyto.files import require_exists
from tfcyto.spelling import spelling_key, unify_spellings
from tfcyto.tables import SURE_TABLE_SUFFIXES, TABLE_SUFFIXES, find_column, read_table, require_column
from tfcyto.wording import some_of

BINARY_CELLS = {"1": True, "true": True, "0": False, "false": False, "": False}
MISSING_NUMBER = {"na", "n/a", "nan", "<na>", "null"}
PATHS_TRIED = 40
NOT_AN_IMAGE = "not a PNG, JPEG, BMP or TIFF file"  # why a file was passed over


@dataclass(frozen=True)
class Source:
    """`rows` has `path`, relative to `root` and with forward slashes, and any other columns as text."""

    path: Path
    root: Path
    rows: pd.DataFrame
    passed_over: list[str]  # files in class folders that are not images
    notes: list[str] = field(default_factory=list)  # how its layout was understood

    def files(self, paths: pd.Series) -> list[Path]:
        """Where the images are. A table typed on Windows may not match their names' case."""
        names_in = functools.cache(_names_by_case)
        found = []
        for path in paths:
            file = self.root / path
            if not file.exists():
                file = self.root
                for part in Path(path).parts:
                    matches = names_in(file).get(part.casefold(), [])
                    file /= matches[0] if len(matches) == 1 else part
            found.append(file)
        return found

    def some_files(self) -> list[Path]:
        """A few of the images, from all parts of the list."""
        paths = self.rows["path"][self.rows["path"] != ""]
        return self.files(paths.iloc[:: max(1, len(paths) // PATHS_TRIED)])

    def label_column(self, name: str) -> str:
        """As `require_column`, with advice for a table that has a column for each class."""
        is_missing = name == "label" and not find_column(self.rows, name)
        if not is_missing or len((binary := _binary_columns(self.rows)).columns) < 2:
            return require_column(self.rows, name, self.path)
        odd = binary.index[binary.sum(axis=1) != 1]
        raise UserError(
            f"{self.path} has no column 'label'. "
            + (f"In row {some_of(odd)}, not exactly one of {some_of(binary)} is 1. " if len(odd) else "")
            + "Add a column 'label' with each image's class, or name the column that holds it "
            f"(data.label, or --label). The columns are: {some_of(self.rows, 30)}."
        )


def read_source(path: Path, label: str = "label") -> Source:
    """A table of images, a folder with a manifest.csv in it, or a folder of class folders."""
    require_exists(path, "Check data.path, or give --data.")
    if (path / "manifest.csv").is_file():
        path = path / "manifest.csv"
    if path.is_dir():
        return _read_folders(path, label)
    if path.suffix.lower() in SLIDE_SUFFIXES:
        raise UserError(f"{path} is a whole slide. Cut it into tiles with `tfcyto tile` first.")
    if path.suffix.lower() in IMAGE_SUFFIXES | SCAN_SUFFIXES:
        raise UserError(f"{path} is one image or scan. Give a table of images, or a folder of class folders.")
    return _read_listing(path, label)


def read_labels(cells: pd.Series) -> pd.Series:
    """One spelling for each label. `NA` can be a label, but among numbers it is a missing value."""
    labels = unify_spellings(cells)
    names = {name: spelling_key(name) for name in labels.unique() if name}
    missing = [name for name, text in names.items() if text in MISSING_NUMBER]
    others = [text for text in names.values() if text not in MISSING_NUMBER]
    are_numbers = len(others) > 1 and all(re.fullmatch(r"-?[\d.,]+", text) for text in others)
    return labels.mask(labels.isin(missing), "") if are_numbers else labels


def _read_listing(path: Path, label: str) -> Source:
    table = read_table(path, (*PATH_HEADINGS, *ID_HEADINGS, label, *SLIDE_HEADINGS))
    if table.empty:
        raise UserError(f"{path} has a header but no rows.")
    if features := list_feature_files(table, path, folder_of(path)):
        rows, notes = features
        return Source(path, folder_of(path), rows, [], notes)
    named = find_column(table, *PATH_HEADINGS)
    for heading in [named] if named else _possible_path_columns(table):
        cells = table[heading].str.replace("\\", "/", regex=False).str.replace(r"^(\./)+", "", regex=True)
        if len(totals := cells.index[cells.str.fullmatch("(grand |sub)?(totals?|sum):?", case=False)]):
            raise UserError(
                f"{path}, row {some_of(totals)}: this is a total, and not an image. Remove the row."
            )
        rows = table.rename(columns={heading: "path"}).assign(path=cells)
        source = Source(path, folder_of(path), rows, [])
        source = _with_one_hot_labels(source) if label == "label" else source
        if any(map(os.path.isfile, source.some_files())):
            return source
        if found := find_images(path, source.rows, find_column(source.rows, label, *LABEL_HEADINGS)):
            paths, note = found
            return replace(source, rows=source.rows.assign(path=paths), notes=[*source.notes, note])
        if named:
            return source
    raise UserError(
        f"{path} needs a column 'path' with each image's file, or a column such as 'image_id' with the names of "
        f"images that are in or below the table's folder. It has: {', '.join(table)}."
    )


def _possible_path_columns(table: pd.DataFrame) -> list[str]:
    endings = tuple(IMAGE_SUFFIXES)
    of_files = [
        heading
        for heading in table
        if table[heading].str.lower().str.endswith(endings).mean() > 0.5
        and "mask" not in spelling_key(heading)
    ]
    of_ids = filter(None, (find_column(table, name) for name in ID_HEADINGS))
    # Of two columns of files, either may be the images.
    return [*of_files, *of_ids] if len(of_files) < 2 else []


def _binary_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns that hold only 0 and 1."""
    binary = {}
    for heading in rows:
        cells = rows[heading].unique()
        if all(spelling_key(cell) in BINARY_CELLS for cell in cells) and any(cells):
            binary[heading] = rows[heading].isin([cell for cell in cells if BINARY_CELLS[spelling_key(cell)]])
    return pd.DataFrame(binary, index=rows.index)


def _with_one_hot_labels(source: Source) -> Source:
    """A column for each class, and a 1 in one of them. If any other column could be the label, none is made."""
    rows = source.rows
    if find_column(rows, *LABEL_HEADINGS):
        return source
    binary = _binary_columns(rows)
    known = {"path", *patient_columns(rows), *likely_group_columns(rows), *binary}
    known |= {find_column(rows, name) for name in ("split", "site", *ID_HEADINGS)}
    if len(binary.columns) < 2 or set(rows) - known or (binary.sum(axis=1) != 1).any():
        return source
    labels = binary.idxmax(axis=1).astype(str)
    labels = labels.mask(labels.str.fullmatch("unlabell?ed", case=False), "")
    note = "Each image's label is the heading of the column in which it has a 1."
    return replace(source, rows=rows.assign(label=labels), notes=[note])


def _read_folders(root: Path, label: str) -> Source:
    files = [file.relative_to(root) for file in list_files(root)]
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise UserError(f"{root} holds no PNG, JPEG, BMP or TIFF image. {_advice_for(files)}".strip())
    wrapper = Path(os.path.commonpath([image.parent for image in images]))
    for folder in (wrapper, *wrapper.parents):
        if folder / "manifest.csv" in files:
            return _read_listing(root / folder / "manifest.csv", label)
    depths = [len(file.parts) - 1 for file in files if file.suffix.lower() in SURE_TABLE_SUFFIXES]
    columns, notes = label_by_folders([image.parent.parts for image in images], min(depths, default=None))
    rows = pd.DataFrame(
        {"path": [image.as_posix() for image in images], **columns}, index=range(1, len(images) + 1)
    )
    others = [f.as_posix() for f in files if len(f.parts) > 1 and f.suffix.lower() not in IMAGE_SUFFIXES]
    return Source(root, root, rows, others, notes)


def _advice_for(files: list[Path]) -> str:
    suffixes = {file.suffix.lower() for file in files}
    if suffixes & SLIDE_SUFFIXES:
        return "Cut its slides into tiles with `tfcyto tile`."
    if suffixes & SCAN_SUFFIXES:
        return "Turn its scans into images with `tfcyto slices`."
    return "If a table in it lists the images, give that table." if suffixes & set(TABLE_SUFFIXES) else ""


def _names_by_case(folder: Path) -> dict[str, list[str]]:
    names: dict[str, list[str]] = {}
    for name in os.listdir(folder) if folder.is_dir() else []:  # noqa: PTH208
        names.setdefault(name.casefold(), []).append(name)
    return names
