"""Draws a sample of the model's inputs, pixel for pixel, class by class."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from gepoc.data.cache import load_inputs
from gepoc.data.cohort.cohort import Cohort
from gepoc.io.files import atomic

TILES_PER_CLASS = 24
TILES_ACROSS = 8
CAPTION_HEIGHT = 18
NUMBERED_CAPTION_WIDTH = 176
GAP = 4


def write_contact_sheet(path: Path, cohort: Cohort, cache_dir: Path) -> None:
    """Captions are the slices' numbers, from 1. Three windows are red, green, blue."""
    units = "scans, by their middle slice" if cohort.preprocessing.by_scan else "slices"
    cohort = cohort.as_slices(key_only=True) if cohort.preprocessing.by_scan else cohort
    size, key = cohort.preprocessing.size, cohort.slices[cohort.samples.key_slice]
    # A range that was counted from the other end labels the wrong slices, and only this shows it.
    is_numbered = key.is_of_a_volume
    narrowest = NUMBERED_CAPTION_WIDTH if is_numbered.any() else 48
    cell_width, cell_height = max(size, narrowest) + GAP, size + CAPTION_HEIGHT + GAP
    shown = {name: _spread(cohort.samples.label == name) for name in cohort.classes}
    heights = [
        2 * CAPTION_HEIGHT + math.ceil(len(rows) / TILES_ACROSS) * cell_height
        for rows in shown.values()
    ]
    sheet = Image.new("RGB", (GAP + TILES_ACROSS * cell_width, sum(heights)), "white")
    pen, top = ImageDraw.Draw(sheet), 0
    for (name, rows), height in zip(shown.items(), heights, strict=True):
        title = f"{name}: {len(rows)} of {(cohort.samples.label == name).sum():,} {units}"
        pen.text((GAP, top + 2 * GAP), title, "black", ImageFont.load_default(CAPTION_HEIGHT))
        inputs = load_inputs(replace(cohort, samples=cohort.samples[rows]), cache_dir)
        for position, (row, image) in enumerate(zip(rows, inputs, strict=True)):
            down, across = divmod(position, TILES_ACROSS)
            x, y = GAP + across * cell_width, top + 2 * CAPTION_HEIGHT + down * cell_height
            channels = np.broadcast_to((image >> 8).astype(np.uint8), (3, size, size))
            sheet.paste(Image.fromarray(np.dstack(list(channels))), (x, y))
            where = f": slice {key.instance[row]} from the feet" if is_numbered[row] else ""
            pen.text((x, y + size + 1), f"{row + 1}{where}", "black", ImageFont.load_default(13))
        top += height
    with atomic(path) as scratch:
        sheet.save(scratch, "PNG")


def _spread(in_class: np.ndarray) -> np.ndarray:
    """Rows from all through the class, and so from as many patients as may be."""
    rows = np.flatnonzero(in_class)
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), TILES_PER_CLASS)).round().astype(int)]
