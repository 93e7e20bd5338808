"""A stored run: its settings, its cohort and the folds finished so far."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import yaml
from pydantic import ValidationError

from gepoc.config.schema import Config
from gepoc.data.cohort.cohort import Cohort, class_numbers, patient_numbers
from gepoc.errors import GepocError
from gepoc.io.files import write_text
from gepoc.io.tables import write_csv
from gepoc.stopping.counts import FoldCounts
from gepoc.store import layout
from gepoc.store.fold_record import FoldRecord
from gepoc.store.tasks import fold_tasks, refit_task


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    config: Config
    cohort: Cohort
    identity: dict[str, Any]
    weights: dict[str, Any]  # where the starting weights came from, layer by layer

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / layout.MANIFEST).exists():
            raise GepocError(f"{folder} is not a run folder. `gepoc status DIR` lists the runs")
        stored = layout.read_stored(folder / layout.MANIFEST)
        try:
            config = Config.model_validate(stored.pop("config"))
        except (KeyError, ValidationError) as error:
            raise GepocError(f"{folder / layout.MANIFEST} is damaged") from error
        facts = stored.pop("cohort")
        cohort = Cohort(
            root=Path(facts["root"]),
            preprocessing=config.data.preprocessing,
            classes=tuple(facts["classes"]),
            slices=pd.DataFrame(facts["slices"]),
            left_out=facts["left_out"],
            warnings=tuple(facts["warnings"]),
        )
        return cls(folder, config, cohort, **stored)

    def save(self) -> None:
        config = self.config.model_dump(mode="json")
        cohort = {
            "root": str(self.cohort.root),
            "classes": self.cohort.classes,
            "left_out": self.cohort.left_out,
            "warnings": self.cohort.warnings,
            "slices": self.cohort.slices.to_dict("list"),
        }
        about = {"identity": self.identity, "weights": self.weights}
        layout.write_stored(
            self.folder / layout.MANIFEST, about | {"config": config, "cohort": cohort}
        )
        write_text(self.folder / layout.CONFIG, yaml.safe_dump(config, sort_keys=False))
        write_csv(self.folder / layout.SPLITS, self.cohort.splits_table())

    @cached_property
    def labels(self) -> np.ndarray:
        return class_numbers(self.cohort.slices["label"], self.cohort.classes)

    @cached_property
    def patients(self) -> np.ndarray:
        return patient_numbers(self.cohort.slices)

    @cached_property
    def patient_score(self) -> str:
        """Where a finding shows on only some of a patient's slices, their mean would hide it."""
        if self.config.report.patient_score != "auto":
            return self.config.report.patient_score
        is_focal = pd.Series(self.labels).groupby(self.patients).nunique().max() > 1
        return "max" if is_focal and len(self.cohort.classes) == 2 else "mean"

    @property
    def is_synthetic(self) -> bool:
        return self.config.data.root is None

    def folds(self) -> list[FoldRecord]:
        """The finished folds in their planned order, up to the first that is missing."""
        records = []
        for task in fold_tasks(self.config):
            if not (self.folder / layout.FOLDS / task.name).exists():
                break
            records.append(FoldRecord.load(self.folder / layout.FOLDS / task.name))
        return records

    def counts(self, record: FoldRecord) -> FoldCounts:
        rows = record.test.rows
        right = record.test.probabilities.argmax(1) == self.labels[rows]
        by_patient = self.config.cv.group_by == "patient"
        return FoldCounts.of_hits(right, self.patients[rows] if by_patient else None)

    def needs_another_fold(self, folds: list[FoldRecord]) -> bool:
        if len(folds) in (0, self.config.cv.folds):
            return not folds
        return not self.config.stop_rule.decide(list(map(self.counts, folds))).stop

    def final_model(self, folds: list[FoldRecord]) -> list[FoldRecord]:
        """The fits whose mean probability is the run's model; none while the run is unfinished."""
        if self.needs_another_fold(folds):
            return []
        if self.config.final_model == "ensemble":
            return folds
        refit = self.folder / layout.FOLDS / refit_task(folds).name
        return [FoldRecord.load(refit)] if refit.exists() else []
