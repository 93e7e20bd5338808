"""The area under the ROC curve: how often a positive case outscores a negative one."""

import numpy as np

from gepoc.metrics.metric import Cases, Metric, Resamples


def _outscored(scores: np.ndarray, rivals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each score, the weight of the rivals below it; a tie counts half."""
    order = np.argsort(rivals)
    # Row n holds the weight of the n lowest rivals.
    lowest = np.zeros((len(rivals) + 1, *weights.shape[1:]))
    np.cumsum(weights[order], axis=0, out=lowest[1:])
    below = np.searchsorted(rivals[order], scores, "left")
    up_to = np.searchsorted(rivals[order], scores, "right")
    return (lowest[below] + lowest[up_to]) / 2


def _one_against_rest(resamples: Resamples, scored_class: int) -> np.ndarray:
    cases, weights = resamples.cases, resamples.weights.T
    scores, positive = cases.probabilities[:, scored_class], cases.labels == scored_class
    compared, owners = (scores[positive], scores[~positive]), cases.patients[~positive]
    if cases.patient_count < weights.shape[1]:  # the same, but quicker
        beaten = _outscored(*compared, np.eye(cases.patient_count)[owners]) @ weights
    else:
        beaten = _outscored(*compared, weights[owners])
    positives = resamples.labelled[:, scored_class]
    pairs = positives * (resamples.total - positives)
    return (weights[cases.patients[positive]] * beaten).sum(0) / pairs


def _influence(cases: Cases) -> np.ndarray:
    """DeLong's placement values, centred."""
    influence = np.zeros(len(cases.labels))
    for each in cases.scored_classes:
        scores, positive = cases.probabilities[:, each], cases.labels == each
        for side, signed in ((positive, scores), (~positive, -scores)):
            rivals = signed[~side]
            placement = _outscored(signed[side], rivals, np.ones(len(rivals))) / len(rivals)
            influence[side] += (placement - placement.mean()) / len(placement)
    return influence / len(cases.scored_classes)


AUC = Metric(
    "auc",
    "AUC",
    lambda resamples: np.mean(
        [_one_against_rest(resamples, each) for each in resamples.cases.scored_classes], axis=0
    ),
    undefined_when="a class has no cases",
    in_percent=False,
    imagined_weight=0.3,
    chance=lambda _: 0.5,
    influence=_influence,
)
