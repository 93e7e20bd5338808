"""Reads the tables that people make in spreadsheets, and writes CSV that is safe to open in one."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from gepoc.errors import GepocError
from gepoc.io.files import atomic

log = logging.getLogger(__name__)

Rows = dict[int, list[str]]  # those that hold anything, by the number that a spreadsheet shows
Required = Sequence[str | tuple[str, ...]]

SEPARATORS = ",;\t|"
# How far down a header may lie, below titles and notes.
HEADER_SEARCH_ROWS = 30
# A spreadsheet runs such a cell. Leading apostrophes match too, so that escaping is reversible.
FORMULA = re.compile(r"'*\s*[=+\-@]")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
NO_RESULT = "a formula with no stored result"
# What a spreadsheet shows, and saves as CSV, for a formula that fails. #N/A is a missing value.
FAILED = re.compile(rf"#(?!N/A$)[A-Z][A-Z/0_]+[!?]|#{{3,}}|Err:\d{{3}}|{NO_RESULT}")
MOST_CELLS_NAMED = 20


def column_key(name: str) -> str:
    """What `Patient ID`, `patient_id` and `PatientID` have in common."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def find_column(columns: Iterable[str], name: str) -> str | None:
    return next((column for column in columns if column_key(column) == column_key(name)), None)


def read_table(
    path: Path | str,
    required: Required = (),
    optional: Iterable[str] = (),
    warn: Callable[[str], None] = log.warning,
) -> pd.DataFrame:
    """Read a CSV, TSV or .xlsx file as trimmed text, indexed by the file's row numbers.

    The header is the first row with every `required` column; a tuple stands for any one of its
    names. Columns that are required by a single name get that spelling, the others lower case.
    Empty rows and unnamed columns are dropped. A failed formula is an error in the `required` and
    `optional` columns, which are those that the caller reads.
    """
    path = Path(path)
    if not path.is_file():
        raise GepocError(f"There is no table at {path.absolute()}. Check the path.")
    if path.suffix.lower() in {".xls", ".ods", ".numbers"}:
        raise GepocError(f"{path}: {path.suffix} files are not read. Save it as .xlsx or CSV.")
    if path.suffix.lower() in {".xlsx", ".xlsm"}:
        rows, hidden = _table_sheet(path, required)
    else:
        rows, hidden = _delimited_rows(path, required), set()

    start = _header_position(rows, required)
    if start is None:
        raise _no_header(path, rows, required)
    header = rows[start]
    _check_names(path, header)
    body = {number: row for number, row in rows.items() if number > start}
    if not body:
        raise GepocError(f"{path} has a header but no rows.")
    width = max(position for position, name in enumerate(header) if name) + 1
    for number, row in body.items():
        if any(row[width:]):
            raise GepocError(
                f"{path}, row {number}: more cells than the header has names. "
                "Name every column, and quote values that contain the separator."
            )
    names = [name for each in required for name in ([each] if isinstance(each, str) else each)]
    _check_formulas(path, header, body, set(map(column_key, [*names, *optional])))
    if hidden := hidden & body.keys():
        warn(
            f"{len(hidden):,} row(s) of the table are hidden or filtered, from row {min(hidden)} "
            "on. They are read like the others; delete those that should not count."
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
        cells = safe[name].astype(object)
        # Most columns repeat a few values, and need no change.
        if any(_escape(cell) is not cell for cell in set(cells.tolist())):
            safe[name] = cells.map(_escape)
    with atomic(path) as scratch:
        safe.to_csv(scratch, index=False, lineterminator="\n", errors="backslashreplace")


def _escape(cell: Any) -> Any:
    if isinstance(cell, str) and FORMULA.match(cell) and not NUMBER.fullmatch(cell):
        return "'" + cell
    return cell


def _clean(cell: str) -> str:
    return unescaped(cell.strip().strip("\u200b\ufeff"))


def unescaped(cell: str) -> str:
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
        lines = islice(filter(str.strip, io.StringIO(text)), HEADER_SEARCH_ROWS)
        top = dict(enumerate([c.strip('" \n') for c in line.split(separator)] for line in lines))
        start = _header_position(top, required)
        widest = max(map(_filled, top.values()), default=0)
        return (False, widest) if start is None else (True, _filled(top[start]))

    separator = max(SEPARATORS, key=header_fit)
    rows: list[list[str]] = []
    try:
        # Strict, because an unclosed quote would otherwise swallow the rows after it.
        reader = csv.reader(
            io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True
        )
        for row in reader:
            rows.append([_clean(cell) for cell in row])
    except csv.Error as error:
        raise GepocError(f"{path}, row {len(rows) + 1}: check the quotes ({error}).") from None
    return {number: row for number, row in enumerate(rows, 1) if any(row)}


def _table_sheet(path: Path, required: Required) -> tuple[Rows, set[int]]:
    """Its rows, and the numbers of the hidden ones."""
    from gepoc.io.workbooks import read_sheets

    sheets = read_sheets(path)
    rows = {sheet.name: _cleaned(sheet.rows) for sheet in sheets}
    fitting = [each for each in sheets if _header_position(rows[each.name], required) is not None]
    shown = [sheet for sheet in fitting if not sheet.is_hidden]
    if len(shown) > 1:
        names = ", ".join(sheet.name for sheet in shown)
        raise GepocError(
            f"{path}: the table could be on any of the sheets {names}. Hide or delete the others."
        )
    if fitting and not shown:
        raise GepocError(
            f"{path}: only the hidden sheet {fitting[0].name} has the columns that are needed. "
            "Unhide it if it is the table, or else correct the header on the visible sheet."
        )
    sheet = shown[0] if shown else max(sheets, key=lambda s: (not s.is_hidden, len(s.rows)))
    return rows[sheet.name], sheet.hidden_rows


def _cleaned(rows: dict[int, list[str | None]]) -> Rows:
    texts = {
        number: [NO_RESULT if cell is None else _clean(cell) for cell in row]
        for number, row in rows.items()
    }
    return {number: row for number, row in texts.items() if any(row)}


def _check_formulas(path: Path, header: list[str], body: Rows, used: set[str]) -> None:
    columns = [position for position, name in enumerate(header) if column_key(name) in used]
    failed = [
        (position, number, row[position])
        for number, row in body.items()
        for position in columns
        if position < len(row) and FAILED.fullmatch(row[position])
    ]
    if failed:
        from openpyxl.utils import get_column_letter

        lines = [
            f"{get_column_letter(position + 1)}{number} (row {number}, {header[position]}): {text}"
            for position, number, text in failed[:MOST_CELLS_NAMED]
        ]
        advice = "Open it in a spreadsheet, correct them and save it:"
        raise GepocError(
            "\n    ".join([f"{path}: {len(failed):,} cell(s) have no value. {advice}", *lines])
        )


def _filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _missing(row: list[str], required: Required) -> list[tuple[str, ...]]:
    keys = set(map(column_key, row))
    choices = [(names,) if isinstance(names, str) else names for names in required]
    return [names for names in choices if keys.isdisjoint(map(column_key, names))]


def _header_position(rows: Rows, required: Required) -> int | None:
    top = dict(islice(rows.items(), HEADER_SEARCH_ROWS))
    # A title fills one cell, so it is no header where other rows are wider.
    fewest = min(2, max(map(_filled, top.values()), default=0)) or 1
    fitting = (
        n for n, row in top.items() if _filled(row) >= fewest and not _missing(row, required)
    )
    return next(fitting, None)


def _no_header(path: Path, rows: Rows, required: Required) -> GepocError:
    top = list(islice(rows.values(), HEADER_SEARCH_ROWS))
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
