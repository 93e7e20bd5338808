"""Reads the cells that narrow a row to some of its slices."""

import re
from collections.abc import Iterable

import pandas as pd

from gepoc.errors import GepocError

Ranges = tuple[tuple[int, int], ...]  # of instance numbers, with both ends; none means all

ALL = "all"
NUMBER = r"(\d+)(?:\.0+)?"
RANGE = re.compile(rf"{NUMBER}(?:\s*(?:[-\u2010-\u2015\u2212]|to|\.\.)\s*{NUMBER})?")
PAIR = re.compile(rf"{NUMBER}\s*[,;]\s*{NUMBER}")


def spans(table: pd.DataFrame, roles: dict[str, str]) -> list[str]:
    """Each row's range as one text, whether the table has it in one column, two or none."""
    if "first" not in roles and "last" not in roles:
        cells = table[roles["slices"]].tolist() if "slices" in roles else [""] * len(table)
        # Python writes a list in brackets, and some spreadsheets 31 as 31,0.
        return [re.sub(r"^(\d+),0+$", r"\1", cell.strip("[]() ")) for cell in cells]
    if "first" not in roles or "last" not in roles or "slices" in roles:
        raise GepocError(
            "It is unclear which columns hold the range of slices. Name data.columns.slices, or "
            "both data.columns.first and data.columns.last."
        )
    return [
        start if start.casefold() in ("", ALL) and end in ("", start) else f"{start}-{end}"
        for start, end in zip(table[roles["first"]], table[roles["last"]], strict=True)
    ]


def parse(span: str, comma_means: str | None) -> Ranges | None:
    """None if it is no range."""
    if span.casefold() in ("", ALL):
        return ()
    ranges = []
    for piece in [re.sub("[,;]", "-", span)] if comma_means == "range" else re.split("[,;]", span):
        match = RANGE.fullmatch(piece.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            return None
        ranges.append((int(match[1]), int(match[2] or match[1])))
    return tuple(ranges)


def ambiguous_pair(cells: Iterable[str]) -> tuple[int, int] | None:
    """A pair such as `31, 43`, unless some cell shows how the table writes ranges or lists."""
    several = [cell for cell in cells if not re.fullmatch(f"|{ALL}|{NUMBER}", cell.casefold())]
    matches = [PAIR.fullmatch(cell) for cell in several if parse(cell, "list")]
    pairs = [(int(match[1]), int(match[2])) for match in matches if match]
    if len(pairs) < len(matches):
        return None
    return next(((first, last) for first, last in pairs if last > first + 1), None)
