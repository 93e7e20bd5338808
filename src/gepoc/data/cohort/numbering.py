"""Finds people who share an id only because each class numbers its own from 1."""

import re
from collections.abc import Collection
from posixpath import basename, dirname

import pandas as pd

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks
from gepoc.data.cohort.columns import data_frame, objects
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices

# Of the numbers up to a class's highest, this share is in use. Some people were excluded.
IN_USE = 0.8
FEWEST_SHARED = 3
REMEDY = "give each person an id of their own, in the folders' names or in data.labels"


def check_numbering(samples: Samples, slices: Slices, data: DataSettings, checks: Checks) -> None:
    """Of files with no PatientID to show it. Ids from volumes' names have checks of their own."""
    key = slices[samples.key_slice]
    is_named = ~key.is_of_a_volume | bool(data.patient_folder)
    is_untagged = pd.isna(key.patient_id) & samples.has_patient & is_named
    if not (data.check_patients and is_untagged.any()):
        return
    files = data_frame(
        id=samples.patient,
        label=samples.label,
        folder=objects(map(dirname, key.path)),
        name=objects(map(basename, key.path)),
    )[is_untagged]
    if not files.groupby("label")["id"].agg(_count_from_one).all():
        return
    shared = [
        own.drop_duplicates(["folder", "name"])
        for _, own in files.groupby("id")
        if own["label"].nunique() > 1 and (own.groupby("folder")["label"].nunique() == 1).all()
    ]
    if len(shared) < FEWEST_SHARED:
        return
    # One scan that was sorted by class has each name once.
    if sum(own["name"].is_unique for own in shared) < len(shared) / 2:
        checks.problem(
            "Each class numbers its patients from 1, and these folders share an id and the names "
            f"of their files. If they are different people, {REMEDY}. If each id is one person, "
            "add data.check_patients=false:",
            (", ".join(own["folder"].unique()) for own in shared),
        )
    else:
        checks.warnings.append(
            f"Each class numbers its patients from 1, and {len(shared):,} ids are in several "
            "classes. Each counts as one patient. If they are different people, the figures by "
            f"patient are wrong: {REMEDY}."
        )


def _count_from_one(ids: Collection[str]) -> bool:
    numbers = {int(found[-1]) for each in set(ids) if (found := re.findall(r"\d{1,9}", each))}
    return len(numbers) >= IN_USE * max(len(set(ids)), *numbers, 1)
