"""Finds files by what a table calls them, allowing for how spreadsheets and people respell it."""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from gepoc.data.checks import MOST_EXAMPLES
from gepoc.data.files import Entry
from gepoc.data.ids import id_spelling
from gepoc.data.volume_names import CHANNEL, SUFFIX, stem

NEAREST = 3


def normal(text: str) -> str:
    # macOS stores accents decomposed, and Windows writes paths with backslashes.
    return unicodedata.normalize("NFC", text).replace("\\", "/")


@lru_cache(2**16)
def loose(text: str) -> str:
    """What `063`, `63` and `63.0` have in common."""
    return id_spelling(re.sub(r"^(\d+)\.0+$", r"\1", unicodedata.normalize("NFKC", normal(text))))


def positions_by(keys: Iterable[str | None]) -> dict[str, list[int]]:
    positions = defaultdict(list)
    for position, key in enumerate(keys):
        if key:
            positions[key].append(position)
    return dict(positions)


class Names:
    """The entries under each name, for a table that has the given cells."""

    def __init__(self, positions: dict[str, list[int]], cells: Iterable[str]) -> None:
        self._positions, self._cells = positions, set(map(self._exact, cells))

    def find(self, cell: str) -> list[int]:
        """Under another spelling too, if only one name can be meant and no other cell means it."""
        if found := self._positions.get(self._exact(cell)):
            return found
        meant = self._meanings.get(self._exact(cell), [])
        return self._positions[meant[0]] if len(meant) == self._claims[_first(meant)] == 1 else []

    def near_misses(self, cell: str) -> list[str]:
        return self._meanings.get(self._exact(cell), [])[:NEAREST]

    def _exact(self, cell: str) -> str:
        return normal(cell)

    def _readings(self) -> Iterator[dict[str, list[str]]]:
        """Each way to read the cells, from the likeliest: the names under each loose spelling."""
        yield _grouped(self._positions, lambda name: [name])

    @cached_property
    def _meanings(self) -> dict[str, list[str]]:
        # One reading for the whole table, or a missing file's row could find another file.
        for names in self._readings():
            if meanings := {c: names[loose(c)] for c in self._cells if loose(c) in names}:
                return meanings
        return {}

    @cached_property
    def _claims(self) -> Counter[str]:
        return Counter(map(_first, self._meanings.values()))


class Paths(Names):
    """Files and folders. A path may lack its extension, or the folders that it starts with."""

    def __init__(self, entries: list[Entry], cells: Iterable[str], roots: list[Path]) -> None:
        self._roots = [normal(root.as_posix()) + "/" for root in roots]
        self._entries, self._hints = entries, 0
        self._files = positions_by(normal(entry.path) for entry in entries)
        self._folders: dict[str, list[int]] = defaultdict(list)
        for path, positions in self._files.items():
            while path := path.rpartition("/")[0]:
                self._folders[path] += positions
        super().__init__(self._files | self._folders, cells)

    def names_a_file(self, cell: str) -> bool:
        path = self._exact(cell)
        return (path if path in self._positions else self._meanings[path][0]) in self._files

    def near_misses(self, cell: str) -> list[str]:
        self._hints += 1
        if self._hints > MOST_EXAMPLES:  # no more are shown, and each takes a search
            return []
        tails = _tails(loose(_stem(self._exact(cell))))
        alike = {
            name: len(set(_tails(loose(_stem(name)))).intersection(tails))
            for name in self._by_last_part.get(tails[-1], [])
        }
        best = max(alike.values(), default=0)
        return [name for name in alike if alike[name] == best][:NEAREST]

    @cached_property
    def _by_last_part(self) -> dict[str, list[str]]:
        return _grouped(self._positions, lambda name: [posixpath.basename(_stem(name))])

    def _exact(self, cell: str) -> str:
        path = posixpath.normpath(normal(cell))
        return next((path[len(root) :] for root in self._roots if path.startswith(root)), path)

    def _readings(self) -> Iterator[dict[str, list[str]]]:
        files = [name for name, at in self._files.items() if not self._entries[at[0]].reason]
        masks = {at[0] for at in self._files.values() if self._entries[at[0]].header.is_mask}
        # A folder of masks may be named after its case.
        folders = [name for name, at in self._folders.items() if not masks.issuperset(at)]

        def spellings(name: str) -> list[str]:
            if name not in self._files:
                return [name]
            return [
                name,
                _stem(name),
                CHANNEL.sub("", _stem(name)) if SUFFIX.search(name) else name,
            ]

        yield _grouped([*files, *folders], spellings)
        yield _grouped(folders, _tails)
        yield _grouped(files, lambda name: [t for each in spellings(name) for t in _tails(each)])


def _grouped(names: Iterable[str], spell: Callable[[str], list[str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        for spelling in set(map(loose, spell(name))):
            groups[spelling].append(name)
    return dict(groups)


def _first(names: list[str]) -> str:
    return names[0] if names else ""


def _stem(path: str) -> str:
    """The end of a UID is no extension."""
    return stem(path) if SUFFIX.search(path) else re.sub(r"\.\d*[a-zA-Z]\w*$", "", path)


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
