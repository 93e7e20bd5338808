"""Whose pixels a run may keep and show."""

import numpy as np

from gepoc.data.formats.pictures import PictureReader
from gepoc.store.run import Run


def showable(run: Run) -> np.ndarray:
    """For each sample, by `report.images`."""
    cohort, images = run.cohort, run.config.report.images
    # Pictures exported from a viewer often carry a name in a corner, and never declare it.
    # With data.picture_offset they count as CT, so the format tells.
    has_their_format = [each in PictureReader.names for each in cohort.slices.format]
    is_picture = cohort.samples.any_slice(~cohort.slices.is_ct | has_their_format)
    return ~cohort.is_burned_in & ((images == "all") | ((images == "dicom") & ~is_picture))
