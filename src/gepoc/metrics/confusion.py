"""The metrics that follow from the confusion matrix."""

import numpy as np

from gepoc.metrics.metric import Cases, Metric, Resamples, patients_of_rarest_class


def _recall(counts: Resamples) -> np.ndarray:
    return counts.hits / counts.labelled


def _specificity(counts: Resamples) -> np.ndarray:
    others = counts.total[:, None] - counts.labelled
    return counts.averaged((others - (counts.called - counts.hits)) / others)


def _positive_patients(cases: Cases) -> int:
    return int(cases.patients_labelled[cases.scored_classes].min())


ACCURACY = Metric(
    "accuracy",
    "accuracy",
    lambda counts: counts.hits.sum(1) / counts.total,
    undefined_when="there are no cases",
)
SENSITIVITY = Metric(
    "sensitivity",
    "sensitivity",
    lambda counts: counts.averaged(_recall(counts)),
    undefined_when="a class has no cases",
    patients=_positive_patients,
)
SPECIFICITY = Metric(
    "specificity",
    "specificity",
    _specificity,
    undefined_when="a class has no cases",
    patients=lambda cases: (
        cases.patients_labelled[0] if cases.classes == 2 else cases.patient_count
    ),
)
PRECISION = Metric(
    "precision",
    "precision",
    lambda counts: counts.averaged(counts.hits / counts.called),
    undefined_when="a class was never predicted",
    patients=lambda cases: cases.patients_called[cases.scored_classes].min(),
)
F1 = Metric(
    "f1",
    "F1",
    lambda counts: counts.averaged(2 * counts.hits / (counts.labelled + counts.called)),
    undefined_when="a class has no cases and was never predicted",
    patients=_positive_patients,
)
BALANCED_ACCURACY = Metric(
    "balanced_accuracy",
    "balanced accuracy",
    lambda counts: _recall(counts).mean(1),
    undefined_when="a class has no cases",
    patients=patients_of_rarest_class,
)
