"""Which fits a run consists of, and in which order."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from gepoc.data.cohort.split import Split
from gepoc.store.fold_record import FoldRecord, fold_name


@dataclass(frozen=True)
class Task:
    name: str  # of its folder
    title: str
    fold: int | None  # the part to test on; None for a refit
    epochs: int


def fold_tasks(split: Split, epochs: int) -> list[Task]:
    return [
        Task(fold_name(fold), f"fold {position}/{split.folds}", fold, epochs)
        for position, fold in enumerate(split.fold_order, 1)
    ]


def refit_task(folds: Sequence[FoldRecord]) -> Task:
    """All development data, for as many epochs as the finished folds found best."""
    epochs = statistics.median_high(record.training.best_epoch for record in folds)
    return Task(f"refit-{epochs}-epochs", "refit", None, epochs)
