"""The Brier score: the mean squared error of the probabilities."""

import numpy as np

from gepoc.metrics.metric import Metric, Resamples


def _brier(resamples: Resamples) -> np.ndarray:
    """Of more than two classes it is the sum, as in scikit-learn."""
    cases = resamples.cases
    errors = (cases.probabilities - np.eye(cases.classes)[cases.labels])[:, cases.scored_classes]
    return resamples.weights @ np.bincount(cases.patients, (errors**2).sum(1)) / resamples.total


BRIER = Metric(
    "brier",
    "Brier score",
    _brier,
    undefined_when="there are no cases",
    in_percent=False,
    imagined_weight=0.5,
)
