"""What is known of each sample beside its label, by which results can be split into subgroups."""

from collections.abc import Sequence

import numpy as np

from gepoc.data.checks import Checks
from gepoc.data.cohort.columns import objects
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices
from gepoc.io.tables import column_key

FROM_HEADERS = ("vendor", "sex", "age", "kernel", "thickness", "posture")
USUAL = FROM_HEADERS[:3]


def check_traits(names: Sequence[str], samples: Samples, checks: Checks) -> None:
    if unknown := [name for name in names if not is_known_trait(name, samples)]:
        checks.problem(
            f"report.subgroups names {', '.join(unknown)}, which is no column of data.labels. "
            f"Beside those, it takes {', '.join(FROM_HEADERS)} from DICOM."
        )


def is_known_trait(name: str, samples: Samples) -> bool:
    return name in dict(samples.traits[0]) or column_key(name) in FROM_HEADERS


def trait(name: str, samples: Samples, slices: Slices) -> np.ndarray:
    """Each sample's value, or None. A column of the label table goes before a header's tag."""
    if name in dict(samples.traits[0]):
        return objects(dict(own).get(name) or None for own in samples.traits)
    return getattr(slices, column_key(name))[samples.key_slice]
