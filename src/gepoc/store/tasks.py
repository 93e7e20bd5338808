"""Which fits a run consists of, and in which order."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gepoc.config.schema import Config
from gepoc.data.cohort.cohort import HOLDOUT
from gepoc.store.fold_record import FoldRecord


@dataclass(frozen=True)
class Task:
    """A fold tests on its own part and validates on the next. A refit does neither."""

    name: str
    title: str
    fold: int | None
    epochs: int

    def rows(self, parts: np.ndarray, folds: int) -> dict[str, np.ndarray]:
        test = validation = np.zeros(len(parts), bool)
        if self.fold is not None:
            test, validation = parts == self.fold, parts == (self.fold + 1) % folds
        holdout = parts == HOLDOUT
        roles = {"test": test, "validation": validation, "holdout": holdout}
        roles["training"] = ~(test | validation | holdout)
        return {role: np.flatnonzero(chosen) for role, chosen in roles.items()}


def fold_tasks(config: Config) -> list[Task]:
    """Shuffled: splitters give the first parts the largest patients, which would bias a stop."""
    folds = config.cv.folds
    order = np.random.default_rng([config.seed, folds]).permutation(folds).tolist()
    return [
        Task(f"fold-{fold}", f"fold {position}/{folds}", fold, config.train.epochs)
        for position, fold in enumerate(order, 1)
    ]


def refit_task(folds: Sequence[FoldRecord]) -> Task:
    """All development data, for as many epochs as the finished folds found best."""
    epochs = statistics.median_high(record.training.best_epoch for record in folds)
    return Task(f"refit-{epochs}-epochs", "refit", None, epochs)
