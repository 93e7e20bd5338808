"""The text that `inspect` and `train` print about a cohort."""

import numpy as np
import pandas as pd

from gepoc.data.cohort.cohort import Cohort, SplitCohort
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.split import HOLDOUT


def describe(cohort: Cohort) -> str:
    """Counts, what was left out, and the warnings. It names no patient, UID or path."""
    settings, remarks, patients = cohort.preprocessing, cohort.remarks, cohort.samples.patient_count
    whose = f"{patients:,} patients" if patients else "unknown patients"
    what = f"{len(cohort.samples):,} {settings.unit}s"
    if settings.by_scan:
        what += f" ({len(cohort.slices):,} slices)"
    lines = [f"{what} of {whose}; {settings.size} x {settings.size}"]
    if cohort.slices.is_ct.any():
        windows = ", ".join(f"{level:g}/{width:g}" for level, width in settings.windows)
        lines[0] += f", window {windows}"
    if len(cohort.classes) == 2:
        lines.append(f"Positive class: {cohort.classes[1]}")
    lines += ["", _counts(cohort, bool(patients))]
    if remarks.left_out:
        lines += ["", "Left out:"]
        lines += [f"{count:>8,}  {reason}" for reason, count in remarks.left_out.items()]
    if remarks.warnings:
        lines += ["", *(f"Warning: {warning}" for warning in remarks.warnings)]
    return "\n".join(lines)


def _counts(cohort: Cohort, with_patients: bool) -> str:
    def count(samples: Samples) -> str:
        patients = f" ({samples.patient_count:,})" if with_patients else ""
        return f"{len(samples):,}{patients}"

    def row(samples: Samples) -> list[str]:
        return [*(count(samples[samples.label == name]) for name in cohort.classes), count(samples)]

    rows = {}
    if isinstance(cohort, SplitCohort):
        for part in np.unique(cohort.split.parts):
            title = "holdout" if part == HOLDOUT else f"part {part}"
            rows[title] = row(cohort.samples[cohort.split.parts == part])
    rows["all"] = row(cohort.samples)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=[*cohort.classes, "all"])
    table.columns.name = f"{cohort.preprocessing.unit}s{' (patients)' if with_patients else ''}"
    return table.to_string(col_space=10)
