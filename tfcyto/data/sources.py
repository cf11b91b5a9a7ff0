"""Listing a data set's images, from a table or from class folders, before labels are given meaning."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tfcyto.data.images import IMAGE_SUFFIXES, SCAN_SUFFIXES, SLIDE_SUFFIXES, list_files
from tfcyto.data.patient_ids import PATIENT_HEADINGS as PATIENT_HEADINGS
from tfcyto.errors import UserError
from tfcyto.tables import TABLE_SUFFIXES, column_key, find_column, read_table

PATH_HEADINGS = ("path", "file path", "image path", "file", "file name", "image", "image name")
ROLE_OF = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass(frozen=True)
class Source:
    """`rows` has `path`, relative to `root` and with forward slashes, and any other columns as text."""

    path: Path
    root: Path
    rows: pd.DataFrame
    passed_over: list[str]  # files in class folders that are not images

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


def read_source(path: Path, label: str = "label") -> Source:
    """A table of images, a folder with a manifest.csv in it, or a folder of class folders."""
    if not path.exists():
        raise UserError(f"{path}: there is no such file or folder. Check data.path, or give --data.")
    if (path / "manifest.csv").is_file():
        path = path / "manifest.csv"
    if path.is_dir():
        return _read_folders(path)
    if path.suffix.lower() in SLIDE_SUFFIXES:
        raise UserError(f"{path} is a whole slide. Cut it into tiles with `tfcyto tile` first.")
    if path.suffix.lower() in IMAGE_SUFFIXES | SCAN_SUFFIXES:
        raise UserError(f"{path} is one image or scan. Give a table of images, or a folder of class folders.")
    rows = read_table(path, (*PATH_HEADINGS, label))
    heading = find_column(rows, *PATH_HEADINGS)
    if heading is None:
        raise UserError(f"{path} needs a column 'path' with each image's file. It has: {', '.join(rows)}.")
    if rows.empty:
        raise UserError(f"{path} has a header but no rows.")
    rows = rows.rename(columns={heading: "path"})
    rows["path"] = rows["path"].str.replace("\\", "/", regex=False).str.replace(r"^(\./)+", "", regex=True)
    return Source(path, path.parent, rows, [])


def _read_folders(root: Path) -> Source:
    files = [file.relative_to(root) for file in list_files(root)]
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise UserError(f"{root} holds no PNG, JPEG, BMP or TIFF image. {_way_on(files)}".strip())
    rows = pd.DataFrame({"path": [image.as_posix() for image in images]}, index=range(1, len(images) + 1))
    # train/, val/ and test/ with class folders inside are parts of a split, not classes.
    tops = {column_key(image.parts[0]) for image in images if len(image.parts) > 1}
    depth = int(bool(tops) and tops <= set(ROLE_OF))
    rows["label"] = [image.parts[depth] if len(image.parts) > depth + 1 else "" for image in images]
    if depth:
        rows["split"] = [image.parts[0] if len(image.parts) > 1 else "" for image in images]
    others = [f.as_posix() for f in files if len(f.parts) > 1 and f.suffix.lower() not in IMAGE_SUFFIXES]
    return Source(root, root, rows, others)


def _way_on(files: list[Path]) -> str:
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
