"""Every metric of a set of cases, with 95% intervals from resampling patients.

Resamples cannot show an error that the sample lacks, so with few patients or few errors their
percentiles are too narrow. Each limit therefore counts one more patient, of whichever class moves
it most: all wrong for the worse limit and all right for the better. With exponential weights (the
Bayesian bootstrap), the interval of a proportion is then Clopper and Pearson's.
"""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from gepoc.metrics.figures import Figure, Figures
from gepoc.metrics.metric import Cases, Metric, Resamples
from gepoc.metrics.registry import METRICS

RESAMPLES = 2000
CONFIDENCE = 0.95
# Resamples times cases held at once.
CHUNK = 4_000_000


def measure(
    labels: np.ndarray,
    probabilities: np.ndarray,
    patients: np.ndarray,
    seed: int,
    called: np.ndarray | None = None,
) -> Figures:
    """With two classes, class 1 is the positive one."""
    cases = Cases(labels, probabilities, np.unique(patients, return_inverse=True)[1], called)
    return Figures(
        confusion_matrix=cases.confusion.sum(0).astype(int).tolist(),
        majority_baseline=np.bincount(labels).max() / len(labels),
        cases=len(labels),
        patients=cases.patient_count,
        **_with_intervals(cases, METRICS.values(), np.random.default_rng(seed)),
    )


def _with_intervals(
    cases: Cases, metrics: Iterable[Metric], rng: np.random.Generator
) -> dict[str, Figure]:
    extended, imagined = _with_imagined_patients(cases)
    count = cases.patient_count
    figures, values, imagined_by = {}, {}, defaultdict(list)
    each_imagined = Resamples(extended, np.hstack([np.ones((len(imagined), count)), imagined]))
    for metric in metrics:
        if np.isnan(value := metric.value(cases)):
            figures[metric.name] = Figure(reason=metric.undefined_when)
            continue
        moved, values[metric] = metric.of(each_imagined), value
        for limit, row in (("lower", moved.argmin()), ("upper", moved.argmax())):
            imagined_by[tuple(metric.imagined_weight * imagined[row])].append((metric, limit))

    resampled = defaultdict(list)
    chunks = min(RESAMPLES, RESAMPLES * len(cases.labels) // CHUNK + 1)
    for chunk in np.array_split(np.arange(RESAMPLES), chunks):
        real, extra = np.hsplit(rng.standard_exponential((len(chunk), count + 1)), [count])
        # Most metrics imagine the same few patients, and so share their resamples.
        for patient, users in imagined_by.items():
            shared = Resamples(extended, np.hstack([real, extra * patient]))
            for metric, limit in users:
                resampled[metric, limit].append(metric.of(shared))

    tail = (1 - CONFIDENCE) / 2
    for metric, value in values.items():
        low, high = (np.hstack(resampled[metric, limit]).round(12) for limit in ("lower", "upper"))
        lower, upper = np.quantile(low, tail), np.quantile(high, 1 - tail)
        figures[metric.name] = Figure(value=value, lower=min(lower, value), upper=max(upper, value))
    return figures


def _with_imagined_patients(cases: Cases) -> tuple[Cases, np.ndarray]:
    """The cases, then a right and a wrong one of each class; and weights that pick each of those.

    The weight makes a patient of it, as large as the one that a typical case of its class is from.
    """
    present = np.flatnonzero(cases.class_sizes)
    labels, called = np.tile(present, 2), np.append(present, (present + 1) % cases.classes)
    extended = Cases(
        np.append(cases.labels, labels),
        np.vstack([cases.probabilities, np.eye(cases.classes)[called]]),
        np.append(cases.patients, cases.patient_count + np.arange(len(labels))),
        np.append(cases.called, called),
    )
    return extended, np.diag(cases.class_sizes[labels] / cases.effective_patients[labels])
