"""Writes a cohort's inputs as 16-bit PNGs with a label table, free of DICOM metadata."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
from tqdm import tqdm

from gepoc.data.cache import load_inputs
from gepoc.data.cohort.cohort import Cohort
from gepoc.errors import GepocError
from gepoc.io.files import PARTIAL_SUFFIX
from gepoc.io.tables import write_csv

IMAGES = "images"
LABELS = "labels.csv"
UNFINISHED = f".{IMAGES}{PARTIAL_SUFFIX}"


def check_is_empty(folder: Path) -> None:
    if folder.exists() and any(entry.name != UNFINISHED for entry in folder.iterdir()):
        raise GepocError(f"{folder} is not empty. Choose another output_dir, or empty it.")


def convert(cohort: Cohort, folder: Path, cache_dir: Path) -> pd.DataFrame:
    """Fill the empty `folder`. Returns, but does not write, the key from each PNG to its source."""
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

    unfinished = folder / UNFINISHED
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)

    def write(name: str, image: np.ndarray) -> None:
        # Pillow cannot write three channels at 16 bits.
        pixels = image[0] if len(image) == 1 else np.dstack(list(image))
        (unfinished / name).write_bytes(imagecodecs.png_encode(pixels, level=1))

    with ThreadPoolExecutor() as threads:
        written = threads.map(write, names, inputs)
        list(tqdm(written, "Writing", len(names), leave=False, unit="file", disable=None))
    unfinished.rename(folder / IMAGES)
    write_csv(folder / LABELS, table)
    return table.assign(
        source=sources["path"], source_frame=sources["frame"], source_patient=sources["patient"]
    )
