"""Whether probabilities can be taken at their word: Cox's logistic calibration."""

import warnings

import numpy as np
from scipy import special

from gepoc.metrics.bootstrap import CONFIDENCE
from gepoc.metrics.figures import Calibration, Figure

# Beyond this, the logit of a probability is rounding noise with great leverage.
_SUREST = 1 - 1e-6
# Patients of each class. With fewer, the slope runs off toward infinity.
_FEWEST_IN_OVERLAP = 3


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
        intercept = _last_coefficient(positive, ones, logit, people)
        slope = Figure(reason="the classes' probabilities hardly overlap")
        overlap = (max(map(np.min, sides)) <= logit) & (logit <= min(map(np.max, sides)))
        if not np.ptp(logit):
            slope = Figure(reason="all probabilities are equal")
        elif _patients_of_rarer_class(positive[overlap], people[overlap]) >= _FEWEST_IN_OVERLAP:
            slope = _last_coefficient(positive, np.c_[ones, logit], None, people)
    return Calibration(
        prevalence=positive.mean(),
        mean_probability=probabilities.mean(),
        slope=slope,
        intercept=intercept,
    )


def _patients_of_rarer_class(positive: np.ndarray, people: np.ndarray) -> int:
    return min(len(set(people[positive])), len(set(people[~positive])))


def _last_coefficient(
    positive: np.ndarray, design: np.ndarray, offset: np.ndarray | None, people: np.ndarray
) -> Figure:
    # Imported here, since they take a second, and only a finished run needs them.
    from scipy.optimize import brentq
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    # From its own start, very sure probabilities send statsmodels to 1e15, where it "converges".
    start = None
    if offset is not None:
        start = [brentq(lambda a: special.expit(offset + a).mean() - positive.mean(), -50, 50)]
    with warnings.catch_warnings(action="ignore"):  # of separation, which `converged` tells too
        fit = GLM(positive.astype(float), design, Binomial(), offset=offset).fit(start)
    if not fit.converged:
        return Figure(reason="its fit does not converge")
    value = float(fit.params[-1])
    rarest = _patients_of_rarer_class(positive, people)
    if rarest < 2:
        return Figure(value=value, reason="too few patients for an interval")

    # A jackknife over patients, by one Newton step: the usual sandwich is too narrow for few.
    scores = np.zeros((people.max() + 1, design.shape[1], 1))
    information = np.zeros((people.max() + 1, design.shape[1], design.shape[1]))
    np.add.at(scores, people, (design * (positive - fit.mu)[:, None])[..., None])
    weighted = design * (fit.mu * (1 - fit.mu))[:, None]
    np.add.at(information, people, weighted[:, :, None] * design[:, None])
    shifts = (np.linalg.pinv(information.sum(0) - information) @ scores)[:, -1]
    # Where the classes hardly overlap, a few patients carry the fit (Satterthwaite).
    variance = (shifts**2).sum()
    freedom = min(rarest - 1, variance**2 / max((shifts**4).sum(), 1e-300)) or 1
    half = special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance)
    half += abs(shifts.sum())  # the jackknife's estimate of the bias
    return Figure(value=value, lower=value - half, upper=value + half)
