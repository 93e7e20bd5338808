"""The metrics that follow from the confusion matrix."""

import numpy as np

from gepoc.metrics.metric import Cases, Metric, Resamples


def _recall(counts: Resamples) -> np.ndarray:
    return counts.hits / counts.labelled


def _specificity(counts: Resamples) -> np.ndarray:
    others = counts.total[:, None] - counts.labelled
    return counts.averaged((others - (counts.called - counts.hits)) / others)


def _averaged_if_whole(counts: Resamples, per_class: np.ndarray) -> np.ndarray:
    """Without negatives no call is false, and one stray call of an absent class would score 0."""
    return np.where(counts.labelled.all(1), counts.averaged(per_class), np.nan)


def _influence_on_accuracy(cases: Cases) -> np.ndarray:
    hits = cases.called == cases.labels
    return (hits - hits.mean()) / len(hits)


def _influence_on_mean_recall(cases: Cases) -> np.ndarray:
    hits, sizes = cases.called == cases.labels, cases.class_sizes
    recall = np.bincount(cases.labels, hits) / sizes
    return (hits - recall[cases.labels]) / sizes[cases.labels] / cases.classes


ACCURACY = Metric(
    "accuracy",
    "accuracy",
    lambda counts: counts.hits.sum(1) / counts.total,
    undefined_when="there are no cases",
    chance=np.max,
    influence=_influence_on_accuracy,
)
SENSITIVITY = Metric(
    "sensitivity",
    "sensitivity",
    lambda counts: counts.averaged(_recall(counts)),
    undefined_when="a class has no cases",
)
SPECIFICITY = Metric(
    "specificity",
    "specificity",
    _specificity,
    undefined_when="a class has no cases",
)
PRECISION = Metric(
    "precision",
    "precision",
    lambda counts: _averaged_if_whole(counts, counts.hits / counts.called),
    undefined_when="a class has no cases, or was never predicted",
)
F1 = Metric(
    "f1",
    "F1",
    lambda counts: _averaged_if_whole(counts, 2 * counts.hits / (counts.labelled + counts.called)),
    undefined_when="a class has no cases",
)
BALANCED_ACCURACY = Metric(
    "balanced_accuracy",
    "balanced accuracy",
    lambda counts: _recall(counts).mean(1),
    undefined_when="a class has no cases",
    chance=lambda shares: 1 / len(shares),
    influence=_influence_on_mean_recall,
)
