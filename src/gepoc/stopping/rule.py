"""The stop rule that the harness, `gepoc estimate`, `cross_validate` and replays all share."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gepoc.errors import GepocError
from gepoc.stopping.calibration import CALIBRATED_FOLDS, scheduled_series
from gepoc.stopping.coalitions import CONFIDENCE, Coalitions
from gepoc.stopping.counts import DECIMALS, CountArrays, Floats, FoldCounts
from gepoc.stopping.predictive import predictive_range

__all__ = ["DEFAULT_WIDTHS", "Estimate", "FoldCounts", "StopRule", "estimate"]

DEFAULT_WIDTHS = {"gepoc": 0.20, "predictive": 0.10}
METHODS = (*DEFAULT_WIDTHS, "none")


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
        if self.method not in METHODS:
            raise GepocError(f"unknown method {self.method!r}; choose from {', '.join(METHODS)}")
        if not isinstance(self.folds, Integral) or self.folds < 2:
            raise GepocError(f"folds must be a whole number, 2 or more, not {self.folds!r}")
        if self.method != "none" and not available_methods(self.folds):
            raise GepocError("stopping early takes 3 folds or more; with 2, use the method none")
        if self.method != "none" and self.method not in available_methods(self.folds):
            raise GepocError(
                f"G-EPOC is calibrated for {CALIBRATED_FOLDS[0]} to {CALIBRATED_FOLDS[-1]} folds, "
                f"not {self.folds}; the predictive method takes any number from 3 on"
            )
        if self.max_width is not None:
            _check_fraction("max_width", self.max_width, "0.10 is 10 points")
        if self.target is not None:
            _check_fraction("target", self.target, "0.85 is 85%")
        _check_fraction("confidence", self.confidence, "0.95 is 95%")
        if self.method == "gepoc" and self.confidence != CONFIDENCE:
            raise GepocError(
                f"G-EPOC is defined at a confidence of {CONFIDENCE} only; "
                f"for {self.confidence} use the predictive method"
            )

    @property
    def width_limit(self) -> float:
        """`max_width`, or the method's default."""
        return self.max_width or DEFAULT_WIDTHS.get(self.method, 0.0)

    @property
    def first_stop(self) -> int:
        """The fewest folds that can end a run.

        Two folds agree by luck too often for the predictive range, unless they are its only look.
        """
        return 2 if self.method == "gepoc" else min(3, self.folds - 1)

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
            if method == self.method
            else StopRule(
                method,
                self.folds,
                confidence=CONFIDENCE if method == "gepoc" else self.confidence,
                target=self.target,
            )
            for method in available_methods(self.folds)
        ]

    def ranges(self, runs: CountArrays) -> tuple[Floats, Floats]:
        """The lower and upper limits of many runs at once."""
        if runs.finished == self.folds:
            return runs.mean, runs.mean
        if self.method != "gepoc":
            # A target is tested anew after every fold, and a stray range is the likeliest to
            # pass. Each look gets half the risk, so that the whole run keeps within it.
            confidence = self.confidence if self.target is None else (1 + self.confidence) / 2
            return predictive_range(runs, self.folds, confidence)
        if runs.finished < self.first_stop:
            return np.zeros_like(runs.mean), np.ones_like(runs.mean)
        series = scheduled_series(self.folds, runs.finished)
        return Coalitions(runs.correct, runs.total).range(series)

    def stops(self, finished: int, lower: Floats, upper: Floats) -> NDArray[np.bool_]:
        """Which of these ranges end their run."""
        if self.method == "none" or not self.first_stop <= finished < self.folds:
            return np.zeros(lower.shape, bool)
        stops = (upper - lower).round(DECIMALS) <= self.width_limit
        if self.target is not None:
            stops |= (lower > self.target) | (upper < self.target)
        return stops

    def _reason(self, finished: int, lower: float, upper: float, stop: bool) -> str:
        if finished == self.folds:
            return "all folds are done"
        if self.method == "none":
            return "every fold is run"
        if finished < self.first_stop:
            return f"no stop before fold {self.first_stop}"
        if self.target is not None and not lower <= self.target <= upper:
            side = "above" if lower > self.target else "below"
            return f"{side} the target of {100 * self.target:g}%"
        relation = "within" if stop else "over"
        return f"{100 * (upper - lower):.1f} points wide, {relation} {100 * self.width_limit:g}"


def available_methods(folds: int) -> list[str]:
    takes = {"gepoc": folds in CALIBRATED_FOLDS, "predictive": folds >= 3}
    return [method for method in DEFAULT_WIDTHS if takes[method]]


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
