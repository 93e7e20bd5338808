"""Takes data through its stages: files, slices, samples and their split.

Each builder raises one `GepocError` with every problem found.
"""

import gc
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import overload

import numpy as np
import pandas as pd

from gepoc.config.data import DataSettings, SplitSettings
from gepoc.data.cache import Decoder
from gepoc.data.checks import Checks
from gepoc.data.cohort import patients, sampling, scans, splitting
from gepoc.data.cohort.cohort import Cohort, SplitCohort
from gepoc.data.cohort.columns import objects
from gepoc.data.cohort.extent import has_mixed_patients, labels_whole_scans
from gepoc.data.cohort.patients import Unknown
from gepoc.data.cohort.pixel_checks import check_pixels
from gepoc.data.cohort.pool import (
    as_scans,
    decoded_draw,
    labelled_pool,
    unsure_patients,
    with_people,
)
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.shortcuts import shortcut_warnings
from gepoc.data.cohort.slices import Slices, unlabelled_slices
from gepoc.data.cohort.traits import check_traits
from gepoc.data.files import index_files
from gepoc.data.labels.classes import check_same_positive, match_classes, order_classes
from gepoc.data.preprocessing import Preprocessing
from gepoc.errors import GepocError
from gepoc.io.process_pool import ProcessPool


@contextmanager
def _rarely_collecting() -> Iterator[None]:
    """Every file's records stay alive, and searching them for garbage takes a fifth of a start."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@overload
def build_cohort(
    data: DataSettings, cv: SplitSettings, seed: int, cache_dir: Path, traits: Sequence[str] = ()
) -> SplitCohort: ...
@overload
def build_cohort(
    data: DataSettings, cv: None, seed: int, cache_dir: Path, *, by_patient: bool = False
) -> Cohort: ...
def build_cohort(
    data: DataSettings,
    cv: SplitSettings | None,
    seed: int,
    cache_dir: Path,
    traits: Sequence[str] = (),
    *,
    by_patient: bool = False,
) -> Cohort:
    """`traits` name subgroups. With `cv=None` the samples get no parts, and need patients only
    if they are to be split `by_patient` later."""
    by_patient = cv.by_patient if cv else by_patient
    checks, preprocessing = Checks(), Preprocessing.of(data)
    with ProcessPool() as processes, _rarely_collecting():
        columns = [*traits, *(cv.columns if cv else ())]
        pool = labelled_pool(data, cache_dir, processes, checks, columns)
        counts = Counter(pool.samples.label)
        classes = order_classes(counts, data.positive, pool.labels.heading, checks)
        check_traits(traits, pool.samples, checks)
        pool = with_people(pool, data, Unknown.REFUSED if by_patient else Unknown.ALONE, checks)
        whole = labels_whole_scans(pool.samples, pool.slices, pool.files)
        if preprocessing.by_scan:
            pool = as_scans(pool, classes, data, checks)
            if lacking := sorted(set(classes) - set(pool.samples.label)):
                checks.problem(f"As whole scans, none is of the class {', '.join(lacking)}.")
        unsure = unsure_patients(pool, data, checks)
        focal = has_mixed_patients(pool.samples) or not (whole or preprocessing.by_scan)
        order, parts = sampling.shuffled_order(pool.samples, seed), None
        if cv:
            cv, parts = splitting.split_pool(pool.samples, pool.slices, cv, seed, checks)
            sampling.check_reaches_every_part(data.pairs, cv, checks)
            if parts is not None:
                order = sampling.parts_in_turn(order, pool.samples, parts, cv)
        decoder = Decoder(pool.files, preprocessing, processes)
        with_undrawn = bool(cv and pool.samples.has_patient.all())
        draw, slices, met = decoded_draw(
            pool, order, data, decoder, checks, with_undrawn=with_undrawn
        )

    is_drawn = np.arange(len(met)) < len(draw.rows)
    own_slices, samples = met[is_drawn].with_own_slices(slices)
    split = None
    if cv and parts is not None:
        were_joined = samples.patient_count != pool.samples[draw.rows].patient_count
        had_duplicates = draw.met_duplicates or were_joined
        split = splitting.settle_split(samples, parts[draw.rows], had_duplicates, cv, seed, checks)
        splitting.audit(split, samples, own_slices, cv)
    checks.warnings += shortcut_warnings(samples, own_slices)
    shared, remarks = (pool.files.root, preprocessing, classes), checks.remarks()
    if split is None or parts is None:
        return Cohort(*shared, own_slices, samples, remarks)

    undrawn = None
    if len(draw.undrawn):
        their_slices, others = met[~is_drawn].with_own_slices(slices)
        their_split = splitting.place_undrawn(others, parts[draw.undrawn], samples, split)
        undrawn = SplitCohort(*shared, their_slices, others, remarks, their_split)
    cohort = SplitCohort(*shared, own_slices, samples, remarks, split, undrawn)
    return replace(cohort, is_focal=focal, labels_whole_scans=whole, unsure_patients=unsure)


def build_external(
    data: DataSettings,
    classes: tuple[str, ...],
    preprocessing: Preprocessing,
    seed: int,
    cache_dir: Path,
) -> Cohort:
    """A test set for a finished run, in that run's classes and preprocessing.

    Its pictures may have an offset of their own.
    """
    checks = Checks()
    preprocessing = preprocessing.with_picture_offset(data.picture_offset)
    runs_own = preprocessing.model_dump(include={"picture_offset", "context"})
    data = data.model_copy(update=runs_own | {"sample": preprocessing.unit})
    with ProcessPool() as processes:
        pool = labelled_pool(data, cache_dir, processes, checks)
        matched = match_classes(set(pool.samples.label), classes, checks)
        check_same_positive(classes, data, pool.labels.heading, checks)
        labels = objects(map(matched.get, pool.samples.label))
        pool = pool._replace(samples=replace(pool.samples, label=labels))
        pool = with_people(pool, data, Unknown.BY_STUDY, checks)
        whole = labels_whole_scans(pool.samples, pool.slices, pool.files)
        if preprocessing.by_scan:
            pool = as_scans(pool, classes, data, checks)
        unsure = unsure_patients(pool, data, checks)
        decoder = Decoder(pool.files, preprocessing, processes)
        order = sampling.shuffled_order(pool.samples, seed)
        _, slices, samples = decoded_draw(pool, order, data, decoder, checks)
    slices, samples = samples.with_own_slices(slices)
    if not samples.has_patient.all() or patients.has_one_id(samples):
        checks.warnings.append(
            "The patients are unknown or all have one id, so they cannot be told from one another "
            f"or from those trained on. {patients.OTHER_SOURCES}."
        )
    checks.warnings += shortcut_warnings(samples, slices)
    cohort = Cohort(pool.files.root, preprocessing, classes, slices, samples, checks.remarks())
    return replace(cohort, labels_whole_scans=whole, unsure_patients=unsure)


def build_unlabelled(
    paths: Sequence[Path | str],
    preprocessing: Preprocessing,
    cache_dir: Path,
    *,
    plane: str = "axial",
    patient_folder: int | None = None,
    check_patients: bool = True,
    check_values: bool = True,
) -> Cohort:
    """The slices in some files and folders, to be scored. The options are those of `data`."""
    checks = Checks()
    root, within = _common_root(paths, checks)
    with ProcessPool() as processes:
        files = index_files(
            root,
            cache_dir,
            processes,
            plane=plane,
            patient_folder=patient_folder,
            check_patients=check_patients,
            within=within,
        )
        named = set(within)
        refused = (f"{e.path}: {e.reason}" for e in files.entries if e.reason and e.path in named)
        checks.problem("These are no usable slices:", refused)
        slices, ids = unlabelled_slices(files, checks)
        slices = slices if preprocessing.picture_offset is None else slices.all_as_ct()
        decoder = Decoder(files, preprocessing, processes)
        shown = sampling.decode_into(slices, np.arange(len(slices)), decoder)
    checks.bad_files(decoder.failures)
    if check_values:
        one_class = np.zeros(len(shown))
        check_pixels(slices[list(shown)], one_class, list(shown.values()), preprocessing, checks)
    samples = Samples.of_single_slices([None] * len(slices), ids)
    samples = patients.identify(
        samples,
        slices,
        Unknown.BY_STUDY,
        checks,
        check=check_patients,
        by_folder=bool(patient_folder),
    )
    checks.raise_problems()
    samples = patients.join_by_images(samples, slices, checks)
    if samples.patient_count == 1 and (studies := len(set(slices.study))) > 1:
        checks.warnings.append(
            f"All {studies} studies have one patient id, so they are scored as one patient. If an "
            "anonymiser gave it, take the patient from a folder with data.patient_folder."
        )
    telling = slices.digest[~slices.blank]
    if repeats := len(telling) - len(set(telling)):
        checks.warnings.append(f"{repeats:,} slice(s) repeat another, and are scored again.")

    slices, samples = _in_anatomical_order(slices, samples)
    if preprocessing.by_scan or preprocessing.context:
        if (pd.isna(slices.series) & ~samples.has_patient).any():
            checks.warnings.append(
                "The pictures in each folder are taken for one scan. If they are of several "
                "people, the scores mean nothing: give each scan a folder."
            )
        whole = scans.gather(files, slices, samples)
        if preprocessing.by_scan:
            samples = scans.as_samples(whole, samples, (), None, checks)
        else:
            samples = scans.with_neighbours(whole, samples, preprocessing.context, checks)
    return Cohort(root, preprocessing, (), slices, samples, checks.remarks())


def _in_anatomical_order(slices: Slices, samples: Samples) -> tuple[Slices, Samples]:
    """`samples` are single slices, row for row."""
    names = pd.Series(samples.patient, dtype=object).fillna("").groupby(samples.person)
    order = slices.anatomical_order(names.transform("first").tolist())
    return slices[order], replace(samples[order], slices=samples.slices).renumbered()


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
