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
    """Labels and probabilities of some samples, whose patients are numbered from 0 without gaps.

    `called` holds the predicted classes, where they are not the most probable ones.
    """

    def __init__(
        self,
        labels: np.ndarray,
        probabilities: np.ndarray,
        patients: np.ndarray,
        called: np.ndarray | None = None,
    ) -> None:
        self.labels, self.probabilities, self.patients = labels, probabilities, patients
        self.called = predicted_classes(probabilities) if called is None else called
        self.classes = probabilities.shape[1]
        self.patient_count = int(patients.max()) + 1
        # With more than two classes, each is scored against the rest, and the scores are averaged.
        self.scored_classes = [1] if self.classes == 2 else list(range(self.classes))
        # Patients x labelled class x predicted class.
        self.confusion = np.zeros((self.patient_count, self.classes, self.classes))
        np.add.at(self.confusion, (patients, labels, self.called), 1)

    @property
    def class_sizes(self) -> np.ndarray:
        return self.confusion.sum((0, 2))

    @property
    def effective_patients(self) -> np.ndarray:
        """For each class, how many patients of equal size would weigh as its own do (Kish)."""
        return self.class_sizes**2 / (self.confusion.sum(2) ** 2).sum(0).clip(min=1)


class Resamples:
    """The cases under several weightings of their patients. Counts are weightings x classes."""

    def __init__(self, cases: Cases, weights: np.ndarray) -> None:
        self.cases, self.weights = cases, weights
        confusion = np.tensordot(weights, cases.confusion, 1)
        self.hits = confusion.diagonal(axis1=1, axis2=2)
        # Several times quicker than `sum` over such short axes.
        self.labelled, self.called = (np.einsum(f"wlc->w{kept}", confusion) for kept in "lc")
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
    in_percent: bool = True
    # The weight of the extreme patient whom its interval imagines. A count needs a whole one; a
    # score is seldom at its very worst, and benchmarks/intervals.py shows that less will do.
    imagined_weight: float = 1.0
    # A primary metric has both of these.
    # What a model that knows nothing can reach, from the classes' shares.
    chance: Callable[[np.ndarray], float] | None = None
    # How far each case moves the value, to first order.
    influence: Callable[[Cases], np.ndarray] | None = None

    @property
    def title(self) -> str:
        return self.noun[0].upper() + self.noun[1:]

    def value(self, cases: Cases) -> float:
        return float(self.values(cases, np.ones((1, cases.patient_count)))[0])

    def values(self, cases: Cases, weights: np.ndarray) -> np.ndarray:
        return self.of(Resamples(cases, weights))

    def of(self, resamples: Resamples) -> np.ndarray:
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.compute(resamples)

    def text(self, value: float) -> str:
        return f"{100 * value:.1f}%" if self.in_percent else f"{value:.3f}"
