"""A range for the final mean, from a prediction of the folds not yet run.

docs/stopping.md derives it. A fold's variance is its binomial variance times a dispersion of at
least 1. The dispersion is unknown, so the range averages over its posterior.
"""

import numpy as np
from scipy import special

from gepoc.stopping.counts import DECIMALS, CountArrays, Floats
from gepoc.stopping.method import Method

# The prior on the correlation between two items of a fold: log-uniform, from next to none to 1.
_CORRELATIONS = np.geomspace(1e-5, 1, 129)[1::2]  # the midpoints of 64 equal steps
# A run stops when its folds agree, so at the stop the spread beyond binomial noise is too low on
# average. Counting it this many times restores the coverage; benchmarks/stopping.py measures it.
_STOPPING_ALLOWANCE = 2.5
# Smaller folds (leave-one-out) have hardly any such spread to add to. They get half the risk.
_TINY_FOLD = 4


class Predictive(Method):
    name, title, default_width = "predictive", "predictive", 0.10

    def first_stop(self, folds: int) -> int:
        # Two folds agree by luck too often, unless they are the only look.
        return min(3, folds - 1)

    def ranges(
        self, runs: CountArrays, folds: int, confidence: float, has_target: bool
    ) -> tuple[Floats, Floats]:
        # A target is tested anew after every fold, and a stray range is the likeliest to pass.
        # Each look gets half the risk, so that the whole run keeps within it.
        return _predict(runs, folds, (1 + confidence) / 2 if has_target else confidence)

    def describe(self, confidence: float, has_target: bool) -> str:
        widened = ", widened for testing a target" if has_target else ""
        return f"a predictive interval at {100 * confidence:g}%{widened}"


def _predict(runs: CountArrays, folds: int, confidence: float) -> tuple[Floats, Floats]:
    """The lower and upper limit of each run's mean over all `folds` folds."""
    seen, unseen, mean = runs.finished, folds - runs.finished, runs.mean
    # The harmonic mean, because variances go with 1 / size.
    size = 1 / (1 / runs.total).mean(axis=1)
    risk = np.where(size < _TINY_FOLD, 0.5, 1) * (1 - confidence)
    items = np.maximum(size / _design_effect(runs), 1)
    dispersions = 1 + (items[:, None] - 1) * _CORRELATIONS
    scales = np.sqrt(1 + _STOPPING_ALLOWANCE * (dispersions - 1))
    quantile = _mixture_quantile(_posterior(runs, items, dispersions), scales, risk)

    # Wilson's limits: the final means M with (mean - M)^2 = reach * M * (1 - M).
    reach = quantile**2 / items * unseen / (seen * folds)
    centre = (mean + reach / 2) / (1 + reach)
    half = np.sqrt(reach * mean * (1 - mean) + reach**2 / 4) / (1 + reach)
    least = mean * seen / folds
    most = 1 - (1 - mean) * seen / folds
    lower, upper = (centre - half).clip(least, mean), (centre + half).clip(mean, most)
    return lower.round(DECIMALS), upper.round(DECIMALS)


def _design_effect(runs: CountArrays) -> Floats:
    """How many times noisier than independent items the patients make a fold; 1 if not given."""
    correct = runs.patient_correct.reshape(len(runs.total), -1)
    total = runs.patient_total.reshape(len(runs.total), -1)
    # Laplace's rule, by patient: add a typical one who is all right and one who is all wrong.
    # Errors that come a whole patient at a time are then allowed for before the first is seen.
    typical = np.maximum((total**2).sum(axis=1) / np.maximum(total.sum(axis=1), 1), 1)
    correct = np.column_stack([correct, typical, np.zeros_like(typical)])
    total = np.column_stack([total, typical, typical])
    accuracy = correct.sum(axis=1) / total.sum(axis=1)
    clustered = ((correct - accuracy[:, None] * total) ** 2).sum(axis=1)
    return np.maximum(clustered / (total.sum(axis=1) * accuracy * (1 - accuracy)), 1)


def _posterior(runs: CountArrays, items: Floats, dispersions: Floats) -> Floats:
    """The weight of each dispersion, from the chi-square likelihood of the spread between folds."""
    seen, mean = runs.finished, runs.mean
    # The spread is read from where the errors fall. Of e errors, 1 - 1/e of the usual information
    # is left: a single one could not have fallen otherwise than in one fold.
    errors = np.minimum(mean, 1 - mean) * items * seen
    information = 1 - 1 / np.maximum(errors, 1)
    binomial = np.where(information > 0, mean * (1 - mean) / items, 1)
    pearson = seen * runs.accuracy.var(axis=1) / binomial
    deviance = (seen - 1) * np.log(dispersions) + pearson[:, None] / dispersions
    return special.softmax(-information[:, None] * deviance / 2, axis=1)


def _mixture_quantile(weights: Floats, scales: Floats, risk: Floats) -> Floats:
    """The q for which a mixture of centred normals leaves `risk` outside -q to q."""
    tail = risk / 2
    low, high = -special.ndtri(tail) * scales[:, [0, -1]].T
    for _ in range(20):
        middle = np.sqrt(low * high)
        short = (weights * special.ndtr(-middle[:, None] / scales)).sum(axis=1) > tail
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return high
