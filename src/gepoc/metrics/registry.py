"""Every metric that results hold, in the order of the tables."""

import numpy as np

from gepoc.metrics import auc, brier, confusion

METRICS = {
    metric.name: metric
    for metric in (
        confusion.ACCURACY,
        confusion.SENSITIVITY,
        confusion.SPECIFICITY,
        confusion.PRECISION,
        confusion.F1,
        confusion.BALANCED_ACCURACY,
        auc.AUC,
        brier.BRIER,
    )
}
# Those that a run can be led and stopped by.
PRIMARY = tuple(name for name, metric in METRICS.items() if metric.chance)
AUTO = "auto"
# Accuracy says little once the largest class is more than this many times the smallest.
MOST_IMBALANCE = 1.5


def primary_metric(name: str, labels: np.ndarray) -> str:
    if name != AUTO:
        return name
    sizes = np.unique(labels, return_counts=True)[1]
    is_balanced = sizes.max() <= MOST_IMBALANCE * sizes.min()
    return (confusion.ACCURACY if is_balanced else confusion.BALANCED_ACCURACY).name
