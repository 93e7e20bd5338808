"""Keeps values that cannot be HU, and images that the window leaves empty, from the model."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from gepoc.data.cache import Decoded
from gepoc.data.checks import Checks
from gepoc.data.cohort.slices import Slices
from gepoc.data.formats.reader import WHITE
from gepoc.data.preprocessing import Preprocessing

# The least share of black to white that a slice must span. Twelve bits of 16 span a sixteenth.
FAINTEST_CT, FAINTEST_PICTURE = 1 / 200, 1 / 12
# Any scan has a few empty slices, above the head or beside the organ.
FEWEST_OF_A_SCAN = 3
MOST_FILES_NAMED = 200
OVERRULE = "If they are right as they are, add data.check_values=false:"
SET_OFFSET = "data.picture_offset, the value that stands for 0 HU (often 32768 or 1024)"


def check_pixels(
    slices: Slices,
    labels: np.ndarray,
    decoded: Sequence[Decoded],
    preprocessing: Preprocessing,
    checks: Checks,
) -> None:
    """The first three arguments have an item for each slice."""
    faults = [each.fault for each in decoded]
    is_ct, is_wrong = slices.is_ct, np.array(faults, bool)
    contrast = _contrast(decoded, is_ct, preprocessing)
    is_faint = _with_their_like(
        contrast, np.where(is_ct, FAINTEST_CT, FAINTEST_PICTURE), slices, labels
    )

    def refuse(marked: np.ndarray, sentence: str) -> None:
        lines = (
            f"{slices.path[row]}: {faults[row] or 'no contrast'}" for row in np.flatnonzero(marked)
        )
        checks.problem(f"{sentence} {OVERRULE}", sorted(lines), MOST_FILES_NAMED)

    offset = preprocessing.picture_offset
    remedy = "Export them again" if offset is None else f"Check data.picture_offset={offset:g}"
    refuse(is_ct & is_wrong, f"These values cannot be Hounsfield units. {remedy}, or remove them.")
    refuse(
        is_ct & is_faint & ~is_wrong,
        "These slices have no contrast in the window. Choose a data.window that holds them.",
    )
    refuse(
        ~is_ct & (is_wrong | is_faint),
        f"These pictures are nearly flat. If they hold CT values, give {SET_OFFSET}, and "
        "data.window will apply.",
    )


def _contrast(
    decoded: Sequence[Decoded], is_ct: np.ndarray, preprocessing: Preprocessing
) -> np.ndarray:
    """The share of black to white that each slice spans in its best channel; NaN if it is blank."""
    spans = np.array([each.span or (np.nan, np.nan) for each in decoded]).reshape(-1, 2)
    in_windows = [
        np.ptp(spans.clip(level - width / 2, level + width / 2), axis=1) / width
        for level, width in preprocessing.windows
    ]
    return np.where(is_ct, np.max(in_windows, axis=0), np.ptp(spans, axis=1) / WHITE)


def _with_their_like(
    contrast: np.ndarray, faintest: np.ndarray, slices: Slices, labels: np.ndarray
) -> np.ndarray:
    """The faint slices that make up a whole scan, or most of a class."""
    is_faint = contrast < faintest
    if not is_faint.any():
        return is_faint
    judged = pd.Series(is_faint.astype(float)).mask(np.isnan(contrast))
    by_scan = judged.groupby(pd.factorize(slices.scan)[0])
    whole_scan = (by_scan.transform("mean") == 1) & (by_scan.transform("sum") >= FEWEST_OF_A_SCAN)
    most_of_class = judged.groupby(pd.factorize(labels)[0]).transform("mean") > 0.5
    return is_faint & (whole_scan | most_of_class).to_numpy()
