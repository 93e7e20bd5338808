"""Finds the slices that a row's ids pick: one id finds them, and the others narrow them down."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from gepoc.data.files import Entry
from gepoc.data.ids import is_missing
from gepoc.data.labels.columns import PICKERS, SERIES_NAMES
from gepoc.data.labels.lookup import Names, Paths, loose, normal, positions_by
from gepoc.data.labels.rows import Ids, LabelTable
from gepoc.data.labels.scope import NoMatch, Scope, unit
from gepoc.data.volume_names import case_names
from gepoc.io.tables import find_column

NARROWING = ("study", "series", "uid")
PLURAL = {"study": "studies", "series": "series", "uid": "images"}
WHAT_TO_GIVE = {
    "study": "the StudyInstanceUID or accession number",
    "series": "the SeriesInstanceUID or SeriesNumber",
    "uid": "the SOPInstanceUID",
}


def tags(entry: Entry, role: str) -> tuple[str | None, ...]:
    """What its header calls its study, series or image: the UID, and perhaps a local name."""
    header = entry.header
    if role == "study":
        return header.study, header.accession
    return (entry.scan, header.series_number) if role == "series" else (header.uid,)


def folders(entry: Entry) -> list[str]:
    """Those that could be named after its study or series, loosely spelled."""
    names, patient = list(map(loose, entry.path.split("/")[:-1])), loose(entry.patient or "")
    names = names[names.index(patient) + 1 :] if patient in names else names
    return [*names, *map(loose, case_names(entry.path))] if entry.header.is_volume else names


class RowMatcher:
    def __init__(
        self, entries: list[Entry], table: LabelTable, roots: list[Path], named: Collection[str]
    ) -> None:
        """`named` holds the roles whose columns the config names."""
        self._entries, self._table, self._roots, self._named = entries, table, roots, named
        self._scopes: dict[Ids, Scope] = {}
        self._uids: dict[str, dict[str, list[int]]] = {}
        self._idle: dict[str, bool] = {}
        self._narrowing = [role for role in NARROWING if role in table.roles]

    def find(self, ids: Ids) -> Scope:
        if ids not in self._scopes:
            self._scopes[ids] = self._find(ids)
        return self._scopes[ids]

    @property
    def idle_columns(self) -> list[str]:
        """Those that were set aside, as no cell of theirs names anything in the files."""
        return [self._table.roles[role] for role, is_idle in self._idle.items() if is_idle]

    def _find(self, ids: Ids) -> Scope:
        anchor, found = self._anchor(ids)
        is_file = anchor == "uid" or (anchor == "path" and self._paths.names_a_file(ids.path))
        for role in [] if is_file else self._narrowing:
            if role != anchor:
                found = self._narrowed(found, ids, role, anchor)
        if not (usable := self._usable(found)):
            raise NoMatch(f"{ids} is no usable slice ({self._entries[found[0]].reason})")
        return Scope(self._entries, usable, names_a_file=is_file)

    def _anchor(self, ids: Ids) -> tuple[str, list[int]]:
        """The surest of the ids that finds anything, and what it finds."""
        if self._table.picker == "path":
            if found := self._paths.find(ids.path):
                return "path", found
            raise _not_found(f"path {ids.path}", self._paths.near_misses(ids.path))
        for role in ["uid"] if self._table.picker == "uid" else ["series", "study"]:
            if (cell := getattr(ids, role)) and (found := self._by_uid(role).get(normal(cell), [])):
                return role, found
        if self._table.picker == "uid":
            raise _not_found(f"uid {ids.uid}", [])
        if found := self._patients.find(ids.patient):
            return "patient", found
        # Where the table's patients are the files', a local name must be one of that patient's.
        if not self._knows_patients and (found := self._by_local_name(ids)):
            return "name", found
        raise self._why_unmatched(ids)

    def _why_unmatched(self, ids: Ids) -> NoMatch:
        near = self._patients.near_misses(ids.patient)
        if not near and (level := self._folder_levels.get(loose(ids.patient))):
            fault = _not_found(f"patient {ids.patient}", [])
            return NoMatch(f"{fault}, but a folder has that name: add data.patient_folder={level}")
        given = [(role, cell) for role, cell in zip(PICKERS, ids, strict=True) if cell]
        if ids.patient and self._knows_patients:
            given = given[-1:]
        return _not_found(" or the ".join(map(" ".join, given)), near)

    def _narrowed(self, found: list[int], ids: Ids, role: str, anchor: str) -> list[int]:
        cell = getattr(ids, role)
        is_as_specific = anchor in PICKERS[: PICKERS.index(role)]
        if is_as_specific and not self._has_several(found, role):
            return found
        if named := self._called(cell, found, role):
            # One order, and so one accession number, can cover several studies of a patient.
            patients = {self._entries[position].patient for position in named}
            if self._has_several(named, role) and (role != "study" or len(patients) > 1):
                more = "a study column, or " if role == "series" else ""
                raise NoMatch(
                    f"several {PLURAL[role]} are called {cell}; give {more}the {role}'s UID"
                )
            return named
        says_nothing = is_missing(cell) or self._is_idle(role)
        if not self._has_several(found, role) and not says_nothing:
            raise NoMatch(f"{ids} has no {role} {cell}")
        if not self._has_several(found, role) or (role == "uid" and says_nothing):
            return found
        raise NoMatch(
            f"{ids} has several {PLURAL[role]}, and none is called {cell!r}; give "
            f"{WHAT_TO_GIVE[role]}, or data.columns.{role}=none if the labels hold for them all"
        )

    def _called(self, cell: str, positions: list[int], role: str) -> list[int]:
        if not (name := loose(cell)):
            return []
        entries = [(position, self._entries[position]) for position in positions]
        by_tag = [at for at, e in entries if any(t and loose(t) == name for t in tags(e, role))]
        return by_tag or [at for at, e in entries if role != "uid" and name in folders(e)]

    def _is_idle(self, role: str) -> bool:
        """A column such as `study` may name a trial, or hold ids that the export has lost."""
        if role in self._named or find_column(SERIES_NAMES, self._table.roles[role]):
            return False
        if role not in self._idle:
            cells = {loose(getattr(row.ids, role)) for row in self._table.rows}
            known = {loose(tag) for entry in self._entries for tag in tags(entry, role) if tag}
            self._idle[role] = cells.isdisjoint(known.union(*map(folders, self._entries)))
        return self._idle[role]

    def _has_several(self, positions: list[int], role: str) -> bool:
        usable = self._usable(positions)
        if role == "uid" or not usable:
            return len({unit(self._entries[position], "uid") for position in usable}) > 1
        return Scope(self._entries, usable, names_a_file=False).has_several(role)

    def _usable(self, positions: list[int]) -> list[int]:
        return [position for position in positions if not self._entries[position].reason]

    def _by_uid(self, role: str) -> dict[str, list[int]]:
        if role not in self._uids:
            uids = (tags(entry, role)[0] for entry in self._entries)
            self._uids[role] = positions_by(uid and normal(uid) for uid in uids)
        return self._uids[role]

    def _by_local_name(self, ids: Ids) -> list[int]:
        return self._local_names.get(loose(ids.study)) or self._local_names.get(
            loose(ids.series), []
        )

    @cached_property
    def _local_names(self) -> dict[str, list[int]]:
        """Accession numbers and folders' names. A SeriesNumber alone says too little."""
        names: dict[str, list[int]] = {}
        for position, entry in enumerate(self._entries):
            for name in {loose(entry.header.accession or ""), *folders(entry)} - {""}:
                names.setdefault(name, []).append(position)
        return names

    @cached_property
    def _folder_levels(self) -> dict[str, int]:
        paths = {entry.path.rpartition("/")[0] for entry in self._entries} - {""}
        return {loose(name): at for path in paths for at, name in enumerate(path.split("/"), 1)}

    @cached_property
    def _paths(self) -> Paths:
        return Paths(self._entries, (row.ids.path for row in self._table.rows), self._roots)

    @cached_property
    def _patients(self) -> Names:
        positions = positions_by(e.patient and normal(e.patient) for e in self._entries)
        # A guess may have cut the name that the table knows a volume by.
        guessed = positions_by(e.path if e.is_guessed else None for e in self._entries)
        by_name: dict[str, list[int]] = {}
        for path, own in guessed.items():
            for name in case_names(normal(path)):
                by_name.setdefault(name, []).extend(own)
        positions = by_name | positions
        return Names(positions, (row.ids.patient for row in self._table.rows))

    @cached_property
    def _knows_patients(self) -> bool:
        return any(self._patients.find(row.ids.patient) for row in self._table.rows)


def _not_found(what: str, near: list[str]) -> NoMatch:
    hint = f" (near misses: {', '.join(near)})" if near else ""
    return NoMatch(f"no file has the {what}{hint}")
