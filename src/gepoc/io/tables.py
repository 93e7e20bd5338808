"""Reads the tables that people make in spreadsheets, and writes CSV that is safe to open in one."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from gepoc.errors import GepocError
from gepoc.io.files import atomic

Rows = list[list[str]]
Required = Sequence[str | tuple[str, ...]]

SEPARATORS = ",;\t|"
# How far down a header may lie, below titles and notes.
HEADER_SEARCH_ROWS = 30
# A spreadsheet runs such a cell. Leading apostrophes match too, so that escaping is reversible.
FORMULA = re.compile(r"'*\s*[=+\-@]")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def column_key(name: str) -> str:
    """What `Patient ID`, `patient_id` and `PatientID` have in common."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_column(columns: Iterable[str], name: str) -> str | None:
    return next((column for column in columns if column_key(column) == column_key(name)), None)


def read_table(path: Path | str, required: Required = ()) -> pd.DataFrame:
    """Read a CSV, TSV or .xlsx file as trimmed text, indexed by the file's row numbers.

    The header is the first row with every `required` column; a tuple stands for any one of its
    names. Columns that are required by a single name get that spelling, the others lower case.
    Empty rows and unnamed columns are dropped.
    """
    path = Path(path)
    if not path.is_file():
        raise GepocError(f"There is no table at {path.absolute()}. Check the path.")
    if path.suffix.lower() in {".xls", ".ods", ".numbers"}:
        raise GepocError(f"{path}: {path.suffix} files are not read. Save it as .xlsx or CSV.")
    if path.suffix.lower() in {".xlsx", ".xlsm"}:
        rows = _table_sheet(path, required)
    else:
        rows = _delimited_rows(path, required)

    start = _header_position(rows, required)
    if start is None:
        raise _no_header(path, rows, required)
    header = rows[start]
    _check_names(path, header)
    body = {number: row for number, row in enumerate(rows[start + 1 :], start + 2) if any(row)}
    if not body:
        raise GepocError(f"{path} has a header but no rows.")
    width = max(position for position, name in enumerate(header) if name) + 1
    for number, row in body.items():
        if any(row[width:]):
            raise GepocError(
                f"{path}, row {number}: more cells than the header has names. "
                "Name every column, and quote values that contain the separator."
            )

    spellings = {column_key(name): name for name in required if isinstance(name, str)}
    columns = {
        spellings.get(column_key(name), name.lower()): [
            row[position] if position < len(row) else "" for row in body.values()
        ]
        for position, name in enumerate(header)
        if column_key(name)
    }
    return pd.DataFrame(columns, index=pd.Index(list(body), name="row"), dtype=str)


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write `frame` atomically, without its index. `read_table` undoes the escaping."""
    safe = frame.rename(columns=_escape)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].astype(object).map(_escape)
    with atomic(path) as scratch:
        safe.to_csv(scratch, index=False, lineterminator="\n", errors="backslashreplace")


def _escape(cell: Any) -> Any:
    if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell):
        return "'" + cell
    return cell


def _clean(cell: str) -> str:
    cell = cell.strip().strip("\u200b\ufeff")
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _delimited_rows(path: Path, required: Required) -> Rows:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise GepocError(
            f'{path}, line {line}: the encoding is not UTF-8. Save it as "CSV UTF-8" or .xlsx.'
        ) from None
    if "\0" in text:
        raise GepocError(f'{path}: the encoding is not UTF-8. Save it as "CSV UTF-8" or .xlsx.')

    def header_fit(separator: str) -> tuple[bool, int]:
        top = [
            [cell.strip('" ') for cell in line.split(separator)]
            for line in text.split("\n", HEADER_SEARCH_ROWS)[:HEADER_SEARCH_ROWS]
        ]
        start = _header_position(top, required)
        return start is not None, max(map(_filled, top)) if start is None else _filled(top[start])

    separator = max(SEPARATORS, key=header_fit)
    rows: Rows = []
    try:
        # Strict, because an unclosed quote would otherwise swallow the rows after it.
        reader = csv.reader(
            io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True
        )
        for row in reader:
            rows.append([_clean(cell) for cell in row])
    except csv.Error as error:
        raise GepocError(f"{path}, row {len(rows) + 1}: check the quotes ({error}).") from None
    return rows


def _table_sheet(path: Path, required: Required) -> Rows:
    import openpyxl

    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            workbook = openpyxl.load_workbook(path, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError):
        raise GepocError(
            f"{path} is not a readable workbook. Save it again as .xlsx, with no password."
        ) from None
    sheets = {
        sheet.title: [[_cell_text(cell) for cell in row] for row in sheet.iter_rows()]
        for sheet in workbook.worksheets
    }
    fitting = [name for name in sheets if _header_position(sheets[name], required) is not None]
    if len(fitting) > 1:
        raise GepocError(
            f"{path}: the table could be on any of the sheets {', '.join(fitting)}. Keep one."
        )
    return sheets[fitting[0]] if fitting else max(sheets.values(), key=len)


def _cell_text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        # Excel shows 7 as 007 under the format `000`.
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(value)).zfill(digits)
    return "" if value is None else _clean(str(value))


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _missing(row: list[str], required: Required) -> list[tuple[str, ...]]:
    keys = set(map(column_key, row))
    choices = [(names,) if isinstance(names, str) else names for names in required]
    return [names for names in choices if keys.isdisjoint(map(column_key, names))]


def _header_position(rows: Rows, required: Required) -> int | None:
    top = rows[:HEADER_SEARCH_ROWS]
    # A title fills one cell, so it is no header where other rows are wider.
    fewest = min(2, max(map(_filled, top), default=0)) or 1
    fits = (_filled(row) >= fewest and not _missing(row, required) for row in top)
    return next((position for position, fit in enumerate(fits) if fit), None)


def _no_header(path: Path, rows: Rows, required: Required) -> GepocError:
    top = [row for row in rows[:HEADER_SEARCH_ROWS] if any(row)]
    if not top:
        return GepocError(f"{path} is empty.")
    closest = min(top, key=lambda row: (len(_missing(row, required)), _filled(row) < 2))
    missing = "; ".join(map(" or ".join, dict.fromkeys(_missing(closest, required))))
    found = ", ".join(filter(None, closest))[:300]
    if not missing:
        return GepocError(f"{path}: the rows have more cells than the header ({found}).")
    return GepocError(f"{path} has no column named {missing}. Its header reads: {found}.")


def _check_names(path: Path, header: list[str]) -> None:
    keys = [column_key(name) for name in header]
    for name, key in zip(header, keys, strict=True):
        if key and keys.count(key) > 1:
            raise GepocError(f"{path} has more than one column named {name}. Rename one.")
