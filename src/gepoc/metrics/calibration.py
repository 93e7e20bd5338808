"""Whether probabilities can be taken at their word: Cox's logistic calibration."""

from collections.abc import Callable

import numpy as np
from scipy import special

from gepoc.metrics.bootstrap import CONFIDENCE
from gepoc.metrics.figures import Calibration, Figure

# Beyond this, the logit of a probability is rounding noise with great leverage.
_SUREST = 1 - 1e-6
# Patients of each class. With fewer, the slope runs off toward infinity.
_FEWEST_IN_OVERLAP = 3
# In log odds, for each standard deviation of the logits.
_STEEPEST = 1e4


def calibration(
    positive: np.ndarray, probabilities: np.ndarray, patients: np.ndarray
) -> Calibration:
    """The intercept is that in the large: with the slope held at 1."""
    logit = special.logit(probabilities.clip(1 - _SUREST, _SUREST))
    sides = logit[positive], logit[~positive]
    slope = intercept = Figure(reason="a class has no cases")
    if all(map(len, sides)):
        people = np.unique(patients, return_inverse=True)[1]
        ones = np.ones((len(logit), 1))
        shift = _intercept(positive, logit)
        intercept = _with_interval(shift, shift + logit, ones, positive, people)
        slope = Figure(reason="the classes' probabilities hardly overlap")
        overlap = (max(map(np.min, sides)) <= logit) & (logit <= min(map(np.max, sides)))
        if not np.ptp(logit):
            slope = Figure(reason="all probabilities are equal")
        elif _patients_of_rarer_class(positive[overlap], people[overlap]) >= _FEWEST_IN_OVERLAP:
            slope = _slope(positive, logit, people)
    return Calibration(
        prevalence=positive.mean(),
        mean_probability=probabilities.mean(),
        slope=slope,
        intercept=intercept,
    )


def _patients_of_rarer_class(positive: np.ndarray, people: np.ndarray) -> int:
    return min(len(set(people[positive])), len(set(people[~positive])))


def _intercept(positive: np.ndarray, logit: np.ndarray) -> float:
    """By maximum likelihood. Newton's method would run off where the probabilities are sure."""
    usual = special.logit(share := positive.mean())
    low, high = usual - logit.max() - 1, usual - logit.min() + 1
    return _root(lambda shift: special.expit(logit + shift).mean() - share, low, high)


def _slope(positive: np.ndarray, logit: np.ndarray, people: np.ndarray) -> Figure:
    def fitted_logit(slope: float) -> np.ndarray:
        return slope * logit + _intercept(positive, slope * logit)

    def gradient(slope: float) -> float:
        return (positive - special.expit(fitted_logit(slope))) @ (logit - logit.mean())

    limit = _STEEPEST / logit.std()
    if not gradient(-limit) > 0 > gradient(limit):
        return Figure(reason="its fit does not converge")
    slope, design = _root(gradient, -limit, limit), np.c_[np.ones(len(logit)), logit]
    return _with_interval(slope, fitted_logit(slope), design, positive, people)


def _root(function: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq  # slow to import, and only a finished run needs it

    return float(brentq(function, low, high))


def _with_interval(
    value: float,
    fitted_logit: np.ndarray,
    design: np.ndarray,
    positive: np.ndarray,
    people: np.ndarray,
) -> Figure:
    """`value` is the coefficient of the last column of `design`."""
    rarest = _patients_of_rarer_class(positive, people)
    if rarest < 2:
        return Figure(value=value, reason="too few patients for an interval")

    # A jackknife over patients, by one Newton step: the usual sandwich is too narrow for few.
    fitted = special.expit(fitted_logit)
    scores = np.zeros((people.max() + 1, design.shape[1], 1))
    information = np.zeros((people.max() + 1, design.shape[1], design.shape[1]))
    np.add.at(scores, people, (design * (positive - fitted)[:, None])[..., None])
    weighted = design * (fitted * (1 - fitted))[:, None]
    np.add.at(information, people, weighted[:, :, None] * design[:, None])
    shifts = (np.linalg.pinv(information.sum(0) - information) @ scores)[:, -1]
    # Where the classes hardly overlap, a few patients carry the fit (Satterthwaite).
    variance = (shifts**2).sum()
    freedom = min(rarest - 1, variance**2 / max((shifts**4).sum(), 1e-300)) or 1
    half = special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance)
    half += abs(shifts.sum())  # the jackknife's estimate of the bias
    return Figure(value=value, lower=value - half, upper=value + half)
