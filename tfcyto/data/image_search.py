"""Finding the images that a table names without their folder or their ending."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from tfcyto.arguments import folder_of, is_dataframe
from tfcyto.data.images import IMAGE_SUFFIXES
from tfcyto.data.vocabulary import role_in
from tfcyto.errors import UserError
from tfcyto.files import is_clutter
from tfcyto.spelling import spelling_key
from tfcyto.tables import find_column
from tfcyto.wording import count, some_of

MAX_DEPTH = 4
_IMAGES_FOLDER = re.compile(r"image|img|jpe?g|png|photo|picture", re.IGNORECASE)
_NOT_THE_IMAGES = re.compile(r"mask|segmentation|ground.?truth|thumbnail|preview", re.IGNORECASE)


def find_images(table: Path, rows: pd.DataFrame, label: str | None) -> tuple[list[str], str] | None:
    """Each row's path from the table's folder, and a note that says where they are. None if most are not found.

    A name that matches no file stays as it is, to be reported with the other images that cannot be read.
    """
    root, names = folder_of(table), list(rows["path"])
    for folders in (["."], _folders_beside(root)):
        files = defaultdict(list)
        for file in (file for folder in folders for file in _images_under(root, folder)):
            for ending in _endings(file):
                files[ending].append(file)
        matches = [files.get(name.casefold(), []) for name in names]
        if 2 * sum(map(bool, matches)) > sum(map(bool, names)):
            break
    else:
        return None
    if any(len(each) > 1 for each in matches):
        matches = _narrowed(matches, table, rows, label)
    if unsure := [(name, each) for name, each in zip(names, matches, strict=True) if len(each) > 1]:
        name, each = unsure[0]
        raise UserError(
            f"{table}: more than one file fits {count(len(unsure), 'name')}. For example, '{name}' could be "
            f"{some_of(sorted(each), 3)}. Write each image's folder and ending in the table, or move the table "
            "into the folder of its images."
        )
    common = posixpath.commonpath({posixpath.dirname(each[0]) for each in matches if each})
    own_folder = "the current folder" if is_dataframe(table) else "the table's folder"
    where = f"the folder '{common}'" if common else own_folder
    paths = [each[0] if each else name for name, each in zip(names, matches, strict=True)]
    return paths, f"The images were found by their names, in or below {where}."


def _folders_beside(root: Path) -> list[str]:
    """As with labels/train.csv and images/. Any other neighbour could be another data set."""
    here = root.resolve()
    names = next(os.walk(here.parent), ("", [], []))[1]
    return [f"../{name}" for name in names if name != here.name and _IMAGES_FOLDER.match(name)]


def _images_under(root: Path, start: str) -> Iterator[str]:
    """Masks have their images' names, so their folders are passed over."""
    top, seen = root / start, set()
    for parent, folders, names in os.walk(top, followlinks=True):
        here, below = Path(parent).resolve(), Path(parent).relative_to(top)
        wanted = [name for name in sorted(folders) if not (is_clutter(name) or _NOT_THE_IMAGES.search(name))]
        folders[:] = wanted if here not in seen and len(below.parts) < MAX_DEPTH else []
        for name in [] if here in seen else names:
            if posixpath.splitext(name)[1].lower() in IMAGE_SUFFIXES and not is_clutter(name):
                yield posixpath.normpath(f"{start}/{below.as_posix()}/{name}")
        seen.add(here)


def _endings(file: str) -> Iterator[str]:
    """The ways to name a/b.png: a/b.png, a/b, b.png and b."""
    parts = file.casefold().split("/")
    for start in range(len(parts)):
        ending = "/".join(parts[start:])
        yield from (ending, posixpath.splitext(ending)[0])


def _narrowed(
    matches: list[list[str]], table: Path, rows: pd.DataFrame, label: str | None
) -> list[list[str]]:
    """Where names come twice, train.csv means those in train/, and a row labelled `normal` that in normal/."""
    split = find_column(rows, "split")
    parts = rows[split] if split else [table.stem] * len(rows)
    labels = rows[label] if label else [""] * len(rows)
    folders = {posixpath.dirname(file) for files in matches for file in files}
    roles = {folder: set(map(role_in, folder.split("/"))) - {None} for folder in folders}
    names = {folder: set(map(spelling_key, folder.split("/"))) - {""} for folder in folders}
    role_of = {part: role_in(part) for part in set(parts)}
    known = set().union(*roles.values())
    narrowed = []
    for files, part, class_name in zip(matches, parts, labels, strict=True):
        role = role_of[part]
        own = [file for file in files if role not in known or role in roles[posixpath.dirname(file)]]
        in_class = [file for file in own if spelling_key(class_name) in names[posixpath.dirname(file)]]
        narrowed.append(in_class or own)
    return narrowed if any(narrowed) else matches
