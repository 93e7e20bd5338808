"""Gives the indexed slices their labels, from class folders or from a table."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks
from gepoc.data.labels.classes import class_key
from gepoc.data.labels.rows import LabelTable, Row


def label_by_folder(files: pd.DataFrame) -> pd.DataFrame:
    """Add `label`, which is empty where `unlabelled` says why."""
    labels = [path.partition("/")[0] if "/" in path else "" for path in files["path"]]
    return files.assign(label=labels, unlabelled="not in a class folder")


def label_by_table(
    files: pd.DataFrame, table: LabelTable, data: DataSettings, root: Path, checks: Checks
) -> pd.DataFrame:
    """As `label_by_folder`. A patient column replaces the files' `patient`."""
    finder = _Finder(files, table.picker, [root, (data.root or root).absolute()])
    renamed = {class_key(old): new or "" for old, new in (data.rename or {}).items()}
    paths = files["path"].tolist()
    claims: dict[int, Row] = {}
    in_scope: dict[int, Row] = {}
    faults, conflicts, overhanging = [], [], 0

    def meaning(row: Row) -> tuple[str, str | None]:
        return class_key(renamed.get(class_key(row.label), row.label)), row.patient

    for row in table.rows:
        try:
            scope = finder.find(row)
            picked = finder.narrow(scope, row)
        except _NoMatch as fault:
            faults.append(f"row {row.number}: {fault}")
            continue
        if row.ranges and len(scope) > 1:
            in_scope.update(dict.fromkeys(scope, row))
            overhanging += finder.overhangs(scope, row)
        for position in picked:
            other = claims.setdefault(position, row)
            if other is not row and meaning(other) != meaning(row):
                what = "labels" if meaning(other)[0] != meaning(row)[0] else "patients"
                conflicts.append(f"rows {other.number} and {row.number}: two {what} for {row.key}")

    checks.problem(
        f"These rows of {table.name} match no slices under {root}. Correct them, or say how rows "
        "pick slices with data.columns or data.path_template:",
        faults,
    )
    checks.problem(f"These rows of {table.name} conflict; keep one of each:", conflicts)
    if overhanging:
        checks.warnings.append(
            f"{overhanging} row(s) give a range that runs past the instance numbers of the series."
        )
    if data.outside_range and not in_scope and not faults:
        checks.problem("data.outside_range is set, but no row gives a range of slices.")

    labels, patients = [""] * len(paths), files["patient"].tolist()
    unlabelled = ["not in the label table"] * len(paths)
    for position, row in (in_scope | claims).items():
        labels[position] = row.label if position in claims else data.outside_range or ""
        unlabelled[position] = "outside the labelled range"
        if row.patient is not None and data.patient_folder is None:
            patients[position] = row.patient
    return files.assign(label=labels, patient=patients, unlabelled=unlabelled)


class _NoMatch(Exception):
    pass


class _Finder:
    """Finds the positions, in the index, of the slices that a row is about."""

    def __init__(self, files: pd.DataFrame, picker: str, roots: list[Path]) -> None:
        self._picker = picker
        self._roots = [_normal(root.as_posix()) + "/" for root in roots]
        self._reason, self._problem = files["reason"].tolist(), files["problem"].tolist()
        self._series, self._multiframe = files["series"].tolist(), files["multiframe"].tolist()
        self._paths, self._instance = files["path"].tolist(), files["instance"].to_numpy()

        self._exact: dict[object, list[int]] = defaultdict(list)
        self._groups: dict[object, list[int]] = defaultdict(list)
        single_files = picker in ("path", "uid")
        for position, key in enumerate(files[picker].tolist()):
            key = _normal(key)
            (self._exact if single_files else self._groups)[key].append(position)
            while picker == "path" and (key := key.rpartition("/")[0]):
                self._groups[key].append(position)
        if picker == "series":
            for position, key in enumerate(
                zip(files["patient"], files["series_number"], strict=True)
            ):
                self._groups[key].append(position)

    def find(self, row: Row) -> list[int]:
        key = _normal(row.key)
        if self._picker == "path":
            key = posixpath.normpath(key)
            if os.path.isabs(key):  # noqa: PTH117
                key = next((key[len(root) :] for root in self._roots if key.startswith(root)), key)
        found = self._exact.get(key) or self._groups.get(key)
        by_number = not found and self._picker == "series"
        found = found or self._groups.get((row.patient, key))
        if not found:
            raise _NoMatch(f"no file has the {self._picker} {row.key}")
        slices = [position for position in found if not self._reason[position]]
        if not slices:
            raise _NoMatch(f"{row.key} is no usable slice ({self._reason[found[0]]})")
        if by_number and self._series_count(slices) > 1:
            raise _NoMatch(f"several studies have a series {row.key}; give its SeriesInstanceUID")
        return slices

    def narrow(self, scope: list[int], row: Row) -> list[int]:
        # A row that names a single image has already said which slice it means.
        names_image = not self._multiframe[scope[0]] and (
            self._picker == "uid" or (len(scope) == 1 and self._is_named_file(scope[0], row))
        )
        if not row.ranges or names_image:
            return scope
        damaged = [position for position in scope if self._problem[position]]
        whole = [position for position in scope if not self._problem[position]]
        if self._series_count(whole) > 1:
            raise _NoMatch(f"{row.key} has several series; add a series column for the range")
        numbers = self._instance[whole]
        if np.isnan(numbers).any():
            raise _NoMatch(f"{row.key} has slices with no instance number, so a range cannot apply")
        if len({self._paths[position] for position in whole if self._multiframe[position]}) > 1:
            raise _NoMatch(f"{row.key} has several multi-frame files; pick one by its path")
        inside = np.any([(numbers >= low) & (numbers <= high) for low, high in row.ranges], axis=0)
        if whole and not inside.any():
            raise _NoMatch(f"{row.key} only has slices {numbers.min():g} to {numbers.max():g}")
        # A damaged file may lie in the range, so it counts as labelled and gets reported.
        return damaged + [position for position, kept in zip(whole, inside, strict=True) if kept]

    def overhangs(self, scope: list[int], row: Row) -> bool:
        numbers = self._instance[scope]
        return any(low < numbers.min() or high > numbers.max() for low, high in row.ranges)

    def _is_named_file(self, position: int, row: Row) -> bool:
        name = _normal(self._paths[position]).rpartition("/")[2]
        return self._picker == "path" and _normal(row.key).endswith(name)

    def _series_count(self, positions: list[int]) -> int:
        return len({self._series[position] for position in positions})


def _normal(text: str) -> str:
    # macOS stores accents decomposed, and Windows writes paths with backslashes.
    return unicodedata.normalize("NFC", text).replace("\\", "/")
