"""What the public functions take in place of a path: a string or a DataFrame, and one in place of a list."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tfcyto.dataframes import SAVED, save_dataframe
from tfcyto.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

PathLike: TypeAlias = str | os.PathLike[str]
TableLike: TypeAlias = "PathLike | pd.DataFrame"


def as_path(given: TableLike, name: str = "the DataFrame") -> Path:
    """A DataFrame is saved to a private file, and so passes the checks of any table. Messages call it `name`."""
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    import pandas as pd

    if not isinstance(given, pd.DataFrame):
        kind = f"{type(given).__module__}.{type(given).__name__}".removeprefix("builtins.")
        raise UserError(f"Expected a path or a pandas DataFrame, but got a value of the type {kind}.")
    if given.columns.nlevels > 1:
        raise UserError(f"The columns of {name} have several levels. Give each column one name.")
    if given.columns.empty:
        raise UserError(f"There are no columns in {name}.")
    return save_dataframe(given, name)


def as_paths(given: "TableLike | Iterable[TableLike]") -> list[Path]:
    if isinstance(given, str | os.PathLike) or hasattr(given, "columns") or not isinstance(given, Iterable):
        return [as_path(given)]
    tables = list(given)
    if len(tables) == 1:
        return [as_path(tables[0])]
    return [as_path(each, f"DataFrame {number} of the list") for number, each in enumerate(tables, 1)]


def is_dataframe(table: Path) -> bool:
    return table in SAVED


def folder_of(table: Path) -> Path:
    """What the paths in a table are relative to. For a DataFrame that is the current folder."""
    return Path.cwd() if is_dataframe(table) else table.parent
