"""Finds the slices that a label table's row is about, as positions among the files' entries."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from operator import attrgetter
from pathlib import Path

import numpy as np

from gepoc.data.files import Entry
from gepoc.data.labels.rows import LabelTable, Row

# What an entry is known by, for each way to pick it.
KEYS = {"path": "path", "uid": "header.uid", "series": "scan", "patient": "patient"}


class NoMatch(Exception):
    pass


class RowMatcher:
    def __init__(self, entries: list[Entry], table: LabelTable, roots: list[Path]) -> None:
        self._entries, self._picker = entries, table.picker
        self._roots = [_normal(root.as_posix()) + "/" for root in roots]
        self._instance = np.array([entry.place.instance for entry in entries], float)

        self._exact: dict[object, list[int]] = defaultdict(list)
        self._groups: dict[object, list[int]] = defaultdict(list)
        single_files = table.picker in ("path", "uid")
        for position, key in enumerate(map(attrgetter(KEYS[table.picker]), entries)):
            if key is not None:
                key = _normal(key)
                (self._exact if single_files else self._groups)[key].append(position)
            while table.picker == "path" and (key := key.rpartition("/")[0]):
                self._groups[key].append(position)
        if table.picker == "series" and table.has_patients:
            for position, entry in enumerate(entries):
                self._groups[entry.patient, entry.header.series_number].append(position)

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
            raise NoMatch(f"no file has the {self._picker} {row.key}")
        slices = [position for position in found if not self._entries[position].reason]
        if not slices:
            raise NoMatch(f"{row.key} is no usable slice ({self._entries[found[0]].reason})")
        if by_number and self._scan_count(slices) > 1:
            raise NoMatch(f"several studies have a series {row.key}; give its SeriesInstanceUID")
        return slices

    def narrow(self, scope: list[int], row: Row) -> list[int]:
        entries = self._entries
        if not row.ranges or self._names_one_image(scope, row):
            return scope
        damaged = [position for position in scope if entries[position].header.problem]
        whole = [position for position in scope if not entries[position].header.problem]
        if self._scan_count(whole) > 1:
            raise NoMatch(f"{row.key} has several series; add a series column for the range")
        numbers = self._instance[whole]
        if np.isnan(numbers).any():
            raise NoMatch(f"{row.key} has slices with no instance number, so a range cannot apply")
        if len({entries[each].path for each in whole if entries[each].is_multiframe}) > 1:
            raise NoMatch(f"{row.key} has several multi-frame files; pick one by its path")
        inside = np.any([(numbers >= low) & (numbers <= high) for low, high in row.ranges], axis=0)
        if whole and not inside.any():
            raise NoMatch(f"{row.key} only has slices {numbers.min():g} to {numbers.max():g}")
        # A damaged file may lie in the range, so it counts as labelled and gets reported.
        return damaged + [position for position, kept in zip(whole, inside, strict=True) if kept]

    def overhangs(self, scope: list[int], row: Row) -> bool:
        numbers = self._instance[scope]
        return any(low < numbers.min() or high > numbers.max() for low, high in row.ranges)

    def _names_one_image(self, scope: list[int], row: Row) -> bool:
        """Such a row has already said which slice it means."""
        first = self._entries[scope[0]]
        name = _normal(first.path).rpartition("/")[2]
        names_file = self._picker == "path" and len(scope) == 1 and _normal(row.key).endswith(name)
        return not first.is_multiframe and (self._picker == "uid" or names_file)

    def _scan_count(self, positions: list[int]) -> int:
        return len({self._entries[position].scan for position in positions})


def _normal(text: str) -> str:
    # macOS stores accents decomposed, and Windows writes paths with backslashes.
    return unicodedata.normalize("NFC", text).replace("\\", "/")
