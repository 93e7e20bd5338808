"""Who is in the cohort, and in each part."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gepoc.data.cohort.background import classes_by_patient
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.split import HOLDOUT
from gepoc.data.cohort.traits import trait
from gepoc.results.ledger import Ledger
from gepoc.results.subgroups import FEWEST_PATIENTS, as_numbers, subgroups
from gepoc.store.run import Run


class Part(NamedTuple):
    name: str
    tested: str
    patients: int | None
    slices: list[int]  # by class


def characteristics(run: Run) -> dict[str, list[str]]:
    """By row: a cell for the whole cohort, and one for the patients with slices of each class."""
    cohort, samples = run.cohort, run.cohort.samples
    everyone = np.arange(len(samples))
    columns = [everyone, *(np.flatnonzero(samples.label == name) for name in cohort.classes)]
    table = {"Slices": [f"{len(rows):,}" for rows in columns]}
    if cohort.preprocessing.by_scan:
        slices = [f"{samples.sizes[rows].sum():,}" for rows in columns]
        table = {"Scans": table["Slices"], "Slices": slices}
    if not samples.patient_count:
        return table
    table["Patients"] = [f"{samples[rows].patient_count:,}" for rows in columns]
    if cohort.undrawn:
        held = classes_by_patient(cohort)
        totals = [len(held), *held[list(cohort.classes)].sum()]
        table["Patients before the draw"] = [f"{total:,}" for total in totals]
    ages = as_numbers("age", trait("age", samples, cohort.slices))
    if len(ages) and ages.notna().all():
        ages = ages.reindex(everyone)
        table["Age, median (quartiles)"] = [_age(ages[rows], samples[rows]) for rows in columns]
    for name, groups in subgroups(run, everyone):
        counts = {
            group: [samples[np.intersect1d(own, rows)].patient_count or 0 for rows in columns]
            for group, own in groups.items()
        }
        # The rest of its row or of its column would give a small count away.
        has_small = any(0 < count < FEWEST_PATIENTS for row in counts.values() for count in row)
        for group, (total, *by_class) in counts.items():
            cells = ["-" if has_small else str(count) for count in by_class]
            table[f"Patients by {name}: {group}"] = [str(total), *cells]
    return table


def parts(ledger: Ledger) -> list[Part]:
    cohort = ledger.run.cohort
    tested = {each.fold: f"fold {position}" for position, each in enumerate(ledger.records, 1)}
    tested[HOLDOUT] = "final model"

    def row(part: int) -> Part:
        samples = cohort.samples[cohort.split.parts == part]
        counts = [int((samples.label == label).sum()) for label in cohort.classes]
        name = "Held out" if part == HOLDOUT else str(part)
        return Part(name, tested.get(part, "not tested"), samples.patient_count, counts)

    return list(map(row, np.unique(cohort.split.parts).tolist()))


def _age(ages: pd.Series, samples: Samples) -> str:
    by_patient = ages.groupby(samples.person).first().dropna()
    if len(by_patient) < FEWEST_PATIENTS:
        return "-"
    return "{:.0f} ({:.0f}-{:.0f})".format(*by_patient.quantile([0.5, 0.25, 0.75]))
