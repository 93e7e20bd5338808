"""Takes data through its stages: files, slices, samples and their split.

Each builder raises one `GepocError` with every problem found.
"""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, overload

import numpy as np

from gepoc.config.data import DataSettings, SplitSettings
from gepoc.data.cache import Decoder
from gepoc.data.checks import Checks
from gepoc.data.cohort import dealing, patients, sampling
from gepoc.data.cohort.cohort import Cohort, SplitCohort
from gepoc.data.cohort.columns import objects
from gepoc.data.cohort.extent import is_focal
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.shortcuts import shortcut_warnings
from gepoc.data.cohort.slices import Slices, labelled_slices, unlabelled_slices
from gepoc.data.cohort.traits import check_traits
from gepoc.data.files import Files, index_files
from gepoc.data.labels.classes import match_classes, order_classes
from gepoc.data.labels.registry import label_source
from gepoc.data.preprocessing import Preprocessing
from gepoc.data.root import data_root
from gepoc.errors import GepocError
from gepoc.io.process_pool import ProcessPool


class _Pool(NamedTuple):
    """All that could be drawn, from headers and labels alone."""

    files: Files
    slices: Slices
    samples: Samples
    heading: str


@overload
def build_cohort(
    data: DataSettings, cv: SplitSettings, seed: int, cache_dir: Path, traits: Sequence[str] = ()
) -> SplitCohort: ...
@overload
def build_cohort(data: DataSettings, cv: None, seed: int, cache_dir: Path) -> Cohort: ...
def build_cohort(
    data: DataSettings,
    cv: SplitSettings | None,
    seed: int,
    cache_dir: Path,
    traits: Sequence[str] = (),
) -> Cohort:
    """With `cv=None` the samples get no parts, and need no patients. `traits` name subgroups."""
    checks, preprocessing = Checks(), Preprocessing.of(data)
    with ProcessPool() as processes:
        files, slices, pool, heading = _labelled_pool(data, cache_dir, processes, checks, traits)
        classes = order_classes(Counter(pool.label), data.positive, heading, checks)
        check_traits(traits, pool, checks)
        if cv and cv.group_by == "slice" and patients.has_one_id(pool):
            pool = pool.without_patients()
        pool = patients.join_by_tags(pool, slices, checks)
        order, parts = sampling.shuffled_order(pool, seed), None
        if cv:
            sampling.check_reaches_every_part(data.pairs, cv, checks)
            if (parts := dealing.split_pool(pool, slices, cv, seed, checks)) is not None:
                order = sampling.parts_in_turn(order, pool, parts, cv)
        decoder = Decoder(files, preprocessing, cache_dir, processes)
        by_patient = bool(cv and pool.has_patient.all())
        draw = sampling.draw(
            pool, slices, order, data.pairs, decoder, checks, with_undrawn=by_patient
        )

    met = pool[np.concatenate([draw.rows, draw.undrawn])]
    met = patients.join_by_images(met, pool[draw.duplicates], draw.slices, checks).renumbered()
    is_drawn = np.arange(len(met)) < len(draw.rows)
    own_slices, samples = met[is_drawn].with_own_slices(draw.slices)
    split = None
    if cv and parts is not None:
        had_duplicates = len(draw.duplicates) > 0
        split = dealing.settle_split(samples, parts[draw.rows], had_duplicates, cv, seed, checks)
        dealing.audit(split, samples, own_slices, cv)
    checks.warnings += shortcut_warnings(samples, own_slices)
    shared, remarks = (files.root, preprocessing, classes), checks.remarks()
    if split is None or parts is None:
        return Cohort(*shared, own_slices, samples, remarks)

    undrawn = None
    if len(draw.undrawn):
        their_slices, others = met[~is_drawn].with_own_slices(draw.slices)
        their_split = dealing.place_undrawn(others, parts[draw.undrawn], samples, split)
        undrawn = SplitCohort(*shared, their_slices, others, remarks, their_split)
    focal = is_focal(pool, slices, files)
    return SplitCohort(*shared, own_slices, samples, remarks, split, undrawn, is_focal=focal)


def build_external(
    data: DataSettings,
    classes: tuple[str, ...],
    preprocessing: Preprocessing,
    seed: int,
    cache_dir: Path,
) -> Cohort:
    """A test set for a finished run, in that run's classes and preprocessing."""
    checks = Checks()
    with ProcessPool() as processes:
        files, slices, pool, _ = _labelled_pool(data, cache_dir, processes, checks)
        matched = match_classes(set(pool.label), classes, checks)
        pool = replace(pool, label=objects(map(matched.get, pool.label)))
        decoder = Decoder(files, preprocessing, cache_dir, processes)
        order = sampling.shuffled_order(pool, seed)
        draw = sampling.draw(pool, slices, order, data.pairs, decoder, checks)
    slices, samples = pool[draw.rows].renumbered().with_own_slices(draw.slices)
    if not samples.has_patient.all() or patients.has_one_id(samples):
        checks.warnings.append(
            "The patients are unknown or all have one id, so they cannot be told from one another "
            f"or from those trained on. {patients.OTHER_SOURCES}."
        )
    checks.warnings += shortcut_warnings(samples, slices)
    return Cohort(files.root, preprocessing, classes, slices, samples, checks.remarks())


def build_unlabelled(
    paths: Sequence[Path | str],
    preprocessing: Preprocessing,
    cache_dir: Path,
    *,
    plane: str = "axial",
) -> Cohort:
    """The slices in some files and folders, to be scored."""
    checks = Checks()
    root, within = _common_root(paths, checks)
    with ProcessPool() as processes:
        files = index_files(root, cache_dir, processes, plane=plane, within=within)
        named = set(within)
        refused = (f"{e.path}: {e.reason}" for e in files.entries if e.reason and e.path in named)
        checks.problem("These are no usable slices:", refused)
        slices = unlabelled_slices(files, checks)
        decoder = Decoder(files, preprocessing, cache_dir, processes)
        slices = replace(slices, digest=objects(decoder.digests(slices)))
    checks.bad_files(decoder.failures)
    checks.raise_problems()
    if repeats := len(slices) - len(set(slices.digest)):
        checks.warnings.append(f"{repeats:,} slice(s) repeat another, and are scored again.")
    samples = Samples.of_single_slices([None] * len(slices), slices.patient_id)
    return Cohort(root, preprocessing, (), slices, samples, checks.remarks())


def _labelled_pool(
    data: DataSettings,
    cache_dir: Path,
    processes: ProcessPool,
    checks: Checks,
    traits: Sequence[str] = (),
) -> _Pool:
    root, source = data_root(data), label_source(data, checks, traits)
    files = index_files(
        root, cache_dir, processes, plane=data.plane, patient_folder=data.patient_folder
    )
    labels = source.label(files)
    slices, labelled = labelled_slices(files, labels, data.rename, checks)
    samples = Samples.of_single_slices(*zip(*labelled, strict=True))
    return _Pool(files, slices, samples, labels.heading)


def _common_root(paths: Sequence[Path | str], checks: Checks) -> tuple[Path, tuple[str, ...]]:
    """The folder that holds all the paths, and each of them relative to it."""
    targets = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (keeps links' names)
    if not targets:
        raise GepocError("Give at least one file or folder.")
    checks.problem("No such file or folder:", (str(p) for p in targets if not p.exists()))
    checks.raise_problems()
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in targets]))
    return root, tuple(
        "" if path == root else path.relative_to(root).as_posix() for path in targets
    )
