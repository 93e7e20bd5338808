"""What a finished fold scored, item by item, and the pooled metrics of many runs at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gepoc.errors import GepocError
from gepoc.metrics.metric import Cases, Metric, predicted_classes
from gepoc.stopping.counts import DECIMALS, Floats, FoldCounts


@dataclass(frozen=True, eq=False)
class FoldItems:
    labels: np.ndarray  # numbers of columns of `probabilities`
    probabilities: Floats
    called: np.ndarray
    patients: np.ndarray | None  # None if unknown; none of them is in another fold

    @cached_property
    def counts(self) -> FoldCounts:
        return FoldCounts.of_hits(self.called == self.labels, self.patients)

    @cached_property
    def owners(self) -> np.ndarray:
        """The patients, numbered from 0. An item of no known patient stands alone."""
        if self.patients is None:
            return np.arange(len(self.labels))
        return np.unique(self.patients, return_inverse=True)[1]


def pooled_cases(folds: Sequence[FoldItems]) -> Cases:
    starts = np.cumsum([0, *(fold.owners.max() + 1 for fold in folds[:-1])])
    return Cases(
        np.concatenate([fold.labels for fold in folds]),
        np.concatenate([fold.probabilities for fold in folds]),
        np.concatenate([fold.owners + start for fold, start in zip(folds, starts, strict=True)]),
        np.concatenate([fold.called for fold in folds]),
    )


class Spread(NamedTuple):
    """Two estimates of a pooled value's variance: its influence values, summed and squared."""

    by_patient: Floats
    by_fold: Floats


@dataclass(frozen=True, eq=False)
class PooledRuns:
    """The finished folds of runs that are equally far along: `CountArrays` for a pooled metric."""

    runs: Sequence[Sequence[FoldItems]]
    metric: Metric

    @property
    def finished(self) -> int:
        return len(self.runs[0])

    def first(self, folds: int) -> Self:
        return type(self)([run[:folds] for run in self.runs], self.metric)

    @cached_property
    def cases(self) -> list[Cases]:
        return list(map(pooled_cases, self.runs))

    @cached_property
    def mean(self) -> Floats:
        """The metric of all items so far; NaN while a class has none."""
        return np.round([self.metric.value(cases) for cases in self.cases], DECIMALS)

    @property
    def has_patients(self) -> np.ndarray:
        return np.array([all(fold.patients is not None for fold in run) for run in self.runs])

    def spread(self) -> Spread:
        assert self.metric.influence
        sums = np.zeros((2, len(self.runs)))
        for row in np.flatnonzero(~np.isnan(self.mean)).tolist():
            cases, sizes = self.cases[row], [len(fold.labels) for fold in self.runs[row]]
            influence, folds = self.metric.influence(cases), np.repeat(range(len(sizes)), sizes)
            sums[:, row] = [
                (np.bincount(by, influence) ** 2).sum() for by in (cases.patients, folds)
            ]
        return Spread(*sums)


def split_into_folds(
    labels: Any, probabilities: Any, fold: Any, patients: Any = None, predictions: Any = None
) -> list[FoldItems]:
    """A user's arrays, checked. The folds come in the order of their first items."""
    scores = _class_scores(probabilities)
    given = {"labels": labels, "fold": fold, "patients": patients, "predictions": predictions}
    for name, column in given.items():
        if column is not None and np.shape(column) != (len(scores),):
            raise GepocError(f"{name} must have one entry for each of the {len(scores)} items")
    truth = _class_numbers("labels", labels, scores.shape[1])
    called = predicted_classes(scores)
    if predictions is not None:
        called = _class_numbers("predictions", predictions, scores.shape[1])
    folds = _numbered("fold", fold)
    people = None if patients is None else _numbered("patients", patients)
    if people is not None and len(set(zip(people, folds, strict=True))) > people.max() + 1:
        raise GepocError(
            "a patient is in several folds. Give each patient an id of their own, or if the folds "
            "are not by patient, leave the patients out"
        )
    return [
        FoldItems(truth[own], scores[own], called[own], None if people is None else people[own])
        for own in (folds == number for number in range(folds.max() + 1))
    ]


def _class_scores(probabilities: Any) -> Floats:
    try:
        scores = np.asarray(probabilities, float)
    except (TypeError, ValueError):
        raise GepocError("probabilities must be numbers: one for each item, or a row") from None
    if not scores.size or scores.ndim not in (1, 2):
        raise GepocError("probabilities must have a number, or a row of them, for each item")
    if not ((scores >= 0) & (scores <= 1)).all():
        raise GepocError("probabilities must lie from 0 to 1, with none missing")
    return np.c_[1 - scores, scores] if scores.size == len(scores) else scores


def _class_numbers(name: str, values: Any, classes: int) -> np.ndarray:
    values = np.asarray(values).tolist()
    if strange := set(values) - set(range(classes)):
        raise GepocError(
            f"{name} must be numbers of classes, from 0 to {classes - 1} as the probabilities have "
            f"them (of two, 1 is the positive), not {min(map(repr, strange))}"
        )
    return np.array(values, int)


def _numbered(name: str, values: Any) -> np.ndarray:
    """In the order of their first appearance."""
    numbers: dict[Any, int] = {}
    numbered = [numbers.setdefault(value, len(numbers)) for value in np.asarray(values, object)]
    if any(str(value) in ("None", "nan", "<NA>", "") for value in numbers):
        raise GepocError(f"{name} has a missing entry")
    return np.array(numbered)
