"""Whole microscope fields that are listed together with the cells cut from them, as in SIPaKMeD."""

import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import cv2
import pandas as pd

from tfcyto.data.images import read_picture
from tfcyto.data.sources import Source
from tfcyto.data.value_range import find_value_range
from tfcyto.errors import UserError
from tfcyto.wording import count

FIELD_COLUMN = "field"
WHOLE_FIELD = "a whole field, whose cells are used"
NAMES_TRIED = 2000
PAIRS_TRIED = 5
LEAST_MATCH = 0.9
# 001_02, 001-cell2 and 001_x40_y80 come from the field 001.
_CELL_NAMES = [re.compile(rf"(.+?)([ _-]+[a-z]*_?\d+){{{numbers}}}", re.IGNORECASE) for numbers in (1, 2)]
_CELLS_FOLDER = re.compile(r"crop|cell|patch|tile", re.IGNORECASE)


@dataclass(frozen=True)
class Fields:
    field: pd.Series  # for each row, the field that it is or comes from
    whole: pd.Series  # whether the row is a whole field

    @property
    def are_most(self) -> bool:
        """Whether most images are known by their field, so that it can stand for the patient."""
        return bool(self.field[~self.whole].isin(self.field[self.whole]).mean() > 0.5)

    @property
    def note(self) -> str:
        return (
            f"The data holds {count(int(self.whole.sum()), 'whole field')} and the cells cut from them. Only the "
            "cells are used, grouped by their field. The results apply to new patients only if each field is "
            "from a different patient."
        )


def find_fields(source: Source) -> Fields | None:
    """Names propose which images were cut from which, and the pixels of a few confirm it."""
    paths = source.rows["path"]
    names = [path.rpartition("/")[2].rpartition(".")[0] for path in paths.tolist()]
    some, known = names[:: max(1, len(names) // NAMES_TRIED)], set(names)
    if not any((cell := each.fullmatch(name)) and cell[1] in known for name in some for each in _CELL_NAMES):
        return None
    places = {path: posixpath.split(posixpath.splitext(path)[0]) for path in paths}
    by_name: dict[str, dict[str, str]] = defaultdict(dict)
    for path, (folder, name) in places.items():
        by_name[name][folder] = path
        by_name[name].setdefault(f"{posixpath.dirname(folder)}/*", path)
    field_of = {path: field for path, place in places.items() if (field := _field_of(*place, by_name))}
    pairs = sorted(field_of.items())
    tried = pairs[:: max(1, len(pairs) // PAIRS_TRIED)]
    if 2 * sum(_is_cut_from(*source.files(pd.Series(pair))) for pair in tried) <= len(tried):
        return None
    # A field from which no cell was cut lies among the other fields.
    is_field = paths.isin(set(field_of.values()))
    uncut = ~paths.isin(field_of.keys())
    folders = paths.map(lambda path: places[path][0])
    among_fields = is_field[uncut].groupby(folders).transform("mean").reindex(paths.index) > 0.5
    return Fields(paths.map(lambda path: field_of.get(path, path)), is_field | among_fields)


def _field_of(folder: str, name: str, by_name: dict[str, dict[str, str]]) -> str | None:
    """A field lies with its cells or in the folder above. If their folder is named for them, also beside it."""
    for pattern in _CELL_NAMES:
        if (cell := pattern.fullmatch(name)) and (fields := by_name.get(cell[1])):
            above, own = posixpath.split(folder)
            near = [folder, above, *([f"{above}/*"] if _CELLS_FOLDER.match(own) else [])]
            return next((fields[place] for place in near if place in fields), None)
    return None


def _is_cut_from(cell_file: Path, field_file: Path) -> bool:
    try:
        value_range = find_value_range([field_file])
        pictures = [read_picture(file, value_range) for file in (cell_file, field_file)]
        cell, field = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in pictures)
    except UserError:
        return False  # it is reported with the other images that cannot be read
    if 2 * cell.size > field.size or cell.shape[0] > field.shape[0] or cell.shape[1] > field.shape[1]:
        return False
    # Cells that were resized match no part of their field, so their folder's name must speak for them.
    if cell_file.parent != field_file.parent and _CELLS_FOLDER.match(cell_file.parent.name):
        return True
    return bool(cell.std() > 0 and cv2.matchTemplate(field, cell, cv2.TM_CCOEFF_NORMED).max() >= LEAST_MATCH)
