"""Tables that list feature files: by their paths, or by the names of their slides."""

from pathlib import Path, PurePosixPath

import pandas as pd

from tfcyto.data.bags import SLIDE_HEADINGS
from tfcyto.data.feature_files import FEATURE_SUFFIXES, holds_features, is_feature_file
from tfcyto.data.images import SLIDE_SUFFIXES
from tfcyto.data.vocabulary import PATH_HEADINGS
from tfcyto.errors import UserError
from tfcyto.files import is_clutter
from tfcyto.iterables import grouped
from tfcyto.tables import find_column
from tfcyto.wording import some_of

NAME_ENDINGS = {*FEATURE_SUFFIXES, *SLIDE_SUFFIXES, ".tif", ".tiff"}
FOLDERS_DEEP = 3


def list_feature_files(
    table: pd.DataFrame, source: Path, root: Path
) -> tuple[pd.DataFrame, list[str]] | None:
    """The table with the columns `path` and `slide`, and notes. None if it does not list feature files."""
    named, slide = find_column(table, *PATH_HEADINGS), find_column(table, *SLIDE_HEADINGS)
    if not (heading := named or slide):
        return None
    cells = table[heading].str.replace("\\", "/", regex=False).str.replace(r"^(\./)+", "", regex=True)
    given, notes = cells[cells != ""], []
    are_named = 2 * sum(map(is_feature_file, given)) > len(given)
    if not are_named and (named or 2 * given.nunique() <= len(given)):
        return None
    paths = cells
    if not (are_named and any((root / cell).is_file() for cell in given)):
        if found := _search(given, source, root):
            folder, path_of = found
            paths = cells.map(path_of).fillna("")
            notes.append(f"The feature files were found by their names, in the folder '{folder}'.")
        elif not are_named:
            return None
    rows = (table.rename(columns={named: "path"}) if named else table).assign(path=paths)
    return rows if slide else rows.assign(slide=cells.map(_without_ending)), notes


def _search(names: pd.Series, source: Path, root: Path) -> tuple[str, dict[str, str]] | None:
    """The one folder that has these slides' features, and each name's path. A missing file is reported later."""
    wanted = {name: _without_ending(PurePosixPath(name).name) for name in names}
    keys = {stem.casefold() for stem in wanted.values()}
    files = [
        file
        for depth in range(FOLDERS_DEEP + 1)
        for file in root.glob("*/" * depth + "*.[hH]*5")
        if is_feature_file(file) and file.stem.casefold() in keys
        if not any(map(is_clutter, file.relative_to(root).parts))
    ]
    folders = {
        folder.as_posix(): own
        for folder, own in grouped(files, lambda file: file.parent.relative_to(root)).items()
        if holds_features(own[0])
    }
    if len(folders) > 1:
        raise UserError(
            f"{source}: several folders have feature files for these slides: {some_of(sorted(folders))}. Add a "
            "column 'path' with each slide's file, or move the table into the folder that you want to use."
        )
    if not folders:
        return None
    ((folder, own),) = folders.items()
    spelt = {file.stem.casefold(): file.name for file in own}
    return folder, {
        name: PurePosixPath(folder, spelt.get(stem.casefold(), f"{stem}.h5")).as_posix()
        for name, stem in wanted.items()
    }


def _without_ending(name: str) -> str:
    """A slide's name may itself have dots in it."""
    stem, dot, ending = name.rpartition(".")
    return stem if (dot + ending).lower() in NAME_ENDINGS else name
