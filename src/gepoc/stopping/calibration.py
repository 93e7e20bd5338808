"""The paper's simulation test, which picks G-EPOC's series for each number of finished folds."""

from collections.abc import Iterable, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import special

from gepoc.stopping.coalitions import ALL_SERIES, CONFIDENCE, Coalitions, Series
from gepoc.stopping.counts import Floats, holds

_SIMULATED_ITEMS = 100


class Trial(NamedTuple):
    """How a series did on all subsets of one size. Width and limits are means over successes."""

    series: Series
    success: float
    width: float = np.nan
    lower: float = np.nan
    upper: float = np.nan


# Table 1 of the paper (K = 10), by finished folds. Only ever shown for comparison.
PUBLISHED = {
    2: Trial(Series("binomial", "binomial", True), 1.00, 0.888),
    3: Trial(Series("normal", "binomial", True), 1.00, 0.733),
    4: Trial(Series("normal", "binomial", True), 1.00, 0.587),
    5: Trial(Series("normal", "binomial", True), 1.00, 0.462),
    6: Trial(Series("normal", "binomial", True), 1.00, 0.362),
    7: Trial(Series("normal", "binomial", True), 0.99, 0.286),
    8: Trial(Series("normal", "binomial", True), 0.98, 0.229),
    9: Trial(Series("Poisson", "normal", False), 1.00, 0.136),
}
PUBLISHED_FOLDS = 10


def simulated_scores(folds: int) -> Floats:
    """Scores from 0 to 100 along the inverse sigmoid; the sigmoid itself does not give Table 1."""
    curve = special.logit((np.arange(folds) + 0.5) / folds)
    return np.round(_SIMULATED_ITEMS * (curve - curve[0]) / np.ptp(curve))


def try_on_subsets(
    correct: Floats, total: Floats, finished: int, candidates: Iterable[Series]
) -> Iterator[Trial]:
    """Estimate one complete run's mean from every subset of `finished` folds."""
    subsets = np.array(list(combinations(range(len(correct)), finished)))
    coalitions = Coalitions(correct[subsets], total[subsets])
    for series in candidates:
        lower, upper = coalitions.range(series)
        held = holds(lower, upper, float(np.mean(correct / total)))
        if held.any():
            low, high = float(lower[held].mean()), float(upper[held].mean())
            yield Trial(series, float(held.mean()), high - low, low, high)
        else:
            yield Trial(series, 0.0)


def try_all_series(folds: int, finished: int) -> list[Trial]:
    scores, items = simulated_scores(folds), np.full(folds, float(_SIMULATED_ITEMS))
    return list(try_on_subsets(scores, items, finished, ALL_SERIES))


def select(trials: list[Trial]) -> Trial:
    """The narrowest of the series that succeed more than 95% of the time."""
    return min((trial for trial in trials if trial.success > CONFIDENCE), key=lambda t: t.width)


# A calibration takes seconds, so what `select` picks is kept here; the tests repeat it for every
# K. These are its picks for the last step, by K. The other steps are the same for all K.
_LAST_SERIES = {
    7: Series("Poisson", "normal", True),
    8: Series("Poisson", "normal", False),
    9: Series("Poisson", "normal", False),
    10: Series("Poisson", "normal", False),
    11: Series("Poisson", "Poisson", False),
    12: Series("Poisson", "Poisson", False),
}
CALIBRATED_FOLDS = range(3, 13)


def scheduled_series(folds: int, finished: int) -> Series:
    if finished == folds - 1 and folds in _LAST_SERIES:
        return _LAST_SERIES[folds]
    return Series("binomial" if finished == 2 else "normal", "binomial", True)
