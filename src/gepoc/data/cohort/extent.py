"""Whether labels speak of whole patients, or of findings on some of their slices."""

from collections import Counter

import pandas as pd

from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices
from gepoc.data.files import Files

# A class is labelled on whole scans if it has this share of their slices.
WHOLE = 0.9


def has_mixed_patients(pool: Samples) -> bool:
    return len(set(zip(pool.person.tolist(), pool.label, strict=True))) > len(set(pool.person))


def labels_whole_scans(pool: Samples, slices: Slices, files: Files) -> bool:
    """Otherwise some class has only a part of its scans."""
    # Pictures that are sorted into class folders would pass for scans.
    if (
        pd.isna(slices.series).all()
        and not slices.is_of_a_volume.any()
        and has_mixed_patients(pool)
    ):
        return False
    owners, rows = pool.members()
    labelled = pd.DataFrame({"instance": slices.instance[rows].astype(float)})
    scans = labelled.groupby([pool.label[owners], slices.scan[rows]])["instance"]
    on_disk = Counter(entry.scan for entry in files.entries if not entry.reason)
    scans = scans.agg(["size", "max"]).fillna(0)
    # Of a few slices that were picked from a scan, the instance numbers tell its length.
    length = scans["max"].clip(lower=[on_disk[scan] for _, scan in scans.index])
    return bool(((scans["size"] / length).groupby(level=0).median() >= WHOLE).all())
