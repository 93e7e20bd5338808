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
    if data.sample == "scan":
        write_cohort(root := private_folder(cache_dir / "scan-demo-1"), 60, 16, finding=3)
    else:
        write_cohort(root := private_folder(cache_dir / "demo-1"))
    return data.model_copy(update={"root": root, "name": "demo", "positive": POSITIVE})


def write_cohort(
    root: Path, patients: int = 80, slices: int = 3, seed: int = 0, finding: int | None = None
) -> None:
    """Write the files that are missing from `root/<class>/<patient>/`.

    A positive patient's appendix is swollen on `finding` slices in a row, or by default on all.
    """
    # Imported here, so that a start on real data with everything cached never loads pydicom.
    from gepoc.data.phantom import abdomen, as_dicom

    finding = finding or slices
    for number in range(patients):
        patient, is_ill = f"SYNTHETIC-{seed}-{number:03d}", number % 2 == 1
        first = 1 + number // 2 % (slices - finding + 1)
        for instance in range(1, slices + 1):
            path = root / (POSITIVE if is_ill else NEGATIVE) / patient / f"{instance}.dcm"
            if not path.exists():
                anatomy = np.random.default_rng([seed, number])
                level = np.random.default_rng([seed, number, instance])
                swollen = is_ill and first <= instance < first + finding
                hu = abdomen(anatomy, level, swollen, 0.2 * finding / slices)
                with atomic(path) as scratch:
                    as_dicom(hu, patient, instance).save_as(scratch, enforce_file_format=True)
