"""G-EPOC's range (Noguchi et al. 2021): an interval for each coalition of folds, then two GLMs.

The fits are written out, and tested against statsmodels, because a calibration needs tens of
thousands of them, and importing statsmodels takes longer than all else in `gepoc estimate`.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from gepoc.stopping.counts import DECIMALS, Floats

CONFIDENCE = 0.95
_UPPER = (1 + CONFIDENCE) / 2
_Z = special.ndtri(_UPPER)
# From this count on, MATLAB's poissfit takes the normal approximation; Table 1 depends on it.
_LARGE_POISSON_COUNT = 100
# A separated fit runs off to infinity. Held here, its standard error opens the range to [0, 1].
_LINK_LIMIT = 30
_MAX_STEPS = 40


class Series(NamedTuple):
    """One of the paper's 18 ways from coalitions to a range."""

    primary: str
    secondary: str
    wide: bool

    def __str__(self) -> str:
        return f"{self.primary}/{self.secondary}/{'wide' if self.wide else 'standard'}"


class Coalitions:
    """Every non-empty set of finished folds, pooled. Takes runs x folds (two or more)."""

    def __init__(self, correct: Floats, total: Floats) -> None:
        folds = correct.shape[1]
        members = (np.arange(1, 2**folds) >> np.arange(folds)[:, None]) & 1
        correct, total = correct @ members, total @ members

        # Cached, because the 18 series share 3 sets of intervals and 9 pairs of fits.
        @cache
        def intervals(primary: str) -> tuple[Floats, Floats]:
            return _FAMILIES[primary].interval(correct, total)

        @cache
        def fits(primary: str, secondary: str) -> Floats:
            family = _FAMILIES[secondary]
            return np.stack([_read_glm(correct / total, y, family) for y in intervals(primary)])

        self._fits = fits

    def range(self, series: Series) -> tuple[Floats, Floats]:
        """The lower and upper limit of each run."""
        fits = self._fits(series.primary, series.secondary).clip(0, 1).round(DECIMALS)
        values = np.concatenate(fits) if series.wide else fits[:, 1]
        return values.min(axis=0), values.max(axis=0)


def _normal_interval(correct: Floats, total: Floats) -> tuple[Floats, Floats]:
    accuracy = correct / total
    freedom = np.maximum(total - 1, 1)
    half = special.stdtrit(freedom, _UPPER) * np.sqrt(accuracy * (1 - accuracy) / freedom)
    # One item has no spread to measure.
    return np.where(total > 1, accuracy - half, 0), np.where(total > 1, accuracy + half, 1)


def _binomial_interval(correct: Floats, total: Floats) -> tuple[Floats, Floats]:
    wrong = total - correct
    lower = special.betaincinv(np.maximum(correct, 1), wrong + 1, 1 - _UPPER)
    upper = special.betaincinv(correct + 1, np.maximum(wrong, 1), _UPPER)
    return np.where(correct > 0, lower, 0), np.where(wrong > 0, upper, 1)


def _poisson_interval(correct: Floats, total: Floats) -> tuple[Floats, Floats]:
    lower, upper = correct - _Z * np.sqrt(correct), correct + _Z * np.sqrt(correct)
    small = correct < _LARGE_POISSON_COUNT
    upper[small] = special.gammaincinv(correct[small] + 1, _UPPER)
    small &= correct > 0
    lower[small] = special.gammaincinv(correct[small], 1 - _UPPER)
    return lower / total, upper / total


class _Family(NamedTuple):
    interval: Callable[[Floats, Floats], tuple[Floats, Floats]]
    support: tuple[float, float]
    link: Callable[[Floats], Floats]
    inverse_link: Callable[[Floats], Floats]
    variance: Callable[[Floats], Floats]
    estimates_dispersion: bool = False


_FAMILIES = {
    "normal": _Family(
        _normal_interval, (-np.inf, np.inf), np.asarray, np.asarray, np.ones_like, True
    ),
    "binomial": _Family(
        _binomial_interval, (0, 1), special.logit, special.expit, lambda mean: mean * (1 - mean)
    ),
    "Poisson": _Family(_poisson_interval, (0, np.inf), np.log, np.exp, np.asarray),
}
ALL_SERIES = tuple(
    Series(primary, secondary, wide)
    for primary in _FAMILIES
    for secondary in _FAMILIES
    for wide in (False, True)
)


def _read_glm(x: Floats, y: Floats, family: _Family) -> Floats:
    """Fit y on x in each row; return the lower limit, value and upper limit at the mean of x."""
    y = y.clip(*family.support)
    # Centred, the intercept is the value wanted. Equal folds leave the intercept alone to fit.
    sloped = np.ptp(x, axis=1, keepdims=True) > 0
    x = x - x.mean(axis=1, keepdims=True)
    linear = family.link((y + 0.5) / 2)
    for _ in range(_MAX_STEPS):
        fitted = family.inverse_link(linear)
        weight = family.variance(fitted)
        intercept, slope, variance = _weighted_line(
            x, linear + (y - fitted) / weight, weight, sloped
        )
        previous, linear = linear, (intercept + slope * x).clip(-_LINK_LIMIT, _LINK_LIMIT)
        if np.abs(linear - previous).max() < 1e-8:
            break
    quantile = _Z
    if family.estimates_dispersion:
        freedom = x.shape[1] - 1 - sloped
        variance *= _row_sum((y - linear) ** 2) / freedom
        quantile = special.stdtrit(freedom, _UPPER)
    half = quantile * np.sqrt(variance)
    limits = np.hstack([intercept - half, intercept, intercept + half]).T
    return family.inverse_link(limits.clip(-_LINK_LIMIT, _LINK_LIMIT))


def _weighted_line(
    x: Floats, y: Floats, weight: Floats, sloped: np.ndarray
) -> tuple[Floats, Floats, Floats]:
    """Weighted least squares in each row: intercept, slope and the intercept's variance."""
    mass = _row_sum(weight)
    x_mean, y_mean = _row_sum(weight * x) / mass, _row_sum(weight * y) / mass
    x_spread = np.where(sloped, _row_sum(weight * (x - x_mean) ** 2), np.inf)
    slope = _row_sum(weight * (x - x_mean) * (y - y_mean)) / x_spread
    return y_mean - slope * x_mean, slope, 1 / mass + x_mean**2 / x_spread


def _row_sum(values: Floats) -> Floats:
    return values.sum(axis=1, keepdims=True)
