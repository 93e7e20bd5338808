"""Gives each scan its masks, and finds the slices that they mark."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks, listing
from gepoc.data.copies import converted_volumes
from gepoc.data.files import Entry, Files
from gepoc.data.masks.finding import MaskFile, find_masks
from gepoc.data.masks.pairing import OTHER_SPACE, Owners, segment_name
from gepoc.data.masks.task import ALL, Measured, Task, measured
from gepoc.data.volume_names import CHANNEL, stem
from gepoc.io.process_pool import ProcessPool


class Marker:
    def __init__(
        self,
        files: Files,
        scans: Mapping[str, list[Entry]],
        data: DataSettings,
        checks: Checks,
    ) -> None:
        self._files, self._scans, self._data, self._checks = files, scans, data, checks
        self._copies = converted_volumes(entry for own in scans.values() for entry in own)

    def title(self, scan: str) -> str:
        """What a message calls it."""
        first = self._scans[scan][0]
        if first.header.is_volume or len(self._scans[scan]) == len(first.header.frames):
            return first.path
        return f"the series of {first.path}"

    def measure(self, wanted: Collection[str], processes: ProcessPool) -> dict[str, Measured]:
        """Those of the wanted scans that have masks."""
        paired = self._pair(wanted, processes)
        # A series and the volume made of it need only one mask between them.
        for pair in self._copies.items():
            for one, other in (pair, pair[::-1]):
                paired[one] = paired[one] or paired[other]
        scans = [scan for scan in wanted if paired[scan]]
        results = self._measured([(scan, paired[scan]) for scan in scans], processes)
        self._checks.problem(
            "These masks cannot be used. Correct them, or leave them out of data.masks:",
            (result.problem for result in results if result.problem),
        )
        self._check_segments(results)
        return dict(zip(scans, results, strict=True))

    def _pair(self, wanted: Collection[str], processes: ProcessPool) -> dict[str, list[MaskFile]]:
        assert self._data.masks
        masks = find_masks(self._data.masks, self._files, processes, self._checks)
        owners = Owners({scan: own[0] for scan, own in self._scans.items()}, masks)
        paired, orphans, doubts, foreign, strays = defaultdict(list), [], [], [], 0
        for mask in masks:
            objections = {scan: owners.objection(mask, scan) for scan in owners.candidates(mask)}
            scans = [scan for scan, objection in objections.items() if not objection]
            if not scans and not owners.uids_hold and OTHER_SPACE in objections.values():
                scans, strays = list(objections), strays + 1
            elif not scans and objections:
                foreign.append((mask.name, *min(objections.items())))
                continue
            scans = [
                scan
                for scan in scans
                if self._copies.get(scan) not in scans or self._copies[scan] not in wanted
            ]
            if _are_several(scans):
                scans = self._best_fits(mask, scans, processes)
            if not scans:
                orphans.append(mask.name)
            elif _are_several(scans := [scan for scan in scans if scan in wanted] or scans[:1]):
                doubts.append(f"{mask.name}: {' or '.join(map(self.title, scans[:3]))}")
            for scan in scans:
                paired[scan].append(mask)
        self._checks.problem(
            "Neither their names nor their places tell which scan these masks were drawn on. Name "
            "each after its scan, or list the scans to use in a table, as data.labels:",
            doubts,
        )
        self._note_foreign(foreign, {scan for scan in wanted if not paired[scan]})
        if strays:
            self._checks.warnings.append(
                f"{strays:,} mask(s) cite another frame of reference than their patient's scan, "
                "and were used all the same. If they were drawn on other scans, such as MR, the "
                "labels are wrong."
            )
        if self._data.unmasked == "negative":
            self._checks.problem(
                "No scan was found for these masks, so one that counts as negative may be theirs. "
                "Name each after its scan, or leave it out of data.masks:",
                orphans,
            )
        elif orphans:
            self._checks.warnings.append(f"No scan was found for {len(orphans):,} mask(s).")
        return paired

    def _note_foreign(self, foreign: list[tuple[str, str, str | None]], unmasked: set[str]) -> None:
        """`foreign` has each mask's name, its likeliest scan and what speaks against that."""
        self._checks.problem(
            "These masks seem to be of other scans, and their patients have no other mask. If so, "
            "leave them out of data.masks. If not, correct their FrameOfReferenceUID or name:",
            (
                f"{name} {objection} {self.title(scan)}"
                for name, scan, objection in foreign
                if scan in unmasked and self._data.unmasked != "skip"
            ),
        )
        if foreign:
            self._checks.warnings.append(
                f"{len(foreign):,} mask(s) are of another frame of reference, phase or visit than "
                "their patients' scans, and were not used."
            )

    def _best_fits(self, mask: MaskFile, scans: list[str], processes: ProcessPool) -> list[str]:
        results = self._measured([(scan, [mask]) for scan in scans], processes)
        fits = [(not result.problem, result.is_on_the_grid) for result in results]
        best = [scan for scan, fit in zip(scans, fits, strict=True) if fit == max(fits)]
        return best if max(fits)[0] else best[:1]  # whose misfit is then reported

    def _measured(
        self, pairs: list[tuple[str, list[MaskFile]]], processes: ProcessPool
    ) -> list[Measured]:
        files, tasks = self._files, []
        for scan, masks in pairs:
            entries = self._scans[scan]
            thickness = entries[0].header.thickness
            stamps = dict.fromkeys(files.stamps[entry.path] for entry in entries)
            tasks.append(
                Task(
                    str(files.root),
                    self.title(scan),
                    [(entry.path, entry.frame) for entry in entries],
                    abs(float(thickness.split()[0])) if thickness else None,
                    [(str(m.path), m.name, segment_name(m, entries[0])) for m in masks],
                    self._data.segments or (ALL,),
                    [*stamps, *(mask.stamp for mask in masks)],
                )
            )
        return measured(tasks, files.cache_dir, processes)

    def _check_segments(self, results: list[Measured]) -> None:
        counts = Counter(name for result in results for name in result.found)
        found = f"The masks hold these, in so many scans: {_listing(counts)}."
        if self._data.segments is None:
            values = [name for name in counts if name.isdecimal() and name != "255"]
            names = {name for result in results for name in result.names}
            if max(len(values), len(names)) > 1 or any(len(result.found) > 1 for result in results):
                self._checks.problem(
                    f"{found} Choose the finding by name or value, as in data.segments=2 or "
                    "data.segments=[tumour,cyst], or take any with data.segments=all."
                )
        elif counts:
            taken = {ALL}.union(*(result.taken for result in results))
            if missing := [name for name in self._data.segments if name not in taken]:
                self._checks.problem(f"No mask has data.segments={missing[0]}. {found}")


def _listing(counts: Counter[str]) -> str:
    return listing({f"{name} in": count for name, count in counts.most_common()})


def _are_several(scans: list[str]) -> bool:
    """nnU-Net's channels of a case share its mask."""
    return len({CHANNEL.sub("", stem(scan)) for scan in scans}) > 1
