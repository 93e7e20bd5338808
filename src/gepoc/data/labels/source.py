"""The interface of every source of labels."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks
from gepoc.data.files import Files


class Labelled(NamedTuple):
    label: str
    patient: str | None  # None if unknown
    # What else the source says of it, under the names that `report.subgroups` asks for.
    traits: tuple[tuple[str, str], ...] = ()


class Unlabelled(NamedTuple):
    reason: str  # in words fit for a report


@dataclass(frozen=True)
class Labels:
    entries: list[Labelled | Unlabelled]  # one for each entry of the files
    # What the labels stand under, such as a column's name. It can invert their meaning.
    heading: str = ""
    names_patients: bool = False  # rather than leaving them to the files


class LabelSource(ABC):
    def __init__(self, data: DataSettings, checks: Checks, traits: Sequence[str]) -> None:
        """Made before the files are indexed, so that a mistake of its own need not wait."""
        self._data, self._checks, self._traits = data, checks, traits

    @staticmethod
    @abstractmethod
    def applies(data: DataSettings) -> bool:
        """Whether these settings ask for it."""

    @abstractmethod
    def label(self, files: Files) -> Labels:
        """Labels as the user spelled them."""
