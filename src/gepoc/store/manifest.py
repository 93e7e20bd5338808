"""run.json: all that a run starts from."""

from pathlib import Path
from typing import Self

import numpy as np

from gepoc.config.schema import Config
from gepoc.data.checks import Remarks
from gepoc.data.cohort.cohort import SplitCohort
from gepoc.data.cohort.columns import objects
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices
from gepoc.data.cohort.split import Split
from gepoc.data.formats.reader import Units
from gepoc.data.preprocessing import Preprocessing
from gepoc.models.starting_weights import StartingWeights
from gepoc.store.document import Document, Stored
from gepoc.store.identity import Identity

Texts = list[str | None]


class StoredSlices(Stored):
    path: list[str]
    frame: list[int]
    scan: Texts
    instance: list[int | None]
    plane: Texts
    position: list[float | None]
    units: list[Units]
    format: Texts
    uid: Texts
    series: Texts
    study: Texts
    patient_id: Texts
    vendor: Texts
    thickness: Texts
    kernel: Texts
    posture: Texts
    sex: Texts
    age: list[float | None]
    burned_in: list[bool]
    digest: list[str]
    blank: list[bool]


class StoredSamples(Stored):
    label: list[str]
    patient: Texts
    person: list[int]
    slices: list[tuple[int, ...]]
    traits: list[tuple[tuple[str, str], ...]]


class StoredSet(Stored):
    slices: StoredSlices
    samples: StoredSamples
    parts: list[int]

    @classmethod
    def of_samples(cls, cohort: SplitCohort) -> "StoredSet":
        return StoredSet(
            slices=StoredSlices(**cohort.slices.lists()),
            samples=StoredSamples(**cohort.samples.lists()),
            parts=cohort.split.parts.tolist(),
        )


class StoredCohort(StoredSet):
    root: Path
    classes: tuple[str, ...]
    left_out: dict[str, int]
    warnings: tuple[str, ...]
    is_focal: bool
    labels_whole_scans: bool = False
    unsure_patients: tuple[str, ...] = ()
    undrawn: StoredSet | None

    @classmethod
    def of(cls, cohort: SplitCohort) -> Self:
        return cls(
            **dict(cls.of_samples(cohort)),
            root=cohort.root,
            classes=cohort.classes,
            left_out=cohort.remarks.left_out,
            warnings=cohort.remarks.warnings,
            is_focal=cohort.is_focal,
            labels_whole_scans=cohort.labels_whole_scans,
            unsure_patients=tuple(sorted(cohort.unsure_patients)),
            undrawn=cls.of_samples(cohort.undrawn) if cohort.undrawn else None,
        )

    def restore(self, config: Config) -> SplitCohort:
        def restored(stored: StoredSet, undrawn: SplitCohort | None = None) -> SplitCohort:
            samples = {name: objects(column) for name, column in stored.samples}
            return SplitCohort(
                self.root,
                Preprocessing.of(config.data),
                self.classes,
                Slices.of_lists(dict(stored.slices)),
                Samples(**samples | {"person": np.array(stored.samples.person)}),
                Remarks(self.left_out, self.warnings),
                Split(np.array(stored.parts), config.cv.folds, config.split_seed),
                undrawn,
                is_focal=self.is_focal,
                labels_whole_scans=self.labels_whole_scans,
                unsure_patients=frozenset(self.unsure_patients),
            )

        return restored(self, restored(self.undrawn) if self.undrawn else None)


class Manifest(Document):
    kind = "manifest"

    identity: Identity
    weights: StartingWeights
    config: Config
    cohort: StoredCohort
