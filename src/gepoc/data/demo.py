"""A seeded synthetic abdominal cohort, written as real DICOM files."""

from pathlib import Path

import numpy as np

from gepoc.config.data import DataSettings
from gepoc.io.array_cache import private_folder
from gepoc.io.files import atomic

POSITIVE, NEGATIVE = "appendicitis", "control"


def or_demo(data: DataSettings, cache_dir: Path) -> DataSettings:
    """`data` itself if it names a root; otherwise the demo cohort, generated on first use."""
    if data.root is not None:
        return data
    root = private_folder(cache_dir / "demo-1")
    write_cohort(root)
    return data.model_copy(update={"root": root, "name": "demo", "positive": POSITIVE})


def write_cohort(root: Path, patients: int = 80, slices: int = 3, seed: int = 0) -> None:
    """Write the files that are missing from `root/<class>/<patient>/`."""
    # Imported here, so that a start on real data with everything cached never loads pydicom.
    from gepoc.data.phantom import abdomen, as_dicom

    for number in range(patients):
        patient = f"SYNTHETIC-{seed}-{number:03d}"
        swollen = number % 2 == 1
        for instance in range(1, slices + 1):
            path = root / (POSITIVE if swollen else NEGATIVE) / patient / f"{instance}.dcm"
            if not path.exists():
                anatomy = np.random.default_rng([seed, number])
                level = np.random.default_rng([seed, number, instance])
                with atomic(path) as scratch:
                    image = as_dicom(abdomen(anatomy, level, swollen), patient, instance)
                    image.save_as(scratch, enforce_file_format=True)
