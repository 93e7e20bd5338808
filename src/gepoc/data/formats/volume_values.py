"""Tells from its values what a volume holds, since its header names no modality."""

import re
from pathlib import Path

import numpy as np

from gepoc.data.formats.reader import AIR_HU, Frame
from gepoc.data.formats.values import ABOVE_LUNG, BELOW_AIR, Values
from gepoc.data.formats.voxels import Voxels

MASK_NAME = re.compile("(?i)mask|seg|label")
# Noise keeps a scan from shrinking this many times.
MASK_COMPRESSION = 50
FEW_LABELS, MOST_LABELS = 8, 255
SAMPLE_SIDE = 48
# In HU: any scan reaches further from 0, and one that shows bone also shows fat or air.
NORMALISED, FAT, BONE = 20, -30, 300


def holds_labels(voxels: Voxels, path: Path) -> bool:
    """By the first plane that shows anything, which for a scan is the very first."""
    is_small = voxels.nbytes > MASK_COMPRESSION * voxels.path.stat().st_size
    is_named = bool(MASK_NAME.search(path.name))
    # With two of these signs, an empty first plane is enough.
    is_likely = is_small + (voxels.dtype.itemsize == 1) + is_named >= 2
    is_empty = True
    for stored in voxels.planes():
        plane = np.nan_to_num(voxels.scaled(stored)).round(2)
        if plane.min() < 0:
            return False
        if plane.min() < plane.max():
            # Probabilities look like a normalised scan, but for their name.
            is_soft = plane.min() == 0 and plane.max() <= FEW_LABELS
            return _is_drawn(plane) or (is_named and bool(is_soft))
        is_empty &= not plane.any()
        if is_empty and is_likely:
            return True
    return is_empty


def _is_drawn(plane: np.ndarray) -> bool:
    values = np.unique(plane)
    if (values % 1).any() or (values[-1] > MOST_LABELS and (len(values) > 2 or values[0])):
        return False
    if len(values) <= FEW_LABELS:
        return bool(values[0] <= 1)
    return bool((plane[1:] == plane[:-1])[plane[1:] > 0].mean() > 0.5)


def why_not_hounsfield(stored: np.ndarray, voxels: Voxels) -> str | None:
    """Of the whole volume: a single slice of CT may lack both air and fat."""
    grid = tuple(slice(None, None, -(-side // SAMPLE_SIDE)) for side in stored.shape)
    sample = voxels.scaled(stored[grid])
    sample = sample[np.isfinite(sample)]
    if not sample.size or sample.min() == sample.max():
        return None
    low, high = np.quantile(sample, [0.001, 0.999]).tolist()
    span = f"its values run from {sample.min():.4g} to {sample.max():.4g}"
    if max(-low, high) < NORMALISED:
        return f"{span}, as in a mask or in normalised data"
    if low < BELOW_AIR and high < ABOVE_LUNG:
        return f"{span}, too low, as when the intercept is applied twice"
    has_black_ground = low >= 0 and (sample <= high / 20).mean() > 0.05
    if has_black_ground or (low > FAT and high > BONE):
        return f"{span}, as in MR, PET, a windowed scan or one that has lost its intercept"
    return None


def with_padding_as_air(frame: Frame) -> Frame:
    """Converters keep the value outside the field of view, but not the tag that declares it."""
    pixels = frame.pixels
    if not np.isfinite(pixels).all():
        padding = ~np.isfinite(pixels)
    # Values that are all too low must stay as they are, to be found.
    elif pixels[0, 0] < BELOW_AIR and not Values(frame).fault():
        padding = pixels == pixels[0, 0]
    else:
        return frame
    np.putmask(pixels, padding, AIR_HU)
    return frame._replace(padding=padding)
