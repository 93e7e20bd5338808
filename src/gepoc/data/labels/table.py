"""Labels from a table, whose rows pick slices by path, UID, series, study or patient."""

from collections import Counter
from collections.abc import Collection, Sequence

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks
from gepoc.data.files import Entry, Files
from gepoc.data.ids import is_missing
from gepoc.data.labels.classes import class_key
from gepoc.data.labels.columns import named_columns
from gepoc.data.labels.doubts import check_reading
from gepoc.data.labels.matching import RowMatcher
from gepoc.data.labels.rows import Row, read_labels
from gepoc.data.labels.scope import NoMatch
from gepoc.data.labels.source import Labelled, Labels, LabelSource, Unlabelled
from gepoc.data.root import data_root


class TableLabels(LabelSource):
    def __init__(self, data: DataSettings, checks: Checks, traits: Sequence[str]) -> None:
        super().__init__(data, checks, traits)
        assert data.labels is not None
        beside_images = data_root(data) / data.labels
        path = beside_images if beside_images.exists() and not data.labels.exists() else data.labels
        self._table = read_labels(path, data, checks, self._traits)
        self._renamed = {class_key(old): new or "" for old, new in (data.rename or {}).items()}

    @staticmethod
    def applies(data: DataSettings) -> bool:
        return data.labels is not None

    def label(self, files: Files) -> Labels:
        picked, narrowed = self._match_rows(files)
        # Damage can hide the very tag by which a row would have picked the file.
        unknown = sum(bool(e.header.problem) and e.header.format is None for e in files.entries)
        if unknown and self._table.picker != "path":
            self._checks.warnings.append(
                f"{unknown:,} unreadable file(s) may belong to labelled series."
            )

        repeats = _second_passes(files.entries, picked, narrowed)

        def labelled(position: int, entry: Entry) -> Labelled | Unlabelled:
            if row := picked.get(position):
                return Labelled(row.label, self._patient(entry, row), row.traits)
            if not (row := narrowed.get(position)):
                return Unlabelled("not in the label table")
            if self._data.outside_range and position not in repeats:
                return Labelled(self._data.outside_range, self._patient(entry, row), row.traits)
            return Unlabelled("outside the labelled range")

        heading = self._data.columns.label or self._table.roles.get("label", "")
        entries = [labelled(*each) for each in enumerate(files.entries)]
        return Labels(entries, heading, names_patients="patient" in self._table.roles)

    def _patient(self, entry: Entry, row: Row) -> str | None:
        if "patient" not in self._table.roles or self._data.patient_folder is not None:
            return entry.patient
        name = row.ids.patient
        # `NA` is an id only where the files bear it too.
        if is_missing(name) and name not in (entry.patient, *entry.path.split("/")):
            return None
        return name

    def _class(self, row: Row) -> str:
        return class_key(self._renamed.get(class_key(row.label), row.label))

    def _match_rows(self, files: Files) -> tuple[dict[int, Row], dict[int, Row]]:
        """By entry: the row that picks it, and the row whose range narrows its series."""
        table, checks = self._table, self._checks
        roots = [files.root, (self._data.root or files.root).absolute()]
        matcher = RowMatcher(files.entries, table, roots, named_columns(self._data))
        picked: dict[int, Row] = {}
        narrowed: dict[int, Row] = {}
        faults, conflicts, matches, overhanging = [], [], [], 0
        for row in table.rows:
            try:
                scope = matcher.find(row.ids)
                if not scope.is_one_image:
                    matches.append((row, scope))
                inside = scope.within(row)
            except NoMatch as fault:
                faults.append(f"row {row.number}: {fault}")
                continue
            if row.ranges and len(scope.positions) > 1:
                narrowed.update(dict.fromkeys(scope.positions, row))
                overhanging += scope.overhangs(row)
            for position in inside:
                if (other := picked.setdefault(position, row)) is row:
                    continue
                same_class = self._class(other) == self._class(row)
                if not same_class or other.ids.patient != row.ids.patient:
                    what = "patients" if same_class else "labels"
                    conflicts.append(
                        f"rows {other.number} and {row.number}: two {what} for {row.ids}"
                    )

        checks.problem(
            f"These rows of {table.name} match no slices under {files.root}. Correct them, or say "
            "how rows pick slices with data.columns or data.path_template:",
            faults,
        )
        checks.problem(f"These rows of {table.name} conflict; keep one of each:", conflicts)
        check_reading(table, matches, self._data.columns, self._class, checks)
        for column in matcher.idle_columns:
            checks.warnings.append(
                f"The table's column {column} names nothing in the files, so it was not used."
            )
        if any(files.entries[position].header.is_volume for position in narrowed):
            checks.warnings.append(
                "The table's slice numbers were counted from 1 at the foot end of each volume, "
                "however it is stored. Check them on the contact sheet of `gepoc inspect`."
            )
        if overhanging:
            checks.warnings.append(
                f"{overhanging} row(s) give a range that runs past the instance numbers of the "
                "series."
            )
        if self._data.masks and narrowed:
            checks.problem(
                f"Both data.masks and the ranges in {table.name} say which slices are meant. "
                "Remove the ranges, or add data.columns.slices=none."
            )
        if self._data.outside_range and not (narrowed or faults or self._data.masks):
            checks.problem("data.outside_range is set, but no row gives a range of slices.")
        return picked, narrowed


def _second_passes(
    entries: list[Entry], picked: Collection[int], narrowed: Collection[int]
) -> set[int]:
    """Those at a place that a range covers, as in a later phase. They show its finding too."""
    places = {at: (entries[at].scan, entries[at].place.position) for at in narrowed}
    # An anonymiser may give all of a scan's slices one position.
    distinct = Counter(scan for scan, _ in set(places.values()))
    covered = {place for at, place in places.items() if at in picked and place[1] is not None}
    return {at for at, place in places.items() if place in covered and distinct[place[0]] > 1}
