"""The area under the ROC curve: how often a positive case outscores a negative one."""

import numpy as np

from gepoc.metrics.metric import Metric, Resamples, patients_of_rarest_class


def _one_against_rest(resamples: Resamples, scored_class: int) -> np.ndarray:
    cases, weights = resamples.cases, resamples.weights.T
    scores = cases.probabilities[:, scored_class]
    positives = np.flatnonzero(cases.labels == scored_class)
    negatives = np.flatnonzero(cases.labels != scored_class)
    negatives = negatives[np.argsort(scores[negatives])]

    # Row n holds the weight of the n lowest negatives.
    lowest = np.zeros((len(negatives) + 1, weights.shape[1]))
    np.cumsum(weights[cases.patients[negatives]], axis=0, out=lowest[1:])
    below = np.searchsorted(scores[negatives], scores[positives], "left")
    up_to = np.searchsorted(scores[negatives], scores[positives], "right")
    beaten = (lowest[below] + lowest[up_to]) / 2  # a tie counts half
    counted = weights[cases.patients[positives]]
    return (counted * beaten).sum(0) / (counted.sum(0) * lowest[-1])


AUC = Metric(
    "auc",
    "AUC",
    lambda resamples: np.mean(
        [_one_against_rest(resamples, each) for each in resamples.cases.scored_classes], axis=0
    ),
    undefined_when="a class has no cases",
    patients=patients_of_rarest_class,
    in_percent=False,
)
