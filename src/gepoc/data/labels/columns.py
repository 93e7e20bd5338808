"""Finds which column of a label table plays which role."""

import re
import string

import pandas as pd

from gepoc.config.data import DataSettings
from gepoc.errors import GepocError
from gepoc.io.tables import column_key, find_column

# These name a series for certain. The others may be a site's own ids, which no file carries.
SERIES_NAMES = ("SeriesInstanceUID", "series_uid", "series_number", "series")
USUAL_NAMES = {
    "label": ("label", "labels", "class", "diagnosis", "target", "category", "finding"),
    "path": ("path", "file", "file_name", "file_path", "image_path", "folder"),
    "uid": ("SOPInstanceUID", "sop_uid", "instance_uid", "uid"),
    "series": (*SERIES_NAMES, "series_id", "series_no"),
    "study": ("StudyInstanceUID", "study_uid", "accession_number", "accession", "accession_no",
              "study_id", "study", "exam_id"),
    "patient": ("patient", "patient_id", "patient_number", "subject", "subject_id", "mrn"),
    "slices": ("slices", "slice", "slice_number", "slice_range", "range", "frame", "frames",
               "instances", "instance", "instance_number"),
    "first": ("first", "first_slice", "first_instance", "start", "start_slice", "slice_start"),
    "last": ("last", "last_slice", "last_instance", "end", "end_slice", "slice_end"),
}  # fmt: skip
# These may name a file or a folder, in a table that has nothing else to pick by.
CASE_NAMES = ("case", "case_id", "case_name", "image", "image_id", "image_name", "volume",
              "volume_id", "volume_name", "scan", "scan_id", "name", "id")  # fmt: skip
# From the most specific, which picks the slices.
PICKERS = ("path", "uid", "series", "study", "patient")
RANGE_ROLES = ("slices", "first", "last")
# As a column's name in the config, it says that no column plays the role.
NONE = "none"


def named_columns(data: DataSettings) -> dict[str, str]:
    return {role: name for role, name in data.columns if name and name != NONE}


def candidates(data: DataSettings, role: str) -> list[str]:
    """The names that the role's column may have."""
    if given := getattr(data.columns, role):
        return [] if given == NONE else [given]
    rivals = {"slices": ("first", "last"), "first": ("slices",), "last": ("slices",)}
    named = named_columns(data)
    if named.keys() & rivals.get(role, ()):
        return []
    taken = set(map(column_key, named.values()))
    return [name for name in USUAL_NAMES[role] if column_key(name) not in taken]


def find_roles(table: pd.DataFrame, data: DataSettings) -> dict[str, str]:
    """The column of each role that is in use, from the most specific picker on."""
    # A picker that the config names beats more specific ones that are found by their names.
    named = named_columns(data).keys() | ({"path"} if data.path_template else set())
    picker = next((role for role in PICKERS[:3] if role in named), "path")
    unused = PICKERS[: PICKERS.index(picker) + bool(data.path_template)]
    roles = {}
    for role in [role for role in USUAL_NAMES if role not in unused]:
        found = [column for name in candidates(data, role) if (column := find_column(table, name))]
        # Two ids of a scan say the same, and the surer comes first.
        if len(found) > 1 and role not in ("uid", "series", "study"):
            raise GepocError(
                f"The {role} could be in any of the columns {', '.join(found)}. "
                f"Choose one with data.columns.{role}."
            )
        if found:
            roles[role] = found[0]
    if roles.keys().isdisjoint(PICKERS) and not data.path_template and data.columns.path != NONE:
        cases = [column for name in CASE_NAMES if (column := find_column(table, name))]
        # Plain numbers may only count the rows, or be measurements.
        cases = [c for c in cases if "case" in column_key(c) or not table[c].str.isdigit().all()]
        if len(cases) == 1:
            return {"path": cases[0]} | roles
    return roles


def template_fields(template: str) -> list[str]:
    try:
        return [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]
    except ValueError as error:
        raise GepocError(f"data.path_template: {error}. Write it like {{column}}.png.") from None


def fill_template(template: str, table: pd.DataFrame) -> list[str]:
    pieces, fields = list(string.Formatter().parse(template)), template_fields(template)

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
