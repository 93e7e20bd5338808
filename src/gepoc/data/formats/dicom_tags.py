"""Reads a tag's text or numbers, quickly and whatever it holds."""

import math
from typing import Any

from pydicom import Dataset
from pydicom.datadict import keyword_dict
from pydicom.multival import MultiValue


def has(dataset: Dataset, keyword: str) -> bool:
    """`keyword in dataset` first tries to read the keyword as a number, which is slow."""
    return keyword_dict[keyword] in dataset


def frame_tags(dataset: Dataset, frame: int, macro: str) -> Dataset:
    """Where a frame's tags are: in its own functional group, the shared one, or at the top."""
    for tag, position in ((0x52009230, frame), (0x52009229, 0)):
        if tag in dataset and position < len(groups := dataset[tag].value):  # noqa: SIM102
            if items := groups[position].get(macro):
                return items[0]
    return dataset


def _values(dataset: Dataset, keyword: str) -> list[Any]:
    """The values of a tag that is stored as text."""
    element = dataset.get_item(keyword_dict[keyword])
    if element is None:
        return []
    # pydicom's conversion takes ten times as long, and only other character sets need it.
    raw = element.value
    if isinstance(raw, bytes) and raw.isascii() and b"\x1b" not in raw:
        return raw.decode().rstrip("\0 ").split("\\")
    value = dataset.get(keyword)
    return [] if value is None else list(value) if isinstance(value, MultiValue) else [value]


def text(dataset: Dataset, keyword: str) -> str:
    return "\\".join(map(str, _values(dataset, keyword))).strip()


def numbers(dataset: Dataset, keyword: str, count: int) -> list[float]:
    """A tag's `count` finite numbers, or none if it holds anything else."""
    try:
        found = [float(value) for value in _values(dataset, keyword)]
    except (TypeError, ValueError):
        return []
    return found if len(found) == count and all(map(math.isfinite, found)) else []
