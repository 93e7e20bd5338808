"""The paper's two tests of G-EPOC on complete runs: all subsets of N folds, and the first N."""

import time
from typing import NamedTuple

import numpy as np
from scipy import special

from gepoc.stopping.calibration import scheduled_series, try_on_subsets
from gepoc.stopping.coalitions import CONFIDENCE, Coalitions
from gepoc.stopping.counts import CountArrays, Floats, holds
from gepoc.stopping.replay import time_saved


class PaperTests(NamedTuple):
    """Means over runs, for one number of finished folds."""

    subset_success: float
    subset_width: float | None
    subset_lower: float | None
    subset_upper: float | None
    midpoint_bias: float
    midpoint_success: float
    time_saved: float | None


def paper_tests(runs: CountArrays, finished: int, seconds: Floats | None = None) -> PaperTests:
    folds = runs.finished
    series = scheduled_series(folds, finished)
    trials = [
        next(try_on_subsets(correct, total, finished, [series]))
        for correct, total in zip(runs.correct, runs.total, strict=True)
    ]
    limits = [(trial.width, trial.lower, trial.upper) for trial in trials if trial.success]
    width, lower, upper = np.mean(limits, axis=0).tolist() if limits else (None, None, None)

    first = runs.first(finished)
    start = time.perf_counter()
    midpoint = np.mean(Coalitions(first.correct, first.total).range(series), axis=0)
    estimating = (time.perf_counter() - start) / len(midpoint)
    # The paper's reference for a midpoint is the t interval of all the folds.
    standard_error = runs.accuracy.std(axis=1, ddof=1) / np.sqrt(folds)
    half = special.stdtrit(folds - 1, (1 + CONFIDENCE) / 2) * standard_error
    return PaperTests(
        subset_success=float(np.mean([trial.success for trial in trials])),
        subset_width=width,
        subset_lower=lower,
        subset_upper=upper,
        midpoint_bias=float(np.mean(midpoint - runs.mean)),
        midpoint_success=float(holds(runs.mean - half, runs.mean + half, midpoint).mean()),
        time_saved=None if seconds is None else time_saved(seconds, finished, estimating),
    )
