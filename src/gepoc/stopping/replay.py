"""What a stop rule would have done on cross-validations that ran to the end."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gepoc.stopping.counts import Floats, holds
from gepoc.stopping.rule import Runs, StopRule


class Summary(NamedTuple):
    """Over all runs, each taken where it stopped. Errors are absolute, against the final mean."""

    coverage: float
    early_coverage: float | None
    stopped_early: float
    folds_used: float
    median_width: float
    mean_error: float
    worst_error: float
    wrong_side: float | None


@dataclass(frozen=True)
class Replay:
    """The running mean and the range after every fold, as arrays of runs x folds."""

    mean: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, runs: Runs, rule: StopRule) -> Self:
        prefixes = [runs.first(finished) for finished in range(1, rule.folds + 1)]
        steps = [(prefix.mean, *rule.ranges(prefix)) for prefix in prefixes]
        return cls(*np.stack(steps, axis=-1))

    def folds_used(self, rule: StopRule) -> NDArray[np.int_]:
        """Where each run ends. The ranges do not depend on the width limit, so any may be tried."""
        ends = np.column_stack(
            [
                rule.stops(finished, lower, upper) | (finished == rule.folds)
                for finished, (lower, upper) in enumerate(
                    zip(self.lower.T, self.upper.T, strict=True), 1
                )
            ]
        )
        return ends.argmax(axis=1) + 1

    def summary(self, used: NDArray[np.int_] | int, target: float | None = None) -> Summary:
        """The outcome of ending each run after `used` folds."""
        runs, folds = self.mean.shape
        used = np.broadcast_to(used, runs)
        end = np.arange(runs), used - 1
        lower, upper, final = self.lower[end], self.upper[end], self.mean[:, -1]
        covered, early = holds(lower, upper, final), used < folds
        error = np.abs(self.mean[end] - final)
        wrong_side = None
        if target is not None:
            wrong = (lower > target) & (final <= target) | (upper < target) & (final >= target)
            wrong_side = float(wrong.mean())
        return Summary(
            coverage=float(covered.mean()),
            early_coverage=float(covered[early].mean()) if early.any() else None,
            stopped_early=float(early.mean()),
            folds_used=float(used.mean()),
            median_width=float(np.median(upper - lower)),
            mean_error=float(np.nanmean(error)),
            worst_error=float(np.nanmax(error)),
            wrong_side=wrong_side,
        )

    def at_stop(self, rule: StopRule) -> Summary:
        return self.summary(self.folds_used(rule), rule.target)


def time_saved(seconds: Floats, used: NDArray[np.int_] | int, estimating: float = 0.0) -> float:
    """The paper's (C - (A + B)) / C over runs x folds: all folds, the estimate, the folds used."""
    spent = seconds.cumsum(axis=1)[np.arange(len(seconds)), used - 1] + estimating
    return float(np.mean(1 - spent / seconds.sum(axis=1)))
