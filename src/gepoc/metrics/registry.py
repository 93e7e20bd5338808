"""Every metric that results hold, in the order of the tables."""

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
