"""All the labelled samples that could be drawn, and the steps from their files to a draw."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gepoc.config.data import DataSettings
from gepoc.data.cache import Decoder, Images
from gepoc.data.checks import Checks
from gepoc.data.cohort import patients, sampling, scans
from gepoc.data.cohort.background import named_background
from gepoc.data.cohort.cohort import Cohort
from gepoc.data.cohort.columns import objects
from gepoc.data.cohort.numbering import check_numbering
from gepoc.data.cohort.patients import Unknown
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices, labelled_slices
from gepoc.data.files import Files, index_files
from gepoc.data.labels.classes import class_key
from gepoc.data.labels.registry import label_source
from gepoc.data.labels.source import Labelled, Labels
from gepoc.data.root import data_root
from gepoc.errors import GepocError
from gepoc.io.process_pool import ProcessPool


class Pool(NamedTuple):
    """Known from headers and labels alone."""

    files: Files
    slices: Slices
    samples: Samples
    labels: Labels


def labelled_pool(
    data: DataSettings,
    cache_dir: Path,
    processes: ProcessPool,
    checks: Checks,
    traits: Sequence[str] = (),
) -> Pool:
    """With a sample for each labelled slice."""
    root, source = data_root(data), label_source(data, checks, traits)
    files = index_files(
        root,
        cache_dir,
        processes,
        plane=data.plane,
        patient_folder=data.patient_folder,
        check_patients=data.check_patients,
    )
    labels = source.label(files)
    slices, labelled = labelled_slices(files, labels, data, checks)
    slices = slices if data.picture_offset is None else slices.all_as_ct()
    return Pool(files, slices, Samples.of_single_slices(*zip(*labelled, strict=True)), labels)


def with_people(pool: Pool, data: DataSettings, unknown: Unknown, checks: Checks) -> Pool:
    by_folder = data.patient_folder is not None
    samples = patients.identify(
        pool.samples, pool.slices, unknown, checks, check=data.check_patients, by_folder=by_folder
    )
    if unknown is not Unknown.ALONE:
        check_numbering(samples, pool.slices, data, checks)
    scans.check_evident(pool.slices, samples, data, checks)
    return pool._replace(samples=samples)


def unsure_patients(pool: Pool, data: DataSettings, checks: Checks) -> frozenset[str]:
    """Those who also have a slice whose label `data.rename` leaves out. It may be a finding."""
    dropped = {class_key(label) for label, name in (data.rename or {}).items() if not name}
    if not dropped:
        return frozenset()
    both = zip(pool.files.entries, pool.labels.entries, strict=True)
    given = [(e, own) for e, own in both if isinstance(own, Labelled) and not e.reason]
    theirs = [(e, own.patient) for e, own in given if class_key(own.label) in dropped]
    names, ids = {name for _, name in theirs}, {own.patient for _, own in given}
    studies = {entry.header.study or entry.scan for entry, _ in theirs}
    key = pool.slices[pool.samples.key_slice]
    if found := frozenset(
        name
        for name, study, scan in zip(pool.samples.patient, key.study, key.scan, strict=True)
        # An id that names nobody has given way to one for each study.
        if name and (name in names if name in ids else (study or scan) in studies)
    ):
        checks.warnings.append(
            f"{len(found):,} patient(s) also have slices whose label data.rename leaves out. They "
            "are in the figures by patient only if they have another finding."
        )
    return found


def as_scans(pool: Pool, classes: Sequence[str], data: DataSettings, checks: Checks) -> Pool:
    files, slices, samples, labels = pool
    whole = scans.gather(files, slices, samples)
    whole = scans.without_dropped_labels(whole, samples, files, labels, checks)
    if not whole.rows:
        raise GepocError("Every scan has a slice whose label data.rename leaves out.")
    background = named_background(classes, data.outside_range)
    samples = scans.as_samples(whole, samples, classes, background, checks)
    return pool._replace(slices=whole.slices, samples=samples)


def decoded_draw(
    pool: Pool,
    order: np.ndarray,
    data: DataSettings,
    decoder: Decoder,
    checks: Checks,
    *,
    with_undrawn: bool = False,
) -> tuple[sampling.Draw, Slices, Samples]:
    """A draw, all slices, and the samples that it met: the drawn ones, then the undrawn.

    These have their neighbours, if those are asked for, and people who share an image are one.
    """
    draw = sampling.draw(
        pool.samples,
        pool.slices,
        order,
        data.pairs,
        decoder,
        checks,
        check_values=data.check_values,
        with_undrawn=with_undrawn,
    )
    slices, samples, settings = draw.slices, pool.samples, decoder.preprocessing
    met = np.concatenate([draw.rows, draw.undrawn])
    if settings.context and not settings.by_scan:
        whole = scans.gather(pool.files, slices, samples)
        slices = whole.slices
        samples = scans.with_neighbours(whole, samples, settings.context, checks)
        sampling.decode_into(slices, np.unique(samples[met].members()[1]), decoder)
        checks.bad_files(decoder.failures)
        checks.raise_problems()
    known = slices
    if len(set(slices.is_of_a_volume.tolist())) > 1:
        cohort = Cohort(pool.files.root, settings, (), slices, samples[met], checks.remarks())
        known = _by_inputs(cohort.as_slices(), pool.files.cache_dir)
    return draw, slices, patients.join_by_images(samples, known, checks)[met].renumbered()


def _by_inputs(cohort: Cohort, cache_dir: Path) -> Slices:
    """Its slices, with one digest for those that give the network the same input.

    A volume's filling becomes air even where its DICOM keeps it, so their pixels may differ.
    """
    images, digests, same = Images(cohort, cache_dir), cohort.slices.digest, {}
    images.prepare(np.arange(len(images)))
    for number, row in enumerate(cohort.samples.key_slice):
        if np.ptp(image := images[np.array([number])]):
            same[digests[row]] = hashlib.sha256(image.data).hexdigest()
    return replace(cohort.slices, digest=objects(same.get(each, each) for each in digests))
