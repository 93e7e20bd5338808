"""Writes a cohort's inputs as 16-bit PNGs with a label table, free of DICOM metadata."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd
from tqdm import tqdm

from gepoc.data.cache import load_slices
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
    slices, inputs = cohort.slices, load_slices(cohort, cache_dir)
    names = [f"{number:07d}.png" for number in range(1, len(slices) + 1)]
    # By group, since the tags that tie two ids to one person do not come along.
    pseudonyms = slices["group"].map(lambda group: f"P{group + 1:05d}")
    table = pd.DataFrame(
        {
            "path": [f"{IMAGES}/{name}" for name in names],
            "patient": pseudonyms.where(slices["patient"] != "", ""),
            "label": slices["label"],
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
        source=slices["path"], source_frame=slices["frame"] + 1, source_patient=slices["patient"]
    )
