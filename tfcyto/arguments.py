"""What the public functions take in place of a path: a string or a DataFrame, and one in place of a list."""

import functools
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from tfcyto.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

PathLike: TypeAlias = str | os.PathLike[str]
TableLike: TypeAlias = "PathLike | pd.DataFrame"

DATAFRAME_FILE = "DataFrame.csv"


def as_path(given: TableLike) -> Path:
    """A DataFrame is saved to a private temporary file, and so passes the same checks as any other table."""
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    if not hasattr(given, "columns"):
        raise UserError(f"Expected a path or a pandas DataFrame, but got a {type(given).__name__}.")
    file = Path(tempfile.mkdtemp(dir=_private_folder().name), DATAFRAME_FILE)
    table = given.reset_index() if set(given.index.names) - {None, *given.columns} else given
    # With a gap in a column, pandas holds patient 7 as 7.0.
    table.convert_dtypes().to_csv(file, index=False)
    return file


def as_paths(given: "TableLike | Iterable[TableLike]") -> list[Path]:
    is_one = isinstance(given, str | os.PathLike) or hasattr(given, "columns")
    return [as_path(each) for each in ([given] if is_one else given)]  # type: ignore[arg-type, union-attr]


def is_dataframe(table: Path) -> bool:
    return table.name == DATAFRAME_FILE and table.is_relative_to(_private_folder().name)


def folder_of(table: Path) -> Path:
    """What the paths in a table are relative to. For a DataFrame that is the current folder."""
    return Path.cwd() if is_dataframe(table) else table.parent


@functools.cache
def _private_folder() -> tempfile.TemporaryDirectory[str]:
    """It is removed when Python ends."""
    return tempfile.TemporaryDirectory(prefix="tfcyto-")
