"""A DataFrame that is given in place of a table is saved to a private file, which no message may show."""

import functools
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class SavedDataFrame:
    name: str  # for messages
    row_numbers: Sequence[int]  # its index if that is whole numbers in rising order, or else the positions
    by_position: bool


SAVED: dict[Path, SavedDataFrame] = {}


def save_dataframe(table: "pd.DataFrame", name: str) -> Path:
    file = Path(tempfile.mkdtemp(dir=_private_folder().name), "DataFrame.csv").resolve()
    index = table.index
    is_usable = index.dtype.kind in "iu" and index.is_unique and index.is_monotonic_increasing
    if set(index.names) - {None, *table.columns}:
        table = table.reset_index(allow_duplicates=True)
    # With a gap in a column, pandas holds patient 7 as 7.0.
    table.convert_dtypes().to_csv(file, index=False, lineterminator="\r\n")
    SAVED[file] = SavedDataFrame(name, index.tolist() if is_usable else range(len(index)), not is_usable)
    return file


def name_dataframes(text: str) -> str:
    """The text with "the DataFrame" in place of each private file. Every error and note passes through here."""
    for file, saved in list(SAVED.items()):
        if str(file) not in text:
            continue
        text, *rest = text.split(str(file))
        for part in rest:
            starts_sentence = not text or text.endswith(("\n", ". "))
            text += (saved.name[0].upper() + saved.name[1:] if starts_sentence else saved.name) + part
        if saved.by_position and re.search(r"\brows? \d", text):
            text += " Rows are counted from 0, as in .iloc."
    return text


@functools.cache
def _private_folder() -> tempfile.TemporaryDirectory[str]:
    """It is removed when Python ends."""
    return tempfile.TemporaryDirectory(prefix="tfcyto-")
