"""A range for the final mean, from a prediction of the folds not yet run."""

import numpy as np
from scipy import special

from gepoc.stopping.counts import Floats, Runs


def predictive_range(runs: Runs, folds: int, confidence: float) -> tuple[Floats, Floats]:
    done, left = runs.finished, folds - runs.finished
    least = runs.accuracy.sum(axis=1) / folds
    if done < 2:
        return least, least + left / folds
    pooled = (runs.correct.sum(axis=1) + 1) / (runs.total.sum(axis=1) + 2)
    floor = pooled * (1 - pooled) * (1 / runs.total).mean(axis=1)
    variance = np.maximum(runs.accuracy.var(axis=1, ddof=1), floor)
    half = special.stdtrit(done - 1, (1 + confidence) / 2) * np.sqrt(variance * left / done / folds)
    return np.maximum(runs.mean - half, least), np.minimum(runs.mean + half, least + left / folds)
