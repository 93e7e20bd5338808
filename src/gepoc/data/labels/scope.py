"""The slices that a row's ids pick, and the part of them that its range keeps."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from gepoc.data.files import Entry
from gepoc.data.labels.rows import Row


class NoMatch(Exception):
    pass


def unit(entry: Entry, role: str) -> str:
    """Which study, series or image it belongs to."""
    if role == "uid":
        return entry.path
    return entry.header.study or entry.scan if role == "study" else entry.scan


class Scope:
    def __init__(self, entries: list[Entry], positions: list[int], *, names_a_file: bool) -> None:
        self.positions = positions
        self.entries = [entries[position] for position in positions]
        # Such a row has already said which slice it means.
        self.is_one_image = names_a_file and not self.entries[0].is_multiframe

    def has_several(self, role: str) -> bool:
        # One from each series, as an anonymiser may give every file a study of its own.
        return len({unit(entry, role) for entry in self.one_of_each_scan}) > 1

    @cached_property
    def one_of_each_scan(self) -> list[Entry]:
        return list({each.scan: each for each in self.entries if not each.header.problem}.values())

    @cached_property
    def instances(self) -> np.ndarray:
        return np.array([entry.place.instance for entry in self.entries], float)

    def within(self, row: Row) -> list[int]:
        if not row.ranges or self.is_one_image:
            return self.positions
        if self._obstacle:
            raise NoMatch(f"{row.ids} has {self._obstacle}")
        numbers = self.instances
        inside = np.any([(numbers >= low) & (numbers <= high) for low, high in row.ranges], axis=0)
        if not inside.any() and not self._is_damaged.all():
            ends = np.nanmin(numbers), np.nanmax(numbers)
            raise NoMatch(f"{row.ids} only has slices {ends[0]:g} to {ends[1]:g}")
        if repeated := self._repeated.intersection(numbers[inside].tolist()):
            raise NoMatch(
                f"{row.ids} has several slices numbered {min(repeated):g}, as when a series holds "
                "two acquisitions; pick them by path or SOPInstanceUID"
            )
        # A damaged file may lie in the range, so it counts as labelled and gets reported.
        return [self.positions[at] for at in np.flatnonzero(inside | self._is_damaged)]

    def overhangs(self, row: Row) -> bool:
        numbers = self.instances
        return any(low < numbers.min() or high > numbers.max() for low, high in row.ranges)

    @cached_property
    def _is_damaged(self) -> np.ndarray:
        return np.array([bool(entry.header.problem) for entry in self.entries])

    @cached_property
    def _obstacle(self) -> str | None:
        if self.has_several("series"):
            return "several series; add a series column for the range"
        if np.isnan(self.instances[~self._is_damaged]).any():
            return "slices with no instance number, so a range cannot apply"
        if len({entry.path for entry in self.entries if entry.is_multiframe}) > 1:
            return "several multi-frame files; pick one by its path"
        return None

    @cached_property
    def _repeated(self) -> set[int]:
        """The numbers that different images share. Copies of one are counted once later."""
        images = defaultdict(set)
        for entry in self.entries:
            image = entry.header.probe or entry.header.uid or entry.path
            images[entry.place.instance].add((image, entry.place.position))
        return {number for number, own in images.items() if number is not None and len(own) > 1}
