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
    study: Texts
    patient_id: Texts
    vendor: Texts
    thickness: Texts
    kernel: Texts
    burned_in: list[bool]
    digest: list[str]


class StoredSamples(Stored):
    label: list[str]
    patient: Texts
    person: list[int]
    slices: list[tuple[int, ...]]


class StoredCohort(Stored):
    root: Path
    classes: tuple[str, ...]
    left_out: dict[str, int]
    warnings: tuple[str, ...]
    slices: StoredSlices
    samples: StoredSamples
    parts: list[int]

    @classmethod
    def of(cls, cohort: SplitCohort) -> Self:
        return cls(
            root=cohort.root,
            classes=cohort.classes,
            left_out=cohort.remarks.left_out,
            warnings=cohort.remarks.warnings,
            slices=StoredSlices(**cohort.slices.lists()),
            samples=StoredSamples(**cohort.samples.lists()),
            parts=cohort.split.parts.tolist(),
        )

    def restore(self, config: Config) -> SplitCohort:
        stored = self.samples
        samples = Samples(
            objects(stored.label),
            objects(stored.patient),
            np.array(stored.person),
            objects(stored.slices),
        )
        return SplitCohort(
            self.root,
            Preprocessing.of(config.data),
            self.classes,
            Slices.of_lists(dict(self.slices)),
            samples,
            Remarks(self.left_out, self.warnings),
            Split(np.array(self.parts), config.cv.folds, config.split_seed),
        )


class Manifest(Document):
    kind = "manifest"

    identity: Identity
    weights: StartingWeights
    config: Config
    cohort: StoredCohort
