"""The text that `inspect` and `train` print about a cohort."""

import pandas as pd

from gepoc.data.cohort.cohort import HOLDOUT, Cohort, count_patients


def describe(cohort: Cohort) -> str:
    """Counts, what was left out, and the warnings. It names no patient, UID or path."""
    slices, settings = cohort.slices, cohort.preprocessing
    known = (slices["patient"] != "").all()
    whose = f"{count_patients(slices):,} patients" if known else "unknown patients"
    windows = ", ".join(f"{level:g}/{width:g}" for level, width in settings.windows)
    lines = [f"{len(slices):,} slices of {whose}; {settings.size} x {settings.size}"]
    if cohort.is_dicom.any():
        lines[0] += f", window {windows}"
    if len(cohort.classes) == 2:
        lines.append(f"Positive class: {cohort.classes[1]}")
    if cohort.classes:
        lines += ["", _counts(cohort, known)]
    if cohort.left_out:
        lines += ["", "Left out:"]
        lines += [f"{count:>8,}  {reason}" for reason, count in cohort.left_out.items()]
    if cohort.warnings:
        lines += ["", *(f"Warning: {warning}" for warning in cohort.warnings)]
    return "\n".join(lines)


def _counts(cohort: Cohort, with_patients: bool) -> str:
    def count(slices: pd.DataFrame) -> str:
        patients = f" ({count_patients(slices):,})" if with_patients else ""
        return f"{len(slices):,}{patients}"

    def row(slices: pd.DataFrame) -> list[str]:
        return [*(count(slices[slices["label"] == name]) for name in cohort.classes), count(slices)]

    rows = {}
    if "part" in cohort.slices:
        for part, slices in cohort.slices.groupby("part"):
            rows["holdout" if part == HOLDOUT else f"part {part}"] = row(slices)
    rows["all"] = row(cohort.slices)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=[*cohort.classes, "all"])
    table.columns.name = "slices (patients)" if with_patients else "slices"
    return table.to_string(col_space=10)
