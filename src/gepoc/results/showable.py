"""Whose pixels a run may keep and show."""

import numpy as np

from gepoc.store.run import Run


def showable(run: Run) -> np.ndarray:
    """For each sample, by `report.images`."""
    cohort, images = run.cohort, run.config.report.images
    # Pictures exported from a viewer often carry a name in a corner, and never declare it.
    is_picture = cohort.samples.any_slice(~cohort.slices.is_ct)
    return ~cohort.is_burned_in & ((images == "all") | ((images == "dicom") & ~is_picture))
