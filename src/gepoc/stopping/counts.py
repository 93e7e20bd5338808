"""What a finished fold reports, and the same for many runs at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gepoc.errors import GepocError

Floats = NDArray[np.float64]

# Means and limits are rounded to this many decimals, so that they meet 0, 1 or a target exactly.
DECIMALS = 12
# 108 or 108.0, but not 1.000 or 1,000, which could be one or a thousand.
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)([.,]00?)?")


def holds(lower: Floats, upper: Floats, value: Floats | float) -> NDArray[np.bool_]:
    """Whether a range holds a value, which may lie on a limit but for rounding."""
    slack = 10.0**-DECIMALS
    return (lower - slack <= value) & (value <= upper + slack)


@dataclass(frozen=True)
class FoldCounts:
    """`correct` of `total` test items; `patients` splits both by patient, where that is known."""

    correct: int
    total: int
    patients: tuple[tuple[int, int], ...] | None = None

    def __post_init__(self) -> None:
        correct, total = _possible(self.correct, self.total)
        object.__setattr__(self, "correct", correct)
        object.__setattr__(self, "total", total)
        if self.patients is None:
            return
        patients = _possible_pairs(self.patients)
        sums = sum(pair[0] for pair in patients), sum(pair[1] for pair in patients)
        if sums != (correct, total):
            raise GepocError(
                f"the patients add up to {sums[0]}/{sums[1]}, but their fold has {correct}/{total}"
            )
        object.__setattr__(self, "patients", patients)

    @classmethod
    def at(cls, where: str, correct: int, total: int, patients: Any = None) -> Self:
        """As the constructor, with an error that says where the counts came from."""
        try:
            return cls(correct, total, patients)
        except GepocError as error:
            raise GepocError(f"{where}: {error}") from None

    @classmethod
    def of_hits(cls, hits: NDArray[np.bool_], patients: NDArray[Any] | None = None) -> Self:
        """From whether each test item was classified correctly, and whose it is."""
        if patients is None:
            return cls(int(hits.sum()), len(hits))
        _, owner, totals = np.unique(patients, return_inverse=True, return_counts=True)
        return cls.of_patients(list(zip(np.bincount(owner, hits), totals, strict=True)))

    @classmethod
    def of_patients(cls, patients: Sequence[tuple[int, int]]) -> Self:
        correct, total = map(sum, zip(*patients, strict=True))
        return cls(correct, total, tuple(patients))

    @property
    def accuracy(self) -> float:
        return self.correct / self.total


def _possible(correct: Any, total: Any) -> tuple[int, int]:
    for count in (correct, total):
        if isinstance(count, bool) or not isinstance(count, Real) or count % 1 != 0:
            raise GepocError(
                f"{correct}/{total} is not a pair of whole numbers; give counts, not accuracies"
            )
    if total < 1:
        raise GepocError(f"{correct}/{total} is impossible: the total must be at least 1")
    if not 0 <= correct <= total:
        raise GepocError(f"{correct}/{total} is impossible: correct must be from 0 to the total")
    return int(correct), int(total)


def _possible_pairs(pairs: Any) -> tuple[tuple[int, int], ...]:
    try:
        unpacked = [(correct, total) for correct, total in pairs]
    except (TypeError, ValueError):
        raise GepocError("patients must be a (correct, total) pair for each patient") from None
    return tuple(_possible(*pair) for pair in unpacked)


@dataclass(frozen=True)
class CountArrays:
    """The finished folds of runs that are equally far along, as arrays of runs x folds.

    The estimators work on these, so one live run and a replay of thousands share their code.
    The patient arrays have a third axis, padded with zeros; a fold without patients is all zeros.
    """

    correct: Floats
    total: Floats
    patient_correct: Floats
    patient_total: Floats

    @classmethod
    def of(cls, runs: Sequence[Sequence[FoldCounts]]) -> Self:
        folds = np.array([[(fold.correct, fold.total) for fold in run] for run in runs], float)
        most = max(len(fold.patients or ()) for run in runs for fold in run)
        patients = np.zeros((*folds.shape[:2], most, 2))
        for row, run in zip(patients, runs, strict=True):
            for cell, fold in zip(row, run, strict=True):
                if fold.patients:
                    cell[: len(fold.patients)] = fold.patients
        return cls(folds[..., 0], folds[..., 1], patients[..., 0], patients[..., 1])

    @property
    def finished(self) -> int:
        return self.correct.shape[1]

    @property
    def accuracy(self) -> Floats:
        return self.correct / self.total

    @property
    def mean(self) -> Floats:
        return self.accuracy.mean(axis=1).round(DECIMALS)

    def first(self, folds: int) -> Self:
        return type(self)(*(array[:, :folds] for array in vars(self).values()))


def parse_counts(correct: str, total: str, where: str) -> FoldCounts:
    counts = []
    for text in (correct, total):
        match = _WHOLE_NUMBER.fullmatch(text.strip())
        if not match:
            raise GepocError(
                f"{where}: {text!r} is not a count. "
                "Give whole numbers of items, without thousands separators."
            )
        counts.append(int(match[1]))
    return FoldCounts.at(where, counts[0], counts[1])
