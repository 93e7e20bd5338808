"""Labelled slices with a model's probabilities: the input of every metric, table and curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from gepoc.data.cohort.cohort import class_numbers, patient_numbers
from gepoc.metrics.bootstrap import measure
from gepoc.metrics.metric import predicted_classes
from gepoc.metrics.patients import by_patient, describe_aggregation
from gepoc.store.fold_record import FoldRecord, Scores
from gepoc.store.run import Run


@dataclass(frozen=True, eq=False)
class LabelledPredictions:
    classes: tuple[str, ...]
    slices: pd.DataFrame
    probabilities: np.ndarray

    @classmethod
    def pooled(cls, run: Run, scores: Sequence[Scores]) -> Self:
        rows = np.concatenate([part.rows for part in scores])
        probabilities = np.concatenate([part.probabilities for part in scores])
        return cls(run.cohort.classes, run.cohort.slices.iloc[rows], probabilities)

    @classmethod
    def held_out(cls, run: Run, final_model: Sequence[FoldRecord]) -> Self | None:
        if not final_model or not len(final_model[0].holdout.rows):
            return None
        mean = np.mean([member.holdout.probabilities for member in final_model], axis=0)
        return cls.pooled(run, [Scores(final_model[0].holdout.rows, mean)])

    @property
    def labels(self) -> np.ndarray:
        return class_numbers(self.slices["label"], self.classes)

    def slice_metrics(self, seed: int) -> dict[str, Any]:
        patients = patient_numbers(self.slices)
        return measure(self.labels, self.probabilities, patients, seed).model_dump()

    def metrics(self, seed: int, patient_score: str) -> dict[str, Any]:
        """By slice, and under `patient_level` by patient, where the patients are known."""
        patient_level = None
        if (self.slices["patient"] != "").all():
            patients = patient_numbers(self.slices)
            labels, scores = by_patient(self.labels, self.probabilities, patients, patient_score)
            patient_level = measure(labels, scores, np.arange(len(labels)), seed).model_dump()
            patient_level["aggregation"] = describe_aggregation(len(self.classes), patient_score)
        return self.slice_metrics(seed) | {"patient_level": patient_level}

    def table(self, columns: Sequence[str]) -> pd.DataFrame:
        """The slices' `columns`, then the prediction, the probabilities and the frame, from 1."""
        described = self.slices.reset_index(drop=True)
        scores = prediction_columns(self.classes, self.probabilities)
        return pd.concat([described[list(columns)], scores, described["frame"] + 1], axis=1)


def prediction_columns(classes: Sequence[str], probabilities: np.ndarray) -> pd.DataFrame:
    table = pd.DataFrame(probabilities, columns=[f"probability_{name}" for name in classes])
    table.insert(0, "prediction", np.array(classes)[predicted_classes(probabilities)])
    return table
