"""A range for the final mean, from a prediction of the folds not yet run.

docs/stopping.md derives it. A fold's variance is its binomial variance times a dispersion of at
least 1. The dispersion is unknown, so the range averages over its posterior.
"""

import numpy as np
from scipy import special

from gepoc.stopping.counts import DECIMALS, CountArrays, Floats
from gepoc.stopping.items import PooledRuns
from gepoc.stopping.method import Method

_STEPS = (np.arange(32) + 0.5) / 32
# The prior on the correlation between two items of a fold: log-uniform, from next to none to 1.
_CORRELATIONS = 1e-5**_STEPS
# A run stops when its folds agree, so at the stop the spread beyond binomial noise is too low on
# average. Counting it this many times restores the coverage; benchmarks/stopping.py measures it.
_STOPPING_ALLOWANCE = 2.5
# Where the patients are not given: their share of the prior, and how many errors may be one's.
_UNKNOWN_SHARE, _UNKNOWN_CLUMP = 0.4, 3
# Smaller folds (leave-one-out) have hardly any such spread to add to. They get half the risk.
_TINY_FOLD = 4
# Fewer patients of a class, at equal size, say too little of a pooled metric's variance.
FEWEST_PATIENTS = 12
# How far one patient whom no fold has shown yet may lie from the others of a class.
_SURPRISE = {"balanced_accuracy": 0.7, "auc": 0.3}


class Predictive(Method):
    name, title, default_width = "predictive", "predictive", 0.10
    metrics = ("accuracy", *_SURPRISE)

    def first_stop(self, folds: int) -> int:
        # Two folds agree by luck too often, unless they are the only look.
        return min(3, folds - 1)

    def ranges(
        self, runs: CountArrays, folds: int, confidence: float, has_target: bool
    ) -> tuple[Floats, Floats]:
        seen, mean = runs.finished, runs.mean
        # The harmonic mean, because variances go with 1 / size.
        size = 1 / (1 / runs.total).mean(axis=1)
        risk = np.where(size < _TINY_FOLD, 0.5, 1) * _risk(confidence, has_target)
        items = np.maximum(size / _design_effect(runs), 1)
        has_patients = runs.patient_total.sum(axis=(1, 2)) == runs.total.sum(axis=1)
        quantile = _quantile(mean, items, runs.accuracy.var(axis=1), seen, has_patients, risk)
        lower, upper = _wilson(mean, quantile**2 / items * (1 / seen - 1 / folds))
        least, most = mean * seen / folds, 1 - (1 - mean) * seen / folds
        return lower.clip(least, mean).round(DECIMALS), upper.clip(mean, most).round(DECIMALS)

    def pooled_ranges(
        self, runs: PooledRuns, folds: int, confidence: float, has_target: bool
    ) -> tuple[Floats, Floats]:
        seen, spread, mean = runs.finished, runs.spread(), np.nan_to_num(runs.mean)
        patients = [cases.effective_patients.clip(min=1) for cases in runs.cases]
        surprise = [((_SURPRISE[runs.metric.name] / len(p) / p) ** 2).sum() for p in patients]
        # As many independent items a fold as would give a proportion this variance.
        prior = np.array([(0.5 / p).mean() for p in patients])
        share = (mean + prior) / (1 + 2 * prior)
        items = share * (1 - share) / (spread.by_patient + surprise) / seen
        risk = np.full(len(mean), _risk(confidence, has_target))
        quantile = _quantile(mean, items, seen * spread.by_fold, seen, runs.has_patients, risk)
        # The last few folds hold too few patients for their sum to be normal.
        heavy_tails = 1 + 1 / (folds - seen) ** 2
        lower, upper = _wilson(mean, heavy_tails * quantile**2 / items * (1 / seen - 1 / folds))
        enough = np.array([p.min() >= FEWEST_PATIENTS for p in patients])
        lower, upper = np.minimum(lower, mean).clip(min=0), np.maximum(upper, mean).clip(max=1)
        return np.where(enough, lower, 0).round(DECIMALS), np.where(enough, upper, 1).round(
            DECIMALS
        )

    def describe(self, confidence: float, has_target: bool) -> str:
        widened = ", widened for testing a target" if has_target else ""
        return f"a predictive interval at {100 * confidence:g}%{widened}"


def _risk(confidence: float, has_target: bool) -> float:
    # A target is tested anew after every fold, and a stray range is the likeliest to pass.
    # Each look gets half the risk, so that the whole run keeps within it.
    return (1 - confidence) / (2 if has_target else 1)


def _wilson(mean: Floats, reach: Floats) -> tuple[Floats, Floats]:
    """The final values M with (mean - M)^2 = reach * M * (1 - M)."""
    centre = (mean + reach / 2) / (1 + reach)
    half = np.sqrt(reach * mean * (1 - mean) + reach**2 / 4) / (1 + reach)
    return centre - half, centre + half


def _design_effect(runs: CountArrays) -> Floats:
    """How many times noisier than independent items the patients make a fold; 1 if not given."""
    correct = runs.patient_correct.reshape(len(runs.total), -1)
    total = runs.patient_total.reshape(len(runs.total), -1)
    # Jeffreys' rule, by patient: add half a typical one who is all right and half one who is all
    # wrong. Errors that come a whole patient at a time are then allowed for before one is seen.
    typical = np.maximum((total**2).sum(axis=1) / np.maximum(total.sum(axis=1), 1), 1)
    items = total.sum(axis=1) + typical
    accuracy = (correct.sum(axis=1) + typical / 2) / items
    clustered = ((correct - accuracy[:, None] * total) ** 2).sum(axis=1)
    clustered += typical**2 * (accuracy**2 + (1 - accuracy) ** 2) / 2
    return np.maximum(clustered / (items * accuracy * (1 - accuracy)), 1)


def _quantile(
    mean: Floats, items: Floats, between: Floats, seen: int, has_patients: np.ndarray, risk: Floats
) -> Floats:
    """How many binomial SDs the range reaches. `between` is the variance among the folds."""
    most = np.maximum(items, 1)[:, None]
    # Unknown patients may have any size. Their part of the prior is log-uniform on the dispersion.
    dispersions = np.hstack([1 + (most - 1) * _CORRELATIONS, most**_STEPS])
    log_prior = np.zeros(dispersions.shape)
    odds = np.log(_UNKNOWN_SHARE / (1 - _UNKNOWN_SHARE))
    log_prior[:, len(_STEPS) :] = np.where(has_patients, -np.inf, odds)[:, None]

    # The spread is read from where the errors fall. Of e errors, 1 - 1/e of the usual information
    # is left: a single one could not have fallen otherwise than in one fold.
    errors = np.minimum(mean, 1 - mean) * items * seen / np.where(has_patients, 1, _UNKNOWN_CLUMP)
    information = 1 - 1 / np.maximum(errors, 1)
    pearson = seen * between / np.where(information > 0, mean * (1 - mean) / items, 1)
    deviance = (seen - 1) * np.log(dispersions) + pearson[:, None] / dispersions
    posterior = special.softmax(log_prior - information[:, None] * deviance / 2, axis=1)
    return _mixture_quantile(posterior, np.sqrt(1 + _STOPPING_ALLOWANCE * (dispersions - 1)), risk)


def _mixture_quantile(weights: Floats, scales: Floats, risk: Floats) -> Floats:
    """The q for which a mixture of centred normals leaves `risk` outside -q to q."""
    tail = risk / 2
    low, high = -special.ndtri(tail) * np.array([scales.min(axis=1), scales.max(axis=1)])
    for _ in range(20):
        middle = np.sqrt(low * high)
        short = (weights * special.ndtr(-middle[:, None] / scales)).sum(axis=1) > tail
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    return high
