"""The checked data that a run works on."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from posixpath import commonpath
from typing import Self

import numpy as np
import pandas as pd

from gepoc.data.checks import Remarks
from gepoc.data.cohort.columns import data_frame, objects
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.sampling import NOT_DRAWN
from gepoc.data.cohort.scans import neighbours
from gepoc.data.cohort.slices import Slices
from gepoc.data.cohort.split import HOLDOUT, Split
from gepoc.data.preprocessing import Preprocessing


@dataclass(frozen=True, eq=False)
class Cohort:
    root: Path
    preprocessing: Preprocessing
    classes: tuple[str, ...]  # of two, the positive is last
    slices: Slices
    samples: Samples
    remarks: Remarks
    # Whether a finding is on only some of a patient's slices, as judged from all that is labelled.
    is_focal: bool = field(default=False, kw_only=True)
    labels_whole_scans: bool = field(default=False, kw_only=True)
    # Ids of those whom the labels in use cannot show to be free of a finding.
    unsure_patients: frozenset[str] = field(default=frozenset(), kw_only=True)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each sample's class, as its place in `classes`."""
        return pd.Index(self.classes).get_indexer(self.samples.label).astype(np.int64)

    @property
    def slices_take_scan_labels(self) -> bool:
        """Whether several slices of each scan share a label, whatever each of them shows."""
        samples = self.samples
        if not self.labels_whole_scans or not samples.patient_count:
            return False
        scans = set(zip(self.slices.scan[samples.key_slice], samples.person.tolist(), strict=True))
        return len(samples) + self.remarks.left_out.get(NOT_DRAWN, 0) >= 2 * len(scans)

    @cached_property
    def is_burned_in(self) -> np.ndarray:
        """For each sample, whether a file of it declares text in its pixels."""
        return self.samples.any_slice(self.slices.burned_in)

    @cached_property
    def images(self) -> np.ndarray:
        """For each image that the network sees, the rows of the slices in its channels.

        That is one image for each sample, or for each slice of each scan in turn.
        """
        settings = self.preprocessing
        if settings.by_scan and settings.context:
            return np.concatenate(
                [neighbours(own, settings.context) for own in self.samples.slices]
            )
        return self.samples.members()[1].reshape(-1, 3 if settings.context else 1)

    def as_slices(self, *, key_only: bool = False) -> "Cohort":
        """Each slice of each sample in turn, or its key slice, as a sample with the same label."""
        owners, rows = self.samples.members()
        if key_only:
            owners, rows = np.arange(len(self.samples)), self.samples.key_slice
        plain = self.preprocessing.model_copy(update={"by_scan": False, "context": 0})
        samples = replace(self.samples[owners], slices=objects((row,) for row in rows.tolist()))
        return Cohort(self.root, plain, self.classes, self.slices, samples, self.remarks)

    def table(self) -> pd.DataFrame:
        """The samples as users see them: frames count from 1, and an unknown patient is blank."""
        return self._table.copy()

    @cached_property
    def _table(self) -> pd.DataFrame:
        samples, key = self.samples, self.slices[self.samples.key_slice]
        table = data_frame(
            path=key.path,
            patient=np.where(samples.has_patient, samples.patient, ""),
            label=samples.label,
            series=key.scan,
            instance=key.instance,
            frame=key.frame + 1,
        ).astype({"instance": "Int64"})
        if not self.preprocessing.by_scan:
            return table
        # A volume's file, or else the folder of the slices.
        paths = (commonpath(set(self.slices.path[list(own)])) or "." for own in samples.slices)
        table["path"] = pd.Series(objects(paths), dtype=object)
        return table.drop(columns=["instance", "frame"]).assign(slices=samples.sizes)


@dataclass(frozen=True, eq=False)
class SplitCohort(Cohort):
    """A cohort to cross-validate."""

    split: Split
    # The labelled samples that a draw left, if they are few enough to score. Nothing trains on
    # them; they complete the patients, whose numbers and parts they share.
    undrawn: "SplitCohort | None" = None

    def subset(self, rows: np.ndarray) -> Self:
        split = replace(self.split, parts=self.split.parts[rows])
        return replace(self, samples=self.samples[rows], split=split, undrawn=None)

    def table(self) -> pd.DataFrame:
        return super().table().assign(part=self.split.parts)

    def splits_table(self) -> pd.DataFrame:
        table = self.table()
        named = ["series", "slices"] if self.preprocessing.by_scan else ["frame"]
        table = table[["path", "patient", "label", "part", *named]]
        return table.assign(part=table["part"].astype(object).replace(HOLDOUT, "holdout"))
