"""Reading tables as people save them, and writing our own."""

import csv
import itertools
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from tfcyto.errors import UserError, did_you_mean, some_of
from tfcyto.files import atomic

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
MAX_TABLE_BYTES = 4 * 1024**3
MAX_TITLE_ROWS = 30
SEPARATORS = ",;\t|"
# What a spreadsheet shows where a formula or a look-up failed, as `fold` spells it.
SPREADSHEET_ERRORS = frozenset(
    {"#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!", "#spill!", "#calc!", "#error!"}
    | {"#nv", "#bezug!", "#wert!", "#n/d", "#n/b", "#¡ref!", "#¡valor!", "#valeur!", "#valore!", "#н/д"}
)
# What starts a formula in a spreadsheet, unless the cell is only a number.
_FORMULA = re.compile(r"\s*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?")


def fold(text: str) -> str:
    """What two spellings of one label or id have in common: case, spacing and width are ignored."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def column_key(name: str) -> str:
    """What two spellings of one heading have in common: 'Patient ID' is 'patient_id'."""
    return re.sub(r"[\s_-]+", "", fold(name))


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """The table's own heading for the first of `names` that it has."""
    headings = {column_key(heading): heading for heading in table.columns}
    return next((headings[column_key(name)] for name in names if column_key(name) in headings), None)


def require_column(table: pd.DataFrame, name: str, source: Path) -> str:
    heading = find_column(table, name)
    if heading is None:
        raise UserError(f"{source} has no column '{name}'. {did_you_mean(name, table.columns)}")
    return heading


def unify_spellings(values: pd.Series) -> pd.Series:
    """Give 'Positive' and 'positive ' one spelling: the commonest."""
    counts = values.value_counts()
    spelling: dict[str, str] = {}
    for value in sorted(counts.index, key=lambda text: (-counts[text], text)):
        spelling.setdefault(fold(value), " ".join(value.split()))
    return values.map({value: spelling[fold(value)] for value in counts.index}).astype(str)


def read_table(path: Path, headings: Sequence[str]) -> pd.DataFrame:
    """A CSV, TSV or XLSX file with every cell as stripped text, indexed by its row number in the file.

    The header is the first row with any of `headings` in it; rows above it and empty rows are passed over.
    """
    if not path.is_file():
        raise UserError(f"{path}: there is no such file.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is larger than the {MAX_TABLE_BYTES // 1024**3} GB that a table may be.")
    if path.suffix.lower() in {".xls", ".ods", ".numbers"}:
        raise UserError(f"{path}: this kind of spreadsheet cannot be read. Save it as .xlsx or CSV.")
    read = _read_workbook if path.suffix.lower() == ".xlsx" else _read_delimited
    return _name_columns(read(path, headings), path)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    with atomic(path) as partial:
        table.to_csv(partial, index=False, lineterminator="\n")


def spreadsheet_text(cell: object) -> object:
    """With an apostrophe before it, a spreadsheet shows '=1+1' and does not run it."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def write_safe_csv(table: pd.DataFrame, path: Path) -> None:
    """For tables that people open in a spreadsheet. Those that tfcyto reads back use `write_csv`."""
    write_csv(table.astype(object).map(spreadsheet_text).rename(columns=spreadsheet_text), path)


def _header_row(rows: Iterable[Sequence[str]], headings: Sequence[str]) -> tuple[int, int, int] | None:
    """Of the top rows, the one with most of `headings`: how many it has, its width and its position."""
    wanted = {column_key(heading) for heading in headings}
    found = [
        (len(wanted & {column_key(cell) for cell in row}), len(row), position)
        for position, row in enumerate(itertools.islice(rows, MAX_TITLE_ROWS))
    ]
    best = max(found, key=lambda row: row[0], default=None)
    return best if best and best[0] else None


def _no_header(path: Path, headings: Sequence[str], first: str) -> UserError:
    return UserError(
        f"{path}: found no header row with a column called {some_of(map(repr, headings), 4)}. "
        + (f"The table starts with: {first[:200]}" if first else "The table is empty.")
    )


def _read_delimited(path: Path, headings: Sequence[str]) -> pd.DataFrame:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            top = list(itertools.islice(file, MAX_TITLE_ROWS))
        headers = {
            separator: header
            for separator in SEPARATORS
            if (header := _header_row((_cells(line, separator) for line in top), headings))
        }
        if not headers:
            raise _no_header(path, headings, "".join(top[:1]).strip())
        separator = max(headers, key=lambda each: headers[each][:2])
        _, width, position = headers[separator]
        # One spare column takes a trailing separator; a title may hold quotes, so it is skipped by line.
        with path.open(encoding="utf-8-sig", newline="") as file:
            for _ in range(position):
                file.readline()
            cells = pd.read_csv(
                file,
                sep=separator,
                names=range(width + 1),
                dtype=str,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
            )
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as .xlsx.") from None
    except (pd.errors.ParserError, csv.Error) as error:
        raise UserError(
            f"{path}: a row does not fit the header ({str(error).strip()}). "
            "Check for an unclosed quote, or a cell that holds the separator and has no quotes."
        ) from None
    return cells.set_axis(cells.index + position + 1)


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _read_workbook(path: Path, headings: Sequence[str]) -> pd.DataFrame:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_TABLE_BYTES:
                raise UserError(f"{path} unpacks to more than {MAX_TABLE_BYTES // 1024**3} GB.")
        sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=str, na_filter=False)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} cannot be read as an Excel workbook ({error}).") from None
    headers = {
        name: header
        for name, sheet in sheets.items()
        if (header := _header_row(sheet.fillna("").itertuples(index=False), headings))
    }
    if not headers:
        first = next(iter(sheets.values())).head(1).fillna("").to_numpy().ravel()
        raise _no_header(path, headings, ", ".join(first))
    most = max(header[0] for header in headers.values())
    names = [name for name, header in headers.items() if header[0] == most]
    if len(names) > 1:
        raise UserError(f"{path}: the sheets {some_of(names)} each look like the table. Keep one of them.")
    cells = sheets[names[0]].iloc[headers[names[0]][2] :]
    return cells.set_axis(cells.index + 1)


def _name_columns(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    cells = cells.fillna("").apply(lambda column: column.str.strip())
    header, body = cells.iloc[0], cells.iloc[1:]
    # Tables pasted one below another repeat their header.
    body = body[(body != "").any(axis=1) & (body != header).any(axis=1)]
    named = header[header != ""]
    beyond = (body.loc[:, named.index[-1] + 1 :] != "").any(axis=1)
    if beyond.any():
        raise UserError(
            f"{path}, row {some_of(body.index[beyond])}: more cells than the header has columns. "
            "Name the column, or put quotes around a cell that holds the separator."
        )
    repeated = named[named.map(column_key).duplicated(keep=False)]
    if len(repeated):
        raise UserError(f"{path}: the columns {some_of(map(repr, repeated))} have the same name. Rename one.")
    return body[named.index].set_axis(list(named), axis=1)
