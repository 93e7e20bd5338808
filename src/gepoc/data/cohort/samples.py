"""The third stage: what is classified. A sample has a label, a patient and its slices."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import numpy as np
import pandas as pd

from gepoc.data.cohort.columns import ColumnTable, objects
from gepoc.data.cohort.slices import Slices
from gepoc.io.files import digest


@dataclass(frozen=True, eq=False)
class Samples(ColumnTable):
    label: np.ndarray  # a class's name; None in data that is only to be scored
    patient: np.ndarray  # the id that users know; None if unknown
    # A number that the ids of one person share. A sample of no known patient has one of its own.
    person: np.ndarray
    # For each sample, a tuple of rows of the cohort's slices.
    slices: np.ndarray
    # For each sample, pairs of a name and a value, as in `Labelled`.
    traits: np.ndarray

    @classmethod
    def of_single_slices(
        cls,
        labels: Iterable[str | None],
        patients: Iterable[str | None],
        traits: Iterable[tuple[tuple[str, str], ...]] | None = None,
    ) -> Self:
        patient = objects(patients)
        rows = objects((row,) for row in range(len(patient)))
        person = _numbered(patient, pd.notna(patient))
        return cls(objects(labels), patient, person, rows, objects(traits or [()] * len(rows)))

    def with_patients(self, ids: np.ndarray) -> Self:
        return replace(self, patient=ids, person=_numbered(ids, pd.notna(ids)))

    @property
    def has_patient(self) -> np.ndarray:
        return pd.notna(self.patient)

    @property
    def patient_count(self) -> int | None:
        """How many people there are; None unless every sample's patient is known."""
        return len(np.unique(self.person)) if self.has_patient.all() else None

    def person_numbers(self) -> np.ndarray:
        """`person`, numbered in a way that depends on nothing but these samples and their order."""
        return _numbered(self.person, self.has_patient)

    @property
    def key_slice(self) -> np.ndarray:
        """The row of the slice by which tables name each sample: its middle one."""
        return np.array([rows[len(rows) // 2] for rows in self.slices], int)

    @property
    def sizes(self) -> np.ndarray:
        return np.fromiter(map(len, self.slices), int)

    def members(self) -> tuple[np.ndarray, np.ndarray]:
        """Every pair of a sample and one of its slices, as rows of the two tables."""
        samples = np.repeat(np.arange(len(self)), self.sizes)
        return samples, np.fromiter(chain.from_iterable(self.slices), int)

    def any_slice(self, marked: np.ndarray) -> np.ndarray:
        """For each sample, whether it has one of the marked slices."""
        samples, rows = self.members()
        return np.bincount(samples, marked[rows], len(self)) > 0

    def digests(self, slices: Slices) -> np.ndarray:
        """Of each sample's pixels; None unless all its slices have been decoded."""
        digests = ([slices.digest[row] for row in rows] for rows in self.slices)
        return objects(
            None if None in each else each[0] if len(each) == 1 else digest(each)
            for each in digests
        )

    def with_own_slices(self, slices: Slices) -> tuple[Slices, Self]:
        """The slices that these samples consist of, and the samples as rows of those."""
        used = np.unique(self.members()[1])
        new_row = dict(zip(used.tolist(), range(len(used)), strict=True))
        rows = objects(tuple(new_row[row] for row in old) for old in self.slices)
        return slices[used], replace(self, slices=rows)

    def renumbered(self) -> Self:
        """With people numbered from 0 as they appear."""
        return replace(self, person=pd.factorize(self.person)[0])


def _numbered(people: np.ndarray, known: np.ndarray) -> np.ndarray:
    """As they first appear. The unknown follow, each as a person of its own."""
    return np.where(known, pd.factorize(people)[0], len(people) + np.arange(len(people)))
