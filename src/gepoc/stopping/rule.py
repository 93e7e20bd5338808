"""The stop rule that the harness, `gepoc estimate`, `cross_validate` and replays all share."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gepoc.errors import GepocError
from gepoc.stopping.coalitions import CONFIDENCE
from gepoc.stopping.counts import DECIMALS, CountArrays, Floats, FoldCounts
from gepoc.stopping.method import Method
from gepoc.stopping.registry import METHODS, NO_STOP, range_method

FEWEST_FOLDS = 3


@dataclass(frozen=True)
class Estimate:
    """Where the mean of all K fold accuracies is expected, and whether to skip the rest.

    `mean` is the plain mean of the finished folds. `stop` is false once none is left to skip.
    """

    method: str
    mean: float
    lower: float
    upper: float
    stop: bool
    reason: str

    @property
    def width(self) -> float:
        return self.upper - self.lower

    @property
    def midpoint(self) -> float:
        """The paper's surrogate value. G-EPOC's is pulled toward 50%: report `mean` instead."""
        return (self.lower + self.upper) / 2


@dataclass(frozen=True)
class StopRule:
    """Stop once the range is at most `max_width` wide, or lies wholly to one side of `target`."""

    method: str
    folds: int
    max_width: float | None = None
    confidence: float = CONFIDENCE
    target: float | None = None

    def __post_init__(self) -> None:
        if self.method not in (names := [*METHODS, NO_STOP]):
            raise GepocError(f"unknown method {self.method!r}; choose from {', '.join(names)}")
        if not isinstance(self.folds, Integral) or self.folds < 2:
            raise GepocError(f"folds must be a whole number, 2 or more, not {self.folds!r}")
        if self.method != NO_STOP and self.folds < FEWEST_FOLDS:
            raise GepocError("stopping early takes 3 folds or more; with 2, use the method none")
        if refusal := self.range_method.refusal(self.folds):
            raise GepocError(refusal)
        if self.max_width is not None:
            _check_fraction("max_width", self.max_width, "0.10 is 10 points")
        if self.target is not None:
            _check_fraction("target", self.target, "0.85 is 85%")
        _check_fraction("confidence", self.confidence, "0.95 is 95%")
        if (fixed := self.range_method.fixed_confidence) and self.confidence != fixed:
            raise GepocError(
                f"{self.range_method.title} is defined at a confidence of {fixed} only; "
                f"for {self.confidence} use the predictive method"
            )

    @property
    def range_method(self) -> Method:
        return range_method(self.method)

    @property
    def width_limit(self) -> float:
        """`max_width`, or the method's default."""
        return self.max_width or (
            0.0 if self.method == NO_STOP else self.range_method.default_width
        )

    @property
    def first_stop(self) -> int:
        return self.range_method.first_stop(self.folds)

    def decide(self, counts: Sequence[FoldCounts]) -> Estimate:
        """The estimate after these folds, given in the order in which they were run."""
        finished = len(counts)
        if not 1 <= finished <= self.folds:
            raise GepocError(f"expected the counts of 1 to {self.folds} folds, not of {finished}")
        runs = CountArrays.of([counts])
        lower, upper = self.ranges(runs)
        stop = bool(self.stops(finished, lower, upper)[0])
        low, high = float(lower[0]), float(upper[0])
        reason = self._reason(finished, low, high, stop)
        return Estimate(self.method, float(runs.mean[0]), low, high, stop, reason)

    def compare(self, counts: Sequence[FoldCounts]) -> dict[str, Estimate]:
        """The estimate of every method that takes this many folds."""
        return {rule.method: rule.decide(counts) for rule in self.with_others()}

    def with_others(self) -> list["StopRule"]:
        """A rule for each method: this one, and the others at their default width."""
        return [
            self
            if name == self.method
            else StopRule(
                name, self.folds, None, method.fixed_confidence or self.confidence, self.target
            )
            for name, method in METHODS.items()
            if self.folds >= FEWEST_FOLDS and not method.refusal(self.folds)
        ]

    def ranges(self, runs: CountArrays) -> tuple[Floats, Floats]:
        """The lower and upper limits of many runs at once."""
        if runs.finished == self.folds:
            return runs.mean, runs.mean
        return self.range_method.ranges(runs, self.folds, self.confidence, self.target is not None)

    def stops(self, finished: int, lower: Floats, upper: Floats) -> NDArray[np.bool_]:
        """Which of these ranges end their run."""
        if self.method == NO_STOP or not self.first_stop <= finished < self.folds:
            return np.zeros(lower.shape, bool)
        stops = (upper - lower).round(DECIMALS) <= self.width_limit
        if self.target is not None:
            stops |= (lower > self.target) | (upper < self.target)
        return stops

    def _reason(self, finished: int, lower: float, upper: float, stop: bool) -> str:
        if finished == self.folds:
            return "all folds are done"
        if self.method == NO_STOP:
            return "every fold is run"
        if finished < self.first_stop:
            return f"no stop before fold {self.first_stop}"
        if self.target is not None and not lower <= self.target <= upper:
            side = "above" if lower > self.target else "below"
            return f"{side} the target of {100 * self.target:g}%"
        relation = "within" if stop else "over"
        return f"{100 * (upper - lower):.1f} points wide, {relation} {100 * self.width_limit:g}"


def _check_fraction(name: str, value: Any, example: str) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise GepocError(f"{name} must lie between 0 and 1 ({example}), not {value!r}")


def estimate(
    correct: Sequence[int],
    total: Sequence[int],
    folds: int = 10,
    method: str = "gepoc",
    max_width: float | None = None,
    *,
    confidence: float = CONFIDENCE,
    target: float | None = None,
    patients: Sequence[Sequence[tuple[int, int]] | None] | None = None,
) -> Estimate:
    """Estimate the mean accuracy of `folds` folds from the finished ones.

    `correct` and `total` hold a count for each finished fold. Where a fold tests several items of
    one patient, `patients` should hold, for each fold, a (correct, total) pair per patient.
    """
    rule = StopRule(method, folds, max_width, confidence, target)
    try:
        per_fold = [None] * len(total) if patients is None else patients
        rows = list(zip(correct, total, per_fold, strict=True))
    except (TypeError, ValueError):
        raise GepocError(
            "correct, total and patients (if given) must each have one entry per finished fold"
        ) from None
    return rule.decide([FoldCounts.at(f"fold {n}", *row) for n, row in enumerate(rows, 1)])
