"""What lies outside a slice, for augmentation to turn and shift into view. Needs no torch."""

import numpy as np

from gepoc.config.training import TrainSettings
from gepoc.data.cohort.cohort import Cohort
from gepoc.data.formats.reader import AIR_HU, WHITE


def backgrounds(cohort: Cohort, settings: TrainSettings) -> np.ndarray | None:
    """For each image and channel, what it is padded with: air for CT, and black for a picture.

    None if that is black throughout, as in the usual windows, or if augmentation uncovers none.
    """
    limits = settings.augmentation
    if not (settings.augment and (limits.rotate or limits.shift or limits.zoom)):
        return None
    level, width = np.array(cohort.preprocessing.windows, float).T
    air = np.rint(np.clip((AIR_HU - level) / width + 0.5, 0, 1) * WHITE) / WHITE
    is_ct = cohort.slices.is_ct[cohort.images]
    values = np.outer(is_ct, air).astype(np.float32).reshape(len(is_ct), -1)
    return values if values.any() else None
