"""What a metric is, and what it is computed from.

A resample only changes how often each patient counts. So a metric is a function of weights on the
patients, which gives its value and all its resamples at once.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def predicted_classes(probabilities: np.ndarray) -> np.ndarray:
    return probabilities.argmax(-1)


class Cases:
    """Labels and probabilities of some samples, whose patients are numbered from 0 without gaps."""

    def __init__(self, labels: np.ndarray, probabilities: np.ndarray, patients: np.ndarray) -> None:
        self.labels, self.probabilities, self.patients = labels, probabilities, patients
        self.classes = probabilities.shape[1]
        self.patient_count = int(patients.max()) + 1
        # With more than two classes, each is scored against the rest, and the scores are averaged.
        self.scored_classes = [1] if self.classes == 2 else list(range(self.classes))
        # Patients x labelled class x predicted class.
        self.confusion = np.zeros((self.patient_count, self.classes, self.classes))
        np.add.at(self.confusion, (patients, labels, predicted_classes(probabilities)), 1)
        self.patients_labelled = np.count_nonzero(self.confusion.sum(2), axis=0)
        self.patients_called = np.count_nonzero(self.confusion.sum(1), axis=0)


class Resamples:
    """The cases under several weightings of their patients. Counts are weightings x classes."""

    def __init__(self, cases: Cases, weights: np.ndarray) -> None:
        self.cases, self.weights = cases, weights
        confusion = np.tensordot(weights, cases.confusion, 1)
        self.hits = confusion.diagonal(axis1=1, axis2=2)
        self.labelled, self.called = confusion.sum(2), confusion.sum(1)
        self.total = self.labelled.sum(1)

    def averaged(self, per_class: np.ndarray) -> np.ndarray:
        return per_class[:, self.cases.scored_classes].mean(1)


@dataclass(frozen=True)
class Metric:
    name: str  # its key in results.json
    noun: str  # as a sentence has it
    # A value for each weighting; NaN where it is undefined, for the reason given.
    compute: Callable[[Resamples], np.ndarray]
    undefined_when: str
    # How many patients it rests on, which gives its interval's degrees of freedom.
    patients: Callable[[Cases], int] = lambda cases: cases.patient_count
    # It runs from 0 to this.
    ceiling: Callable[[Cases], int] = lambda _: 1
    in_percent: bool = True

    @property
    def title(self) -> str:
        return self.noun[0].upper() + self.noun[1:]


def patients_of_rarest_class(cases: Cases) -> int:
    return int(cases.patients_labelled.min())
