"""Every metric of a set of cases, with 95% intervals from resampling patients."""

import numpy as np
from scipy import special

from gepoc.metrics.figures import Figure, Figures
from gepoc.metrics.metric import Cases, Metric, Resamples
from gepoc.metrics.registry import METRICS

RESAMPLES = 2000
CONFIDENCE = 0.95
# Resamples times cases held at once.
CHUNK = 4_000_000
# A figure that is undefined in more resamples than this rests on too few patients.
MOST_UNDEFINED = 0.2


def measure(
    labels: np.ndarray, probabilities: np.ndarray, patients: np.ndarray, seed: int
) -> Figures:
    """With two classes, class 1 is the positive one."""
    cases = Cases(labels, probabilities, np.unique(patients, return_inverse=True)[1])
    count, rng = cases.patient_count, np.random.default_rng(seed)
    chunks = np.array_split(
        np.arange(RESAMPLES), min(RESAMPLES, RESAMPLES * len(labels) // CHUNK + 1)
    )
    values = _every_metric(cases, np.ones((1, count)))[:, 0]
    resampled = np.hstack(
        [
            _every_metric(cases, rng.multinomial(count, np.full(count, 1 / count), len(chunk)))
            for chunk in chunks
        ]
    )
    return Figures(
        confusion_matrix=cases.confusion.sum(0).astype(int).tolist(),
        majority_baseline=np.bincount(labels).max() / len(labels),
        cases=len(labels),
        patients=count,
        **{
            metric.name: _with_interval(metric, cases, value, spread)
            for metric, value, spread in zip(METRICS.values(), values, resampled, strict=True)
        },
    )


def _every_metric(cases: Cases, weights: np.ndarray) -> np.ndarray:
    """Metrics x weightings."""
    resamples = Resamples(cases, weights.astype(float))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.stack([metric.compute(resamples) for metric in METRICS.values()])


def _with_interval(metric: Metric, cases: Cases, value: float, resampled: np.ndarray) -> Figure:
    if np.isnan(value):
        return Figure(reason=metric.undefined_when)
    patients, ceiling = metric.patients(cases), metric.ceiling(cases)
    defined = resampled[~np.isnan(resampled)]
    if patients < 2 or len(defined) < (1 - MOST_UNDEFINED) * len(resampled):
        return Figure(value=value, reason="too few patients for an interval")
    tail, share = (1 - CONFIDENCE) / 2, value / ceiling
    if 0 < share < 1:
        # A t interval on the logit scale, from the resamples' spread. Their plain percentiles
        # hold the truth too seldom when patients are few or the figure is high.
        error = defined.std() / ceiling * np.sqrt(patients / (patients - 1))
        reach = special.stdtrit(patients - 1, 1 - tail) * error / (share * (1 - share))
        lower, upper = special.expit(special.logit(share) + np.array([-reach, reach]))
    else:
        # No resample of a perfect score can differ from it. Use the exact binomial limit.
        limit = tail ** (1 / patients)
        lower, upper = (limit, 1.0) if share >= 1 else (0.0, 1 - limit)
    return Figure(value=value, lower=ceiling * lower, upper=ceiling * upper)
