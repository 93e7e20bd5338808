"""Finds the volumes that were converted from a DICOM series beside them."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from gepoc.data.files import Entry

COPY = "volume that repeats a DICOM series"
SAME_PLACE_MM = 0.1


def converted_volumes(entries: Iterable[Entry]) -> dict[str, str]:
    """By path, the series of the same patient that has its slices at the same places."""
    volumes: dict[str | None, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    series: dict[str | None, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for entry in entries:
        if entry.patient and entry.place.position is not None:
            scans = volumes if entry.header.is_volume else series
            scans[entry.patient][entry.scan].append(entry.place.position)
    return {
        path: scan
        for patient, own in volumes.items()
        for path, places in own.items()
        for scan, others in series[patient].items()
        if len(places) == len(others) and np.allclose(places, sorted(others), 0, SAME_PLACE_MM)
    }
