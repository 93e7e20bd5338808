"""Reads a label table into rows that each say which slices have which label."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks
from gepoc.data.labels.classes import class_key
from gepoc.errors import GepocError
from gepoc.io.tables import column_key, find_column, read_table

USUAL_NAMES = {
    "label": ("label", "labels", "class", "diagnosis", "target", "category", "finding"),
    "path": ("path", "file", "file_name", "file_path", "image_path", "folder"),
    "uid": ("SOPInstanceUID", "sop_uid", "instance_uid", "uid"),
    "series": ("SeriesInstanceUID", "series_uid", "series", "series_number"),
    "patient": ("patient", "patient_id", "patient_number", "subject", "subject_id", "mrn"),
    "slices": ("slices", "slice", "slice_number", "slice_range", "range", "frame", "frames",
               "instances", "instance", "instance_number"),
    "first": ("first", "first_slice", "first_instance", "start", "start_slice", "slice_start"),
    "last": ("last", "last_slice", "last_instance", "end", "end_slice", "slice_end"),
}  # fmt: skip
# The most specific one that the table has picks the slices.
PICKERS = ("path", "uid", "series", "patient")
NO_LABEL = {"", "na", "n/a", "#n/a", "nan", "null", "?"}
RANGE = re.compile(r"(\d+)(?:\.0+)?(?:\s*(?:[-\u2010-\u2015\u2212]|to|\.\.)\s*(\d+)(?:\.0+)?)?")


class Row(NamedTuple):
    number: int
    label: str
    # What the row picks slices by: a path, a UID, a series or a patient.
    key: str
    patient: str | None
    # Inclusive ranges of instance numbers; none means all.
    ranges: tuple[tuple[int, int], ...]
    traits: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class LabelTable:
    name: str
    heading: str  # of the labels' column
    picker: str
    has_patients: bool
    rows: list[Row]


def read_labels(
    path: Path, data: DataSettings, checks: Checks, traits: Sequence[str]
) -> LabelTable:
    named = {role: name for role, name in data.columns.model_dump().items() if name}
    fields = _template_fields(data.path_template or "")
    try:
        table = read_table(
            path, [named.get("label", USUAL_NAMES["label"]), *named.values(), *fields]
        )
    except GepocError as error:
        hint = " Name the label's column with data.columns.label."
        raise GepocError(f"{error}{hint if 'named label or' in str(error) else ''}") from None

    def column(role: str) -> pd.Series | None:
        name = find_column(table, named[role]) if role in named else _usual(table, role, named)
        return None if name is None else table[name]

    if data.path_template:
        picker, keys = "path", _fill_template(data.path_template, table, fields)
    else:
        # A picker that the config names beats one that is found by its name.
        for picker in sorted(PICKERS, key=lambda role: role not in named or role == "patient"):
            if (picked := column(picker)) is not None:
                keys = picked.tolist()
                break
        else:
            raise GepocError(
                f"{path}: no column says which slices a row is about ({', '.join(table)}). Name "
                "one as data.columns.path, .uid, .series or .patient, or give data.path_template."
            )

    labels, patients = column("label"), column("patient")
    assert labels is not None
    if patients is not None and not any(patients):
        patients = None  # which leaves the patient to the files
    spans = _spans(column("slices"), column("first"), column("last"))
    if spans is None and picker in ("series", "patient"):
        _warn_of_unused_ranges(table, checks)

    renamed = set(map(class_key, data.rename or {}))
    cells = {name: table[found].to_dict() for name in traits if (found := find_column(table, name))}
    rows, faults = [], []
    for number, label, key, patient, span in zip(
        table.index.tolist(),
        labels.tolist(),
        keys,
        [None] * len(table) if patients is None else patients.tolist(),
        spans or [""] * len(table),
        strict=True,
    ):
        ranges = _parse_ranges(span)
        if label.casefold() in NO_LABEL and class_key(label) not in renamed:
            faults.append(f"row {number}: the label is {label or 'empty'}")
        elif not key:
            faults.append(f"row {number}: the {picker} is empty")
        elif ranges is None:
            faults.append(f"row {number}: {span!r} is no range of slices, such as 40-52")
        else:
            own = tuple((name, values[number]) for name, values in cells.items())
            rows.append(Row(number, label, key, patient or None, ranges, own))
    if spans and picker in ("series", "patient"):
        faults += _forgotten_ranges(table.index.tolist(), labels.tolist(), spans)
    checks.problem(f"Complete or remove these rows of {path.name}:", faults)
    heading = named.get("label", str(labels.name))
    return LabelTable(path.name, heading, picker, patients is not None, rows)


def _usual(table: pd.DataFrame, role: str, named: dict[str, str]) -> str | None:
    taken = set(map(column_key, named.values()))
    rivals = {"slices": {"first", "last"}, "first": {"slices"}, "last": {"slices"}}
    if rivals.get(role, set()) & named.keys():
        return None
    names = [name for name in USUAL_NAMES[role] if column_key(name) not in taken]
    found = [column for name in names if (column := find_column(table, name))]
    if len(found) > 1:
        raise GepocError(
            f"The {role} could be in any of the columns {', '.join(found)}. "
            f"Choose one with data.columns.{role}."
        )
    return found[0] if found else None


def _template_fields(template: str) -> list[str]:
    try:
        return [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]
    except ValueError as error:
        raise GepocError(f"data.path_template: {error}. Write it like {{column}}.png.") from None


def _fill_template(template: str, table: pd.DataFrame, fields: list[str]) -> list[str]:
    pieces = list(string.Formatter().parse(template))

    def fill(cells: dict[str | None, str]) -> str:
        if not all(cells.values()):
            return ""
        return "".join(
            text + ("" if field is None else _format_cell(cells[field], spec or ""))
            for text, field, spec, _ in pieces
        )

    if not fields or not all(map(column_key, fields)):
        raise GepocError("data.path_template must name columns in braces, like {column}.png.")
    columns = [table[find_column(table, field)].tolist() for field in fields]
    return [fill(dict(zip(fields, cells, strict=True))) for cells in zip(*columns, strict=True)]


def _format_cell(cell: str, spec: str) -> str:
    try:
        # Python pads text on the right, which would turn patient 49 into 490 under `03`.
        return format(int(cell) if re.fullmatch(r"0\d+d?|\d*d", spec) else cell, spec)
    except ValueError:
        raise GepocError(f"data.path_template cannot write {cell!r} as {{:{spec}}}.") from None


def _spans(
    slices: pd.Series | None, first: pd.Series | None, last: pd.Series | None
) -> list[str] | None:
    if first is None and last is None:
        return None if slices is None else slices.tolist()
    if first is None or last is None or slices is not None:
        raise GepocError(
            "It is unclear which columns hold the range of slices. Name data.columns.slices, or "
            "both data.columns.first and data.columns.last."
        )
    return [
        f"{start}-{end}" if start or end else "" for start, end in zip(first, last, strict=True)
    ]


def _parse_ranges(text: str) -> tuple[tuple[int, int], ...] | None:
    if text.casefold() in ("", "all"):
        return ()
    ranges = []
    for piece in re.split("[,;]", text):
        match = RANGE.fullmatch(piece.strip())
        if not match or int(match[1]) > int(match[2] or match[1]):
            return None
        ranges.append((int(match[1]), int(match[2] or match[1])))
    return tuple(ranges)


def _forgotten_ranges(numbers: list[int], labels: list[str], spans: list[str]) -> list[str]:
    """A blank among a class's ranges would give a finding's label to a whole series."""
    rows = list(zip(numbers, map(class_key, labels), spans, strict=True))
    ranged = {label for _, label, span in rows if _parse_ranges(span)}
    return [
        f"row {number}: no range, unlike other rows of its class; write all for every slice"
        for number, label, span in rows
        if not span and label in ranged
    ]


def _warn_of_unused_ranges(table: pd.DataFrame, checks: Checks) -> None:
    pattern = "slice|instance|image|frame|range|^from$|^to$"
    if unused := [name for name in table if re.search(pattern, str(name))]:
        checks.warnings.append(
            f"Each row labels all its slices; the columns {', '.join(map(str, unused))} are not "
            "used. If they hold a range, name them as data.columns.slices, or .first and .last."
        )
