"""The interface of a mask's file, and how the settings choose among its segments."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from gepoc.data.formats.volumes import Segment
from gepoc.data.masks.shapes import Block, Contours
from gepoc.data.masks.stack import Stack
from gepoc.data.masks.task import ALL


class Choice(NamedTuple):
    """One entry of `data.segments`: a value, a name, which may have wildcards, or `all`."""

    text: str

    @property
    def is_a_value(self) -> bool:
        return self.text.isdecimal()

    def takes_name(self, name: str) -> bool:
        own, name = (re.sub(r"[\s_]+", " ", each.casefold()).strip() for each in (self.text, name))
        return own in (ALL, name) or fnmatchcase(name, own)

    def takes(self, segment: Segment) -> bool:
        return int(self.text) == segment.value if self.is_a_value else self.takes_name(segment.name)


class Mask(ABC):
    # Whether it lists its segments. If not, each value is one, and one that it lacks is empty.
    has_names = True

    @abstractmethod
    def segments(self) -> list[Segment]: ...

    @abstractmethod
    def shapes(self, segments: Sequence[Segment], stack: Stack) -> Iterator[Block | Contours]: ...

    def is_on_the_grid(self, stack: Stack) -> bool:
        """Raises `Misfit` if its header alone shows that it belongs elsewhere."""
        return False
