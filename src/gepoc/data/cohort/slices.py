"""The second stage: the slices that can be used, whatever the format of their files."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks, listing
from gepoc.data.cohort.columns import ColumnTable, objects
from gepoc.data.cohort.guessed_patients import check_guessed_patients
from gepoc.data.copies import COPY, converted_volumes
from gepoc.data.files import Entry, Files
from gepoc.data.formats.reader import Units
from gepoc.data.labels.classes import class_names
from gepoc.data.labels.source import Labelled, Labels, Unlabelled
from gepoc.data.mask_pictures import MASK_PICTURE, mask_pictures
from gepoc.errors import GepocError

FROM_PLACE = ("instance", "plane", "position")
FROM_HEADER = (
    *("units", "format", "uid", "series", "study", "patient_id"),
    *("vendor", "thickness", "kernel", "posture", "sex", "age", "burned_in"),
)


@dataclass(frozen=True, eq=False)
class Slices(ColumnTable):
    path: np.ndarray  # relative to the root, with forward slashes
    frame: np.ndarray  # from 0
    scan: np.ndarray
    # As in `Place`.
    instance: np.ndarray
    plane: np.ndarray
    position: np.ndarray
    # As in `Header`. `patient_id` is the file's own tag, whatever names the patient.
    units: np.ndarray
    format: np.ndarray
    uid: np.ndarray
    series: np.ndarray
    study: np.ndarray
    patient_id: np.ndarray
    vendor: np.ndarray
    thickness: np.ndarray
    kernel: np.ndarray
    posture: np.ndarray
    sex: np.ndarray
    age: np.ndarray
    burned_in: np.ndarray
    # Of the pixels, whatever the file's name or compression; None until they are decoded.
    digest: np.ndarray
    blank: np.ndarray  # whether decoding has shown one value, or nothing but air

    @classmethod
    def of_lists(cls, lists: Mapping[str, Sequence[Any]]) -> Self:
        columns = {name: objects(values) for name, values in lists.items()}
        for name, kind in (("frame", int), ("burned_in", bool), ("blank", bool)):
            columns[name] = columns[name].astype(kind)
        return cls(**columns)

    @classmethod
    def of_entries(cls, entries: Sequence[Entry]) -> Self:
        sources = (
            *("path", "frame", "scan"),
            *(f"place.{name}" for name in FROM_PLACE),
            *(f"header.{name}" for name in FROM_HEADER),
        )
        lists = {name.rpartition(".")[2]: list(map(attrgetter(name), entries)) for name in sources}
        return cls.of_lists(
            lists | {"digest": [None] * len(entries), "blank": [False] * len(entries)}
        )

    @property
    def is_ct(self) -> np.ndarray:
        """The others are pictures, which came in a window of their own."""
        return self.units == Units.HOUNSFIELD

    @property
    def is_of_a_volume(self) -> np.ndarray:
        return self.scan == self.path

    def all_as_ct(self) -> Self:
        return replace(self, units=objects([Units.HOUNSFIELD] * len(self)))

    def anatomical_order(self, patients: Sequence[str]) -> list[int]:
        """Patient by patient and scan by scan, from the feet to the head."""

        def place(row: int) -> tuple[Any, ...]:
            numbers = (np.inf if n is None else n for n in (self.position[row], self.instance[row]))
            return patients[row], self.scan[row], *numbers

        return sorted(range(len(self)), key=place)


def labelled_slices(
    files: Files, labels: Labels, data: DataSettings, checks: Checks
) -> tuple[Slices, list[Labelled]]:
    """The usable slices that have a label, and those labels under their classes' names."""
    both = list(zip(files.entries, labels.entries, strict=True))
    names = class_names(
        (given.label for entry, given in both if isinstance(given, Labelled) and not entry.reason),
        data.rename,
    )
    copies = _copies(both)
    masks = mask_pictures(
        {
            entry.path: given.label
            for entry, given in both
            if isinstance(given, Labelled) and entry.header.units == Units.GREY
        }
    )
    wanted, classes = [], []
    for entry, given in both:
        if entry.reason:
            checks.leave_out(entry.path, entry.reason)
        elif isinstance(given, Unlabelled):
            unreadable = entry.header.problem and "unreadable, and not labelled"
            checks.leave_out(entry.path, unreadable or given.reason)
        elif not (name := names[given.label]):
            checks.leave_out(entry.path, "left out by data.rename")
        elif entry.path in copies:
            checks.leave_out(entry.path, COPY)
        elif entry.path in masks:
            checks.leave_out(entry.path, MASK_PICTURE)
        elif _is_readable(entry, checks):
            wanted.append(entry)
            classes.append(given._replace(label=name))
    check_guessed_patients(wanted, classes, labels.names_patients, data.check_patients, checks)
    checks.problem(
        "The names of these classes are not UTF-8, so no table or report can show them. Rename "
        "their folders:",
        (
            ascii(name)
            for name in set(names.values())
            if name and re.search("[\ud800-\udfff]", name)
        ),
    )
    hint = " Use a folder for each class, or a table as data.labels."
    return _at_least_one(wanted, files, checks, hint), classes


def _copies(both: list[tuple[Entry, Labelled | Unlabelled]]) -> set[str]:
    """Their pixels need not show it: a prone scan is turned over as a volume, but not as DICOM."""
    if not any(entry.header.is_volume for entry, _ in both):
        return set()
    labelled = [
        (e, given.label) for e, given in both if isinstance(given, Labelled) and not e.reason
    ]
    labels = defaultdict(set)
    for entry, label in labelled:
        labels[entry.scan].add(label)
    converted = converted_volumes(entry for entry, _ in labelled)
    return {path for path, series in converted.items() if labels[path] == labels[series]}


def unlabelled_slices(files: Files, checks: Checks) -> tuple[Slices, list[str | None]]:
    """Every usable slice, and its patient."""
    wanted = []
    for entry in files.entries:
        if entry.reason:
            checks.leave_out(entry.path, entry.reason)
        elif _is_readable(entry, checks):
            wanted.append(entry)
    return _at_least_one(wanted, files, checks, ""), [entry.patient for entry in wanted]


def _is_readable(entry: Entry, checks: Checks) -> bool:
    if entry.header.problem:
        checks.bad_files({entry.path: entry.header.problem})
    return not entry.header.problem


def _at_least_one(entries: list[Entry], files: Files, checks: Checks, hint: str) -> Slices:
    if not entries:
        checks.raise_problems()
        left_out = f" Left out: {listing(checks.left_out)}." if checks.left_out else ""
        raise GepocError(f"No usable slices in {files.root}.{left_out}{hint}")
    return Slices.of_entries(entries)
