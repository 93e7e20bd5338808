"""Puts slices together as scans: a series, a volume, or one patient's folder of pictures."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks
from gepoc.data.cohort.columns import data_frame, objects
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices
from gepoc.data.files import Entry, Files
from gepoc.data.labels.source import Labelled, Labels
from gepoc.metrics.patients import patient_labels


class Scans(NamedTuple):
    slices: Slices  # the labelled ones in their own rows, then the rest of their scans
    rows: list[list[int]]  # of each scan, from the feet to the head


def gather(files: Files, slices: Slices, pool: Samples) -> Scans:
    """Whole scans, of which `pool` has a sample for each labelled slice."""
    # A folder or an anonymiser's series can hold several people.
    people = np.where(pool.has_patient, pool.person, -1).tolist()
    scans: dict[tuple[str, int], list[int]] = defaultdict(list)
    owners: dict[tuple[object, ...], set[int]] = defaultdict(set)
    entries = {(e.path, e.frame): e for e in files.entries if not (e.reason or e.header.problem)}
    for row, key in enumerate(zip(slices.path, slices.frame.tolist(), strict=True)):
        entry = entries.pop(key)
        scans[entry.scan, people[row]].append(row)
        owners[_kin(entry)].add(people[row])

    others = [entry for entry in entries.values() if len(owners.get(_kin(entry), ())) == 1]
    for row, entry in enumerate(others, len(slices)):
        (owner,) = owners[_kin(entry)]
        scans[entry.scan, owner].append(row)
    if others:
        theirs = Slices.of_entries(others)
        slices = Slices.pooled([slices, theirs.all_as_ct() if slices.is_ct.all() else theirs])
    return Scans(slices, [sorted(rows, key=partial(_place, slices)) for rows in scans.values()])


def check_evident(slices: Slices, pool: Samples, data: DataSettings, checks: Checks) -> None:
    """Only their folder says which pictures make up a scan, and it must not go by the label."""
    if not (data.context or data.sample == "scan"):
        return
    is_picture = pd.isna(slices.series) & ~slices.is_of_a_volume
    checks.problem(
        "These pictures have no patient, so nothing says which of them make up a scan. Give "
        "data.patient_folder, or a patient column in data.labels:",
        slices.path[~pool.has_patient & is_picture],
    )
    if not data.check_patients:
        return
    names = objects(path.rpartition("/")[2] for path in slices.path)
    pictures = data_frame(person=pool.person, folder=slices.scan, label=pool.label, name=names)
    checks.problem(
        "These patients have pictures in several folders that differ in label. If that is one scan "
        "sorted by class, its pieces would give the label away: put it in one folder, and label it "
        "with a table. If each folder is a scan, add data.check_patients=false:",
        (
            ", ".join(own["folder"].unique())
            for _, own in pictures[is_picture].groupby("person")
            if own.groupby("folder")["label"].agg(frozenset).nunique() > 1
            # Names that recur are those of separate scans, unless sorting renumbered them.
            and (data.context or own["name"].is_unique)
        ),
    )


def as_samples(
    scans: Scans, pool: Samples, classes: Sequence[str], background: int | None, checks: Checks
) -> Samples:
    """A sample for each scan, whose class is its commonest finding."""
    slices = scans.slices
    rows = [_without_copies(own, slices, pool, checks) for own in scans.rows]
    labelled = [[row for row in own if row < len(pool)] for own in rows]
    checks.take_back(slices.path[len(pool) :])
    _warn_of_odd_names(rows, slices, checks)
    samples = replace(pool[[own[0] for own in labelled]], slices=objects(map(tuple, rows)))
    mixed = [own for own in labelled if len(set(pool.label[own])) > 1]
    if not mixed:
        return samples
    if background is None:
        checks.problem(
            "These scans have slices of several classes, and none of the classes is evidently the "
            "background. Give each scan one label, or name a class `normal` with data.rename:",
            (slices.path[own[0]] for own in mixed),
        )
        return samples
    checks.warnings.append(
        f"{len(mixed):,} scan(s) have slices of several classes. Each counts as its commonest "
        f"class other than {classes[background]}."
    )
    numbers = pd.Index(classes).get_indexer(pool.label[np.concatenate(labelled)])
    owners = np.repeat(np.arange(len(rows)), list(map(len, labelled)))
    findings = patient_labels(numbers, owners, len(classes), background)
    return replace(samples, label=objects(classes)[findings])


def without_dropped_labels(
    scans: Scans, pool: Samples, files: Files, labels: Labels, checks: Checks
) -> Scans:
    """A scan goes with any label that data.rename leaves out: the rest would call it normal."""
    given = zip(files.entries, labels.entries, strict=True)
    labelled = {(entry.path, entry.frame) for entry, label in given if isinstance(label, Labelled)}
    slices, kept = scans.slices, []
    for rows in scans.rows:
        others = ((slices.path[row], slices.frame[row]) for row in rows if row >= len(pool))
        if labelled.isdisjoint(others):
            kept.append(rows)
            continue
        for row in rows:
            checks.leave_out(slices.path[row], "in a scan that data.rename leaves out")
    return Scans(slices, kept)


def with_neighbours(scans: Scans, pool: Samples, step: int, checks: Checks) -> Samples:
    """Each slice between those `step` positions away. A scan's ends stand in for what is beyond."""
    slices, triples = scans.slices, dict[int, tuple[int, ...]]()
    for rows in scans.rows:
        # A series can pass a position twice, as in two phases of contrast.
        passes: dict[int, list[int]] = defaultdict(list)
        seen: Counter[float] = Counter()
        for row in rows:
            passes[seen[slices.position[row]]].append(row)
            seen[slices.position[row]] += slices.position[row] is not None
        for own in passes.values():
            triples |= {triple[1]: triple for triple in map(tuple, neighbours(own, step).tolist())}
    samples = replace(pool, slices=objects(triples[row] for row in range(len(pool))))
    if alone := sum(len(set(rows)) == 1 for rows in samples.slices):
        checks.warnings.append(
            f"{alone:,} of {len(pool):,} slices are alone in their scan, so data.context gives "
            "them no neighbours."
        )
    return samples


def neighbours(rows: Sequence[int], step: int) -> np.ndarray:
    """For each of a scan's slices: the one below, itself and the one above."""
    places = np.arange(len(rows))[:, None] + [-step, 0, step]
    return np.array(rows)[places.clip(0, len(rows) - 1)]


def _place(slices: Slices, row: int) -> tuple[object, ...]:
    """By position; failing that by instance number, and then by name, with 2 before 10."""
    numbers = (np.inf if n is None else n for n in (slices.position[row], slices.instance[row]))
    name = re.sub(r"\d+", lambda digits: digits[0].zfill(20), slices.path[row])
    return *numbers, name, slices.frame[row]


def _kin(entry: Entry) -> tuple[object, ...]:
    """What an unlabelled slice shares with the labelled ones of its scan.

    Pictures must be named alike, or `14_mask.png` would be taken for the slice after `14.png`.
    """
    name = None if entry.header.series else _pattern(entry.path)
    return entry.scan, entry.header.study, entry.header.patient_id, name


def _pattern(path: str) -> str:
    return re.sub(r"\d+", "#", path.rpartition("/")[2].lower())


def _without_copies(rows: list[int], slices: Slices, pool: Samples, checks: Checks) -> list[int]:
    """Two exports of a series make one scan, which must not have each slice twice."""
    firsts: dict[object, int] = {}
    for row in sorted(rows):
        key = slices.uid[row] or row, slices.frame[row], slices.instance[row], slices.position[row]
        if (first := firsts.setdefault(key, row)) == row:
            continue
        if row < len(pool) and pool.label[row] != pool.label[first]:
            checks.bad_files({slices.path[row]: f"{slices.path[first]} under another label"})
        checks.leave_out(slices.path[row], "duplicate of another slice", slices.path[first])
    kept = set(firsts.values())
    return [row for row in rows if row in kept]


def _warn_of_odd_names(scans: list[list[int]], slices: Slices, checks: Checks) -> None:
    def has_odd_ones(rows: list[int]) -> bool:
        patterns = Counter(_pattern(slices.path[row]) for row in rows if not slices.series[row])
        return len(patterns) > 1 and patterns.most_common(1)[0][1] > 1

    if odd := sum(map(has_odd_ones, scans)):
        checks.warnings.append(
            f"In {odd:,} folder(s) some pictures are named unlike the rest, and count as slices of "
            "the scan. If they are masks or screenshots, they may give the label away: remove them."
        )
