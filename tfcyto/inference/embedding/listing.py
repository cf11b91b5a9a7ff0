"""The images to encode as one table, and which of them belong to one slide. No label is needed."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tfcyto.data.bags import BAG, SCAN_HEADINGS, SLIDE_HEADINGS, diagnosis_columns
from tfcyto.data.feature_files import is_feature_file
from tfcyto.data.images import list_files
from tfcyto.data.patient_ids import find_patient_column
from tfcyto.data.sources import Source, read_source
from tfcyto.errors import UserError
from tfcyto.files import require_exists
from tfcyto.ingest.tiling.cut_slides import SLIDE_RECORD
from tfcyto.ingest.tiling.tile_tables import LAST_COLUMNS
from tfcyto.iterables import grouped
from tfcyto.progress import note, warn
from tfcyto.spelling import text_key, unify_spellings
from tfcyto.tables import TABLE_SUFFIXES, find_column
from tfcyto.wording import count, did_you_mean, some_of

FOLDER = "folder"
# What `tile` says about single tiles. Such a value is not the slide's, even if it has only one tile.
TILE_COLUMNS = ("label", "x", "y", "mpp", "tile_size", "extent", *LAST_COLUMNS)
IMAGE_COLUMNS = ("path", "position")


def list_images(sources: Sequence[Path]) -> tuple[pd.DataFrame, list[Path]]:
    """A row for each image, with `path` and its table's other columns as text; and each row's file."""
    tables, files = [], []
    for source in map(_read, sources):
        rows = source.rows
        if (blank := rows["path"] == "").any():
            raise UserError(f"{source.path} has no path in row {some_of(rows.index[blank])}. Fill it in.")
        if rows["path"].map(is_feature_file).any():
            raise UserError(f"{source.path} holds features already. Give images or whole slides.")
        files += source.files(rows["path"])
        # Two folders may each hold a 001.png.
        prefix = source.root if len(sources) > 1 else Path()
        tables.append(rows.assign(path=[(prefix / path).as_posix() for path in rows["path"]]))
    if lost := [file for file in files if not file.is_file()]:
        raise UserError(
            f"{len(lost):,} of {count(len(files), 'image')} cannot be found: {some_of(lost)}. Paths in a table "
            "start from that table's folder, and paths in a DataFrame from the current folder."
        )
    table = pd.concat(tables, ignore_index=True).fillna("")
    if (twice := pd.Series(map(os.path.abspath, files)).duplicated()).any():
        warn(
            f"These images are listed more than once, and get a row each time: {some_of(table['path'][twice])}."
        )
    return table, files


def split_into_bags(
    table: pd.DataFrame, files: Sequence[Path], column: str | None
) -> dict[str, tuple[np.ndarray, dict[str, str]]]:
    """By the name of each slide, scan or patient: its rows, and the cells that hold for all of them."""
    if column == FOLDER and not find_column(table, FOLDER):
        table, column = _with_folders_as_slides(table, files), "slide"
    heading = _bag_heading(table, column)
    if (nameless := table[heading] == "").any():
        raise UserError(
            f"The column '{heading}' is empty for {some_of(table['path'][nameless])}. Fill it in."
        )
    names = unify_spellings(table[heading], text_key)
    is_tiled = "label_note" in table and "tile_size" in table
    cells = table.drop(
        columns=[heading, *IMAGE_COLUMNS, *(TILE_COLUMNS if is_tiled else ())], errors="ignore"
    )
    # A diagnosis may be typed in only one of a slide's rows.
    by_bag = cells.mask(cells == "").groupby(names)
    differs = by_bag.nunique() > 1
    for needed in filter(None, [find_patient_column(table), *(diagnosis_columns(table) or ())[1:]]):
        if needed in differs and differs[needed].any():
            raise UserError(
                f"Images with the same '{heading}' go into one file, but '{needed}' differs within "
                f"{some_of(differs.index[differs[needed]])}. Correct the table, or name another column with --bag."
            )
    if varying := list(differs.columns[differs.any()]):
        note(
            f"These columns differ between the images of one '{heading}', and are not copied: {some_of(varying, 20)}."
        )
    shared_cells = by_bag.first().drop(columns=varying).dropna(axis=1, how="all").fillna("")
    return {
        str(name): (members, {heading: str(name), **shared_cells.loc[name].to_dict()})
        for name, members in sorted(by_bag.indices.items())
    }


def _read(path: Path) -> Source:
    require_exists(path)
    if path.is_file() and path.suffix.lower() not in TABLE_SUFFIXES:
        return Source(path, Path(), pd.DataFrame({"path": [path.as_posix()]}), [])
    source = read_source(path)
    for text in source.notes:
        note(text)
    if source.path.is_dir():
        images = set(source.files(source.rows["path"]))
        if others := [file for file in list_files(path) if file not in images and file.name != SLIDE_RECORD]:
            note(f"Skipped {count(len(others), 'file')} (not PNG, JPEG, BMP or TIFF): {some_of(others)}.")
    return source


def _with_folders_as_slides(table: pd.DataFrame, files: Sequence[Path]) -> pd.DataFrame:
    folders = [file.absolute().parent for file in files]
    if shared := [
        name for name, alike in grouped(set(folders), lambda each: each.name).items() if len(alike) > 1
    ]:
        raise UserError(
            f"Several folders are called {some_of(sorted(shared))}. Give each slide's folder its own name."
        )
    table = table.assign(slide=[folder.name for folder in folders])
    # With no level of folders above the slides, their names were taken for classes.
    return (
        table.drop(columns="label") if "label" in table and table["label"].equals(table["slide"]) else table
    )


def _bag_heading(table: pd.DataFrame, column: str | None) -> str:
    if column:
        if not (heading := find_column(table, column)):
            raise UserError(
                f"--bag: the data has no column '{column}'. {did_you_mean(column, table.columns)}"
            )
        return heading
    if not (
        heading := find_column(table, *SLIDE_HEADINGS, *SCAN_HEADINGS, BAG) or find_patient_column(table)
    ):
        raise UserError(
            "--out is a folder, which gets one file for each slide, but the data does not say which slide each image "
            "is from. Name the column with --bag COLUMN, or give --bag folder if each slide has its own folder. "
            "To put all the images in one file, give --out a name that ends in .h5."
        )
    return heading
