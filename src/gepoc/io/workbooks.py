"""Reads the cells of an .xlsx file as a person sees them, at a cost that follows their number."""

import warnings
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.xml.constants import ARC_WORKBOOK

from gepoc.errors import GepocError


class Sheet(NamedTuple):
    name: str
    is_hidden: bool
    # The rows that hold anything, by number. None is a formula whose result was never stored.
    rows: dict[int, list[str | None]]
    hidden_rows: set[int]


class _Parser(WorkSheetParser):
    """openpyxl's public readers visit every cell up to the last formatted one, and hide either
    the formulas or their results."""

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        return cell | {"is_formula": element.find(FORMULA_TAG) is not None}


def read_sheets(path: Path) -> list[Sheet]:
    try:
        # The warnings are about styles, which are not read.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            workbook = openpyxl.load_workbook(file, read_only=True)
            return [_read_sheet(sheet) for sheet in workbook.worksheets]
    except (zipfile.BadZipFile, LookupError, ValueError, SyntaxError):
        raise GepocError(
            f"{path} is not a readable workbook. Save it again as .xlsx, with no password."
        ) from None


def _read_sheet(sheet: Any) -> Sheet:
    book = sheet.parent
    with sheet._get_source() as source:
        parser = _Parser(source, sheet._shared_strings, True, book.epoch, book._date_formats)
        cells = [
            cell
            for _, row in parser.parse()
            for cell in row
            if cell["value"] is not None or cell["is_formula"]
        ]
    # XlsxWriter, which pandas uses, stores 0 for every formula and asks for a calculation.
    results = {cell["value"] for cell in cells if cell["is_formula"]}
    stand_ins = results == {0} and b'fullCalcOnLoad="1"' in book._archive.read(ARC_WORKBOOK)

    rows: dict[int, list[str | None]] = {}
    for cell in cells:
        # A formula that gives an empty text has the type of text.
        is_empty = cell["value"] is None and cell["data_type"] == "n"
        unknown = cell.pop("is_formula") and (is_empty or stand_ins)
        text = None if unknown else _text(ReadOnlyCell(sheet, **cell))
        _put(rows.setdefault(cell["row"], []), cell["column"], text)
    for merged in parser.merged_cells.mergeCell if parser.merged_cells else ():
        _fill_down(rows, merged)
    hidden = {
        int(number)
        for number, row in parser.row_dimensions.items()
        if row.get("hidden") in ("1", "true")
    }
    return Sheet(sheet.title, sheet.sheet_state != "visible", rows, hidden)


def _text(cell: ReadOnlyCell) -> str:
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        # Excel shows 7 as 007 under the format `000`.
        digits = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
        return str(int(value)).zfill(digits)
    return "" if value is None else str(value)


def _put(row: list[str | None], column: int, text: str | None) -> None:
    row += [""] * (column - len(row))
    row[column - 1] = text


def _fill_down(rows: dict[int, list[str | None]], merged: CellRange) -> None:
    """Not across, which would turn a title into a row of names."""
    for text in rows.get(merged.min_row, [])[merged.min_col - 1 : merged.min_col]:
        for number in range(merged.min_row + 1, merged.max_row + 1):
            if number in rows:
                _put(rows[number], merged.min_col, text)
