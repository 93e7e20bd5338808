"""Samples with a model's probabilities: the input of every metric, table and curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gepoc.data.cohort.cohort import Cohort
from gepoc.metrics.bootstrap import measure
from gepoc.metrics.figures import Figures
from gepoc.metrics.metric import predicted_classes
from gepoc.metrics.patients import by_patient, describe_aggregation
from gepoc.store.fold_record import Scores
from gepoc.store.results import PatientFigures, SetFigures
from gepoc.store.run import Run


@dataclass(frozen=True, eq=False)
class LabelledPredictions:
    cohort: Cohort
    rows: np.ndarray  # of its samples
    probabilities: np.ndarray

    @classmethod
    def pooled(cls, cohort: Cohort, scores: Sequence[Scores]) -> Self:
        rows = np.concatenate([part.rows for part in scores])
        return cls(cohort, rows, np.concatenate([part.probabilities for part in scores]))

    @property
    def labels(self) -> np.ndarray:
        return self.cohort.labels[self.rows]

    def by_sample(self, seed: int) -> Figures:
        people = self.cohort.samples[self.rows].person_numbers()
        return measure(self.labels, self.probabilities, people, seed)

    def figures(self, run: Run) -> SetFigures:
        """By sample, and by patient where the patients are known."""
        samples, seed, patient_level = self.cohort.samples[self.rows], run.config.split_seed, None
        if samples.has_patient.all():
            score = patient_score(run)
            labels, scores = by_patient(
                self.labels, self.probabilities, samples.person_numbers(), score
            )
            patient_level = PatientFigures(
                **dict(measure(labels, scores, np.arange(len(labels)), seed)),
                aggregation=describe_aggregation(len(self.cohort.classes), score),
            )
        return SetFigures(**dict(self.by_sample(seed)), patient_level=patient_level)

    def table(self, columns: Sequence[str]) -> pd.DataFrame:
        described = self.cohort.table().iloc[self.rows]
        return scores_table(described, columns, self.cohort.classes, self.probabilities)


def patient_score(run: Run) -> str:
    """Where a finding shows on only some of a patient's slices, their mean would hide it."""
    if run.config.report.patient_score != "auto":
        return run.config.report.patient_score
    return "max" if run.cohort.has_mixed_patients and len(run.cohort.classes) == 2 else "mean"


def scores_table(
    samples: pd.DataFrame, columns: Sequence[str], classes: Sequence[str], probabilities: np.ndarray
) -> pd.DataFrame:
    """The samples' `columns`, then the prediction, the probabilities and the frame."""
    samples = samples.reset_index(drop=True)
    scores = prediction_columns(classes, probabilities)
    return pd.concat([samples[list(columns)], scores, samples["frame"]], axis=1)


def prediction_columns(classes: Sequence[str], probabilities: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(probabilities, columns=[f"probability_{name}" for name in classes])
    table.insert(0, "prediction", np.array(classes)[predicted_classes(probabilities)])
    return table
