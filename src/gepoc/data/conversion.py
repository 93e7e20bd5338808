"""Writes a cohort's inputs as 16-bit PNGs with a label table, free of DICOM metadata."""

import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import imagecodecs
import numpy as np
import pandas as pd
from tqdm import tqdm

from gepoc.config.data import DataSettings
from gepoc.data.cache import load_inputs
from gepoc.data.cohort.cohort import Cohort
from gepoc.data.cohort.pixel_checks import FAINTEST_PICTURE
from gepoc.data.cohort.split import HOLDOUT
from gepoc.data.formats.reader import WHITE, Frame, Units
from gepoc.data.formats.values import Values
from gepoc.data.ids import id_spelling
from gepoc.errors import GepocError
from gepoc.io.files import PARTIAL_SUFFIX
from gepoc.io.tables import write_csv

IMAGES = "images"
LABELS = "labels.csv"
PART = "part"
UNFINISHED = f".{IMAGES}{PARTIAL_SUFFIX}"


class Converted(NamedTuple):
    cohort: Cohort  # in the order of the PNGs
    key: pd.DataFrame  # from each PNG to its source; it is not written
    # Whether some PNG, read back, could be taken for one that was never windowed.
    looks_flat: bool


def check_is_empty(folder: Path) -> None:
    if folder.exists() and any(entry.name != UNFINISHED for entry in folder.iterdir()):
        raise GepocError(f"{folder} is not empty. Choose another output_dir, or empty it.")


def check_classes_name_nobody(cohort: Cohort, data: DataSettings) -> None:
    """The classes' names are the only text that goes into the output."""
    samples, key = cohort.samples, cohort.slices[cohort.samples.key_slice]
    owners = [
        person if patient else study or scan
        for person, patient, study, scan in zip(
            samples.person, samples.patient, key.study, key.scan, strict=True
        )
    ]
    typed = {data.positive, *(data.rename or {}).values()}
    of_one_person, named_after = [], []
    for name in set(cohort.classes) - typed:
        rows = np.flatnonzero(samples.label == name)
        if len({owners[row] for row in rows}) == 1:
            of_one_person.append(name)
            ids = {*samples.patient[rows], *key.patient_id[rows]} - {None}
            named_after += [name] * (id_spelling(name) in map(id_spelling, ids))
    # Of two classes, the names had to be evident or typed.
    if named_after or len(of_one_person) > max(2, len(cohort.classes) / 2):
        raise GepocError(
            f"Classes such as {min(named_after or of_one_person)} hold one patient each, so their "
            f"names may identify people, and would be written into {LABELS}. Give the labels as "
            "data.labels=TABLE, or, if these are classes, name them with data.rename."
        )


def convert(
    cohort: Cohort, folder: Path, cache_dir: Path, parts: np.ndarray | None = None
) -> Converted:
    """Fill the empty `folder`. `parts` are kept in the table, as numbers that name no site."""
    cohort, order = _in_secret_order(cohort)
    samples, sources, inputs = cohort.samples, cohort.table(), load_inputs(cohort, cache_dir)
    names = [f"{number:07d}.png" for number in range(1, len(samples) + 1)]
    # By person, since the tags that tie two ids to one do not come along.
    pseudonyms = [f"P{person + 1:05d}" for person in samples.person]
    table = pd.DataFrame(
        {
            "path": [f"{IMAGES}/{name}" for name in names],
            "patient": np.where(samples.has_patient, pseudonyms, ""),
            "label": sources["label"],
        }
    )

    if parts is not None:
        table[PART] = ["holdout" if part == HOLDOUT else str(part) for part in parts[order]]

    unfinished = folder / UNFINISHED
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)

    def write(name: str, image: np.ndarray) -> bool:
        pixels = _as_picture(image)
        # Pillow cannot write three channels at 16 bits.
        (unfinished / name).write_bytes(imagecodecs.png_encode(pixels, level=1))
        return _looks_flat(pixels)

    with ThreadPoolExecutor() as threads:
        written = threads.map(write, names, inputs)
        flat = list(tqdm(written, "Writing", len(names), leave=False, unit="file", disable=None))
    unfinished.rename(folder / IMAGES)
    write_csv(folder / LABELS, table)
    key = table.assign(
        source=sources["path"], source_frame=sources["frame"], source_patient=sources["patient"]
    )
    return Converted(cohort, key, any(flat))


def digests_as_png(cohort: Cohort, cache_dir: Path) -> np.ndarray:
    """The digest that each sample has once it is converted; None if it is then blank."""
    key = cohort.slices[cohort.samples.key_slice]
    digests = key.digest.copy()
    digests[key.blank] = None
    if len(rows := np.flatnonzero(key.is_ct)):
        inputs = load_inputs(replace(cohort, samples=cohort.samples[rows]), cache_dir)
        frames = (Frame(_as_picture(image), Units.GREY) for image in inputs)
        digests[rows] = [frame.digest() if np.ptp(frame.pixels) else None for frame in frames]
    return digests


def _as_picture(image: np.ndarray) -> np.ndarray:
    return image[0] if len(image) == 1 else np.dstack(list(image))


def _in_secret_order(cohort: Cohort) -> tuple[Cohort, np.ndarray]:
    """No seed, name or path has a part in it, or a list of the patients would rebuild the key."""
    samples = cohort.samples.renumbered()
    people = list(range(samples.person.max() + 1))
    secrets.SystemRandom().shuffle(people)
    order = np.argsort(np.array(people)[samples.person], kind="stable")
    shared = cohort.root, cohort.preprocessing, cohort.classes, cohort.slices
    return Cohort(*shared, samples[order].renumbered(), cohort.remarks), order


def _looks_flat(pixels: np.ndarray) -> bool:
    values = Values(Frame(pixels, Units.GREY))
    darkest, brightest = values.span() or (0, WHITE)
    return bool(values.fault()) or brightest - darkest < FAINTEST_PICTURE * WHITE
