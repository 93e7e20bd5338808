"""Reads a label table into rows that each say which slices have which label."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks
from gepoc.data.ids import is_missing
from gepoc.data.labels import columns, ranges
from gepoc.data.labels.classes import class_key
from gepoc.data.labels.columns import PICKERS, USUAL_NAMES
from gepoc.errors import GepocError
from gepoc.io.tables import column_key, find_column, read_table

NO_LABEL = {"", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "?"}


class Ids(NamedTuple):
    """What a row picks slices by. What it does not give is empty."""

    path: str
    uid: str
    series: str
    study: str
    patient: str

    def __str__(self) -> str:
        return self.path or self.uid or self.patient or self.series or self.study


class Row(NamedTuple):
    number: int
    label: str
    ids: Ids
    span: str  # as it was typed
    ranges: ranges.Ranges
    traits: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class LabelTable:
    name: str
    roles: dict[str, str]  # each one's column
    picker: str
    rows: list[Row]
    unused: pd.DataFrame  # the other columns, by row number


def read_labels(
    path: Path, data: DataSettings, checks: Checks, traits: Sequence[str]
) -> LabelTable:
    fields = columns.template_fields(data.path_template or "")
    table = _read(path, data, fields, checks, traits)
    roles = columns.find_roles(table, data)
    cells = {role: table[roles[role]].tolist() for role in PICKERS if role in roles}
    if data.path_template:
        cells = {"path": columns.fill_template(data.path_template, table)} | cells
    if not cells:
        raise GepocError(
            f"{path}: no column says which slices a row is about ({', '.join(table)}). Name one as "
            "data.columns.path, .uid, .series, .study or .patient, or give data.path_template."
        )
    picker = next(iter(cells))
    if picker != "patient" and all(map(is_missing, set(cells.get("patient", ["known"])))):
        del cells["patient"], roles["patient"]  # which leaves the patient to the files

    spans = ranges.spans(table, roles)
    if not data.comma_means and (pair := ranges.ambiguous_pair(set(spans))):
        first, last = pair
        checks.problem(
            f"In {path.name}, a cell such as '{first}, {last}' could be the range {first}-{last} "
            "or a list of two slices. Say which: data.comma_means=range or data.comma_means=list."
        )
    parsed = {span: ranges.parse(span, data.comma_means) for span in set(spans)}
    renamed = set(map(class_key, data.rename or {}))
    own = {name: table[found].to_dict() for name in traits if (found := find_column(table, name))}
    rows, faults = [], []
    for number, label, ids, span in zip(
        table.index.tolist(),
        table[roles["label"]].tolist() if "label" in roles else [""] * len(table),
        map(Ids, *(cells.get(role, [""] * len(table)) for role in PICKERS)),
        spans,
        strict=True,
    ):
        if "label" in roles and label.casefold() in NO_LABEL and class_key(label) not in renamed:
            faults.append(f"row {number}: the label is {label or 'empty'}")
        elif not (getattr(ids, picker) if picker in ("path", "uid") else any(ids)):
            faults.append(f"row {number}: the {picker} is empty")
        elif (narrowing := parsed[span]) is None:
            faults.append(f"row {number}: {span!r} is no range of slices, such as 40-52")
        else:
            its_traits = tuple((name, values[number]) for name, values in own.items())
            rows.append(Row(number, label, ids, span, narrowing, its_traits))
    checks.problem(f"Complete or remove these rows of {path.name}:", faults)
    used = set(map(column_key, [*roles.values(), *fields]))
    unused = table[[name for name in table if column_key(name) not in used]]
    return LabelTable(path.name, roles, picker, rows, unused)


def _read(
    path: Path, data: DataSettings, fields: list[str], checks: Checks, traits: Sequence[str]
) -> pd.DataFrame:
    named = columns.named_columns(data)
    required = [data.columns.label or USUAL_NAMES["label"], *named.values(), *fields]
    if data.masks:  # they can stand in for the labels
        pickers = [name for role in PICKERS for name in USUAL_NAMES[role]]
        required = [*named.values(), *fields] or [(*pickers, *columns.CASE_NAMES)]
    optional = [name for role in USUAL_NAMES for name in columns.candidates(data, role)]
    try:
        return read_table(path, required, [*optional, *traits], checks.warnings.append)
    except GepocError as error:
        hint = " Name the label's column with data.columns.label."
        raise GepocError(f"{error}{hint if 'named label or' in str(error) else ''}") from None
