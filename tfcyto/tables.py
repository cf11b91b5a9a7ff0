"""Reading tables as people save them, and writing our own."""

import csv
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from tfcyto.dataframes import SAVED
from tfcyto.errors import UserError
from tfcyto.files import atomic
from tfcyto.spelling import column_key, spelling_key
from tfcyto.wording import did_you_mean, some_of

SURE_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")  # a .txt file may as well be a note
TABLE_SUFFIXES = (*SURE_TABLE_SUFFIXES, ".txt")
MAX_TABLE_BYTES = 4 * 1024**3
MAX_TITLE_ROWS = 30
MAX_SHEET_ROWS = 2**20  # as in Excel
MAX_SHEET_CELLS = 100_000_000
SEPARATORS = ",;\t|"
# What a spreadsheet shows where a formula or a look-up failed, as `text_key` spells it.
SPREADSHEET_ERRORS = frozenset(
    {"#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!", "#spill!", "#calc!", "#error!"}
    | {"#nv", "#bezug!", "#wert!", "#n/d", "#n/b", "#¡ref!", "#¡valor!", "#valeur!", "#valore!", "#н/д"}
)
# What starts a formula in a spreadsheet, unless the cell is only a number.
_FORMULA = re.compile(r"\s*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?(e[+-]?\d+)?")


def find_column(table: pd.DataFrame, *names: str) -> str | None:
    """The table's own heading for the first of `names` that it has."""
    headings = {column_key(heading): heading for heading in table.columns}
    return next((headings[column_key(name)] for name in names if column_key(name) in headings), None)


def require_column(table: pd.DataFrame, name: str, source: Path) -> str:
    heading = find_column(table, name)
    if heading is None:
        raise UserError(f"{source} has no column '{name}'. {did_you_mean(name, table.columns)}")
    return heading


def read_table(path: Path, headings: Sequence[str]) -> pd.DataFrame:
    """A CSV, TSV or XLSX file with every cell as stripped text, indexed by its row number in the file.

    The header is the first row with any of `headings` in it; rows above it and empty rows are skipped.
    A spreadsheet's error, such as #N/A, is an empty cell.
    """
    if not path.is_file():
        raise UserError(f"{path}: there is no such file.")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UserError(f"{path} is larger than the {MAX_TABLE_BYTES // 1024**3} GB that a table may be.")
    if path.suffix.lower() in {".xls", ".ods", ".numbers"}:
        raise UserError(f"{path}: this kind of spreadsheet cannot be read. Save it as .xlsx or CSV.")
    if path in SAVED:
        return _name_columns(_read_dataframe(path, headings), path)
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


def _read_dataframe(path: Path, headings: Sequence[str]) -> pd.DataFrame:
    cells = pd.read_csv(path, header=None, dtype=str, na_filter=False, skip_blank_lines=False)
    if not _header_row([list(cells.iloc[0])], headings):
        raise UserError(
            f"{path} needs a column with one of these names: {some_of(map(repr, headings), 4)}. "
            f"Its columns are: {some_of(cells.iloc[0], 30)}."
        )
    return cells.set_axis([-1, *SAVED[path].row_numbers])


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
            "Check for an unclosed quote, or a cell that contains the separator (such as a comma) and has no "
            "quotes around it."
        ) from None
    cells = cells.set_axis(cells.index + position + 1).fillna("")
    _refuse_swallowed_rows(cells, separator, path)
    return cells


def _refuse_swallowed_rows(cells: pd.DataFrame, separator: str, path: Path) -> None:
    """All between two stray quotation marks is read as one cell. A real note's lines do not look like rows."""
    if not any("\n" in text or "\r" in text for text in ("".join(cells[at].tolist()) for at in cells)):
        return
    several_lines = cells.apply(lambda column: column.str.contains("[\r\n]")).any(axis=1)

    def shape(cell: str) -> frozenset[str]:
        return frozenset("9" if c.isdigit() else "a" if c.isalpha() else c for c in cell.strip(' "'))

    filled = (cells != "").to_numpy()
    # A typed row may stop after its last filled cell.
    lengths = filled.shape[1] - filled[:, ::-1].argmax(axis=1)
    shortest = lengths[filled.sum(axis=1) > 1].min(initial=lengths[0])
    shapes = {shape(re.split(f"[{separator}\r\n]", cell)[0]) for cell in cells[0].iloc[1:].unique() if cell}
    columns = [set(cells[at].str.strip()) - {""} for at in cells]

    def is_row(line: str, cells_after: int) -> bool:
        parts = [part.strip() for part in line.split(separator)]
        is_familiar = any(part in column for part, column in zip(parts, columns, strict=False))
        return len(parts) + cells_after >= shortest and (is_familiar or shape(parts[0]) in shapes)

    for number, *row in cells[several_lines].itertuples():
        for at, cell in enumerate(row):
            lines = re.split(r"\r\n?|\n", cell)[1:]
            after = [0] * (len(lines) - 1) + [max(0, len(row) - at - 2)]
            if any(map(is_row, lines, after)):
                raise UserError(
                    f'{path}, row {number}: a quotation mark (") is not closed, so the rows below it are read '
                    f"as one cell, starting with: {lines[0][:80]}\nRemove the stray quotation marks. "
                    "If the cell really has several lines, save the table as .xlsx."
                )


def _cells(line: str, separator: str) -> list[str]:
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])


def _read_workbook(path: Path, headings: Sequence[str]) -> pd.DataFrame:
    import openpyxl  # slow to import, and most tables are CSV

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_TABLE_BYTES:
                raise UserError(f"{path} unpacks to more than {MAX_TABLE_BYTES // 1024**3} GB.")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as book:
            name, position = _find_sheet(book.worksheets, headings, path)
            return _sheet_cells(book[name], position, path)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise UserError(f"{path} cannot be read as an Excel workbook ({error}).") from None


def _sheet_rows(sheet: Any) -> Iterator[dict[int, str]]:
    """Each row's filled cells, by column. pandas would make every cell up to the farthest one."""

    def text(value: object) -> str:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()

    sheet.reset_dimensions()
    for row in sheet.iter_rows(values_only=True):
        yield {at: cell for at, value in enumerate(row) if value is not None and (cell := text(value))}


def _find_sheet(sheets: Sequence[Any], headings: Sequence[str], path: Path) -> tuple[str, int]:
    """The sheet that holds the table, and the position of its header."""
    tops = {
        sheet.title: [list(row.values()) for row in itertools.islice(_sheet_rows(sheet), MAX_TITLE_ROWS)]
        for sheet in sheets
    }
    headers = {name: header for name, top in tops.items() if (header := _header_row(top, headings))}
    if not headers:
        raise _no_header(path, headings, ", ".join(next((row for top in tops.values() for row in top), [])))
    most = max(header[0] for header in headers.values())
    names = [name for name, header in headers.items() if header[0] == most]
    if len(names) > 1:
        raise UserError(f"{path}: the sheets {some_of(names)} each look like the table. Keep one of them.")
    return names[0], headers[names[0]][2]


def _sheet_cells(sheet: Any, position: int, path: Path) -> pd.DataFrame:
    """The columns up to the header's last, and one spare that stands for all beyond."""
    rows: dict[int, list[str]] = {}
    width = 0
    for number, row in enumerate(itertools.islice(_sheet_rows(sheet), position, None), position + 1):
        width = width or max(row) + 1
        if row:
            beyond = row[max(row)] if max(row) >= width else ""
            rows[number] = [*(row.get(at, "") for at in range(width)), beyond]
        if number > MAX_SHEET_ROWS or len(rows) * width > MAX_SHEET_CELLS:
            raise UserError(
                f"{path} has more than the {MAX_SHEET_ROWS:,} rows or {MAX_SHEET_CELLS:,} cells that a sheet "
                "may have. Save the table as CSV."
            )
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=str)


def _name_columns(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    cells = cells.apply(lambda column: column.str.strip())
    header, body = cells.iloc[0], cells.iloc[1:]
    # Tables pasted one below another repeat their header.
    body = body[(body != "").any(axis=1) & (body != header).any(axis=1)]
    named = header[header != ""]
    beyond = (body.loc[:, named.index[-1] + 1 :] != "").any(axis=1)
    if beyond.any():
        raise UserError(
            f"{path}, row {some_of(body.index[beyond])}: there are more cells than the header has columns. "
            "Name the column, or put quotes around a cell that contains the separator."
        )
    repeated = named[named.map(column_key).duplicated(keep=False)]
    if len(repeated):
        raise UserError(f"{path}: the columns {some_of(map(repr, repeated))} have the same name. Rename one.")
    table = body[named.index].set_axis(list(named), axis=1)
    texts = {cell for heading in table for cell in table[heading].tolist() if cell[:1] == "#"}
    errors = [cell for cell in texts if spelling_key(cell) in SPREADSHEET_ERRORS]
    return table.replace(errors, "") if errors else table
