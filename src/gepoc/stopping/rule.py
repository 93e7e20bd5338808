"""The stop rule that the harness, `gepoc estimate`, `cross_validate` and replays all share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gepoc.errors import GepocError
from gepoc.metrics.confusion import ACCURACY
from gepoc.metrics.registry import AUTO, METRICS, PRIMARY, primary_metric
from gepoc.stopping.coalitions import CONFIDENCE
from gepoc.stopping.counts import DECIMALS, CountArrays, Floats, FoldCounts
from gepoc.stopping.items import FoldItems, PooledRuns, split_into_folds
from gepoc.stopping.method import Method
from gepoc.stopping.registry import METHODS, NO_STOP, range_method

FEWEST_FOLDS = 3

Folds = Sequence[FoldCounts | FoldItems]
Runs = CountArrays | PooledRuns


@dataclass(frozen=True)
class Estimate:
    """Where the metric of all K folds is expected, and whether to skip the rest.

    `mean` is the plain mean of the finished folds' accuracies, or another metric of their pooled
    items, which is NaN while a class has none. `stop` is false once no fold is left to skip.
    """

    method: str
    mean: float
    lower: float
    upper: float
    stop: bool
    reason: str
    metric: str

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
    metric: str = ACCURACY.name

    def __post_init__(self) -> None:
        if self.metric not in PRIMARY:
            raise GepocError(
                f"unknown metric {self.metric!r}; choose from {', '.join([AUTO, *PRIMARY])}"
            )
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
        return range_method(self.method, self.metric)

    @property
    def deciding(self) -> str:
        """`method`, or the one that stands in where it is not defined for the metric."""
        return NO_STOP if self.method == NO_STOP else self.range_method.name

    @property
    def width_limit(self) -> float:
        """`max_width`, or the method's default."""
        return self.max_width or (
            0.0 if self.method == NO_STOP else self.range_method.default_width
        )

    @property
    def first_stop(self) -> int:
        return self.range_method.first_stop(self.folds)

    def gather(self, runs: Sequence[Folds]) -> Runs:
        """Runs that are equally far along, in the form that the metric's ranges take."""
        if self.metric == ACCURACY.name:
            return CountArrays.of(
                [[f.counts if isinstance(f, FoldItems) else f for f in run] for run in runs]
            )
        items = [[fold for fold in run if isinstance(fold, FoldItems)] for run in runs]
        if not all(items):
            raise GepocError(
                f"counts do not give the {METRICS[self.metric].noun}. Give a table with a row "
                "for each item, and the columns fold, label and probability"
            )
        return PooledRuns(items, METRICS[self.metric])

    def decide(self, folds: Folds) -> Estimate:
        """The estimate after these folds, given in the order in which they were run."""
        finished = len(folds)
        if not 1 <= finished <= self.folds:
            raise GepocError(f"expected the counts of 1 to {self.folds} folds, not of {finished}")
        runs = self.gather([folds])
        lower, upper = self.ranges(runs)
        stop = bool(self.stops(finished, lower, upper)[0])
        low, high = float(lower[0]), float(upper[0])
        reason = self._reason(finished, low, high, stop)
        return Estimate(self.deciding, float(runs.mean[0]), low, high, stop, reason, self.metric)

    def compare(self, folds: Folds) -> dict[str, Estimate]:
        """The estimate of every method that takes this metric and this many folds."""
        return {rule.deciding: rule.decide(folds) for rule in self.with_others()}

    def with_others(self) -> list["StopRule"]:
        """A rule for each method: this one, and the others at their default width."""
        return [
            self
            if name == self.deciding
            else replace(
                self,
                method=name,
                max_width=None,
                confidence=method.fixed_confidence or self.confidence,
            )
            for name, method in METHODS.items()
            if self.folds >= FEWEST_FOLDS
            and self.metric in method.metrics
            and not method.refusal(self.folds)
        ]

    def ranges(self, runs: Runs) -> tuple[Floats, Floats]:
        """The lower and upper limits of many runs at once."""
        if runs.finished == self.folds:
            return runs.mean, runs.mean
        settings = self.folds, self.confidence, self.target is not None
        if isinstance(runs, PooledRuns):
            return self.range_method.pooled_ranges(runs, *settings)
        return self.range_method.ranges(runs, *settings)

    def stand_in_note(self) -> str | None:
        if self.deciding == self.method:
            return None
        return (
            f"{METHODS[self.method].title} is not defined for {METRICS[self.metric].noun}, "
            f"so the {self.range_method.title} range decides."
        )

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
            return (
                f"{side} the target of {METRICS[self.metric].text(self.target).replace('.0%', '%')}"
            )
        if self.metric != ACCURACY.name and (lower, upper) == (0, 1):
            return "a class has too few patients so far for a range"
        relation = "within" if stop else "over"
        return f"{100 * (upper - lower):.1f} points wide, {relation} {100 * self.width_limit:g}"


def metric_for(name: str, folds: Folds) -> str:
    """The metric that `auto` stands for; counts give nothing but accuracy."""
    labels = [fold.labels for fold in folds if isinstance(fold, FoldItems)]
    return primary_metric(name, np.concatenate(labels or [np.zeros(1)]))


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


def estimate_metric(
    labels: ArrayLike,
    probabilities: ArrayLike,
    fold: ArrayLike,
    patients: ArrayLike | None = None,
    metric: str = "auc",
    folds: int = 10,
    max_width: float | None = None,
    *,
    predictions: ArrayLike | None = None,
    method: str = "predictive",
    confidence: float = CONFIDENCE,
    target: float | None = None,
) -> Estimate:
    """Estimate a metric of all `folds` folds, from an entry for each item of the finished ones.

    `probabilities` holds that of class 1, or a column for each class; `labels` count from 0.
    `predictions` holds the predicted classes, if they are not the most probable ones.
    """
    finished = split_into_folds(labels, probabilities, fold, patients, predictions)
    rule = StopRule(method, folds, max_width, confidence, target, metric_for(metric, finished))
    return rule.decide(finished)
