"""Labels from masks: a slice is positive where a mask marks it."""

from collections import defaultdict
from collections.abc import Sequence

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks
from gepoc.data.files import Entry, Files
from gepoc.data.formats.reader import AN_ARCHIVE, Units
from gepoc.data.labels.classes import NO, class_key, class_names, names_an_absence
from gepoc.data.labels.source import Labelled, Labels, LabelSource, Unlabelled
from gepoc.data.labels.table import TableLabels
from gepoc.data.masks.marking import Marker
from gepoc.io.process_pool import ProcessPool

POSITIVE, NEGATIVE = "positive", "negative"


class MaskLabels(LabelSource):
    """A table beside the masks picks the scans. If it has labels, a mask narrows its row as a
    range would."""

    def __init__(self, data: DataSettings, checks: Checks, traits: Sequence[str]) -> None:
        super().__init__(data, checks, traits)
        self._table = TableLabels(data, checks, traits) if data.labels else None

    @staticmethod
    def applies(data: DataSettings) -> bool:
        return data.masks is not None

    def label(self, files: Files) -> Labels:
        given = self._table.label(files) if self._table else Labels(list(map(_any, files.entries)))
        labels, places = list(given.entries), defaultdict(list)
        for at, entry in enumerate(files.entries):
            if entry.header.units == Units.HOUNSFIELD and not entry.reason:
                places[entry.scan].append(at)
            elif entry.header.units and isinstance(labels[at], Labelled):
                labels[at] = Unlabelled("picture, which a mask cannot be placed on")
        rows = {
            scan: row
            for scan, own in places.items()
            for at in own
            if isinstance(row := labels[at], Labelled)
        }
        scans = {scan: [files.entries[at] for at in own] for scan, own in places.items()}
        marker = Marker(files, scans, self._data, self._checks)
        with ProcessPool() as processes:
            results = marker.measure(rows, processes)
        marked = {scan for scan, result in results.items() if any(result.areas or ())}
        controls = self._controls(rows, marked)

        showing = {place for scan in marked for place in _places(scans[scan][0], rows[scan])}
        lacking, unmarked = [], []
        for scan, row in rows.items():
            result = results.get(scan)
            if row.label in controls or (result and result.problem):
                continue
            areas = result and result.areas
            is_assumed = not (areas or row.label) and self._data.unmasked == "negative"
            if is_assumed and not showing.isdisjoint(_places(scans[scan][0], row)):
                for at in places[scan]:
                    labels[at] = Unlabelled("scan without a mask, in a study with a finding")
                continue
            if not areas and not self._data.unmasked:
                held = f", whose masks hold {', '.join(result.found[:8])}" if result else ""
                lacking.append(marker.title(scan) + held)
            elif row.label and scan not in marked:
                unmarked += [f"{marker.title(scan)}: {row.label}"] * (self._data.unmasked != "skip")
                areas = None
            for number, at in enumerate(places[scan]):
                if isinstance(own := labels[at], Labelled):
                    labels[at] = self._label(own, areas[number] if areas else None)
        self._checks.problem(
            "These scans have no mask of the finding. If they do not show it, add "
            "data.unmasked=negative; to leave them out, data.unmasked=skip:",
            lacking,
        )
        self._checks.problem(
            "The table gives these scans a finding, but no mask marks it. Correct them, or leave "
            "them out with data.unmasked=skip:",
            unmarked,
        )
        if self._checks.failed:  # the classes are unknown, so later checks would only mislead
            both = zip(files.entries, labels, strict=True)
            self._checks.bad_files(
                {
                    e.path: e.header.problem
                    for e, own in both
                    if e.header.problem and isinstance(own, Labelled)
                }
            )
            self._checks.raise_problems()
        return Labels(labels, given.heading, given.names_patients)

    def _controls(self, rows: dict[str, Labelled], marked: set[str]) -> set[str]:
        """The table's labels that say there is nothing to mark, and so hold for whole scans."""
        names = class_names((row.label for row in rows.values() if row.label), self._data.rename)
        absences = {
            label
            for label, name in names.items()
            if not name or names_an_absence(name) or class_key(name) in NO
        }
        # Unless masks show otherwise: 0 and 1 may stand for benign and malignant.
        have_marks = {names.get(rows[scan].label) for scan in marked}
        return {label for label in absences if not names[label] or names[label] not in have_marks}

    def _label(self, row: Labelled, area: float | None) -> Labelled | Unlabelled:
        if area is None and (row.label or self._data.unmasked == "skip"):
            return Unlabelled("scan without a mask")
        if area and area > self._data.mask_area:
            return row._replace(label=row.label or POSITIVE)
        outside = self._data.outside_range or (None if row.label else NEGATIVE)
        return row._replace(label=outside) if outside else Unlabelled("not marked by a mask")


def _places(entry: Entry, row: Labelled) -> set[tuple[str | None, str]]:
    """What another reconstruction or phase of the same finding would share with it."""
    return {(row.patient, uid) for uid in (entry.header.study, entry.header.space) if uid}


def _any(entry: Entry) -> Labelled | Unlabelled:
    """A data set often lies beside the archive that it came in."""
    if entry.header.problem == AN_ARCHIVE and "/" not in entry.path:
        return Unlabelled("archive")
    return Labelled("" if entry.header.units else NEGATIVE, entry.patient)
