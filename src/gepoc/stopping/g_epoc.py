"""G-EPOC as a stop method: the coalitions' range, in the series that the calibration picks."""

from collections.abc import Sequence

import numpy as np

from gepoc.stopping.calibration import CALIBRATED_FOLDS, scheduled_series
from gepoc.stopping.coalitions import CONFIDENCE, Coalitions
from gepoc.stopping.counts import CountArrays, Floats
from gepoc.stopping.items import FoldItems, PooledRuns
from gepoc.stopping.method import Method


class GEpoc(Method):
    name, title, default_width, fixed_confidence = "gepoc", "G-EPOC", 0.20, CONFIDENCE
    metrics = ("accuracy", "balanced_accuracy")

    def refusal(self, folds: int) -> str | None:
        if folds in CALIBRATED_FOLDS:
            return None
        return (
            f"G-EPOC is calibrated for {CALIBRATED_FOLDS[0]} to {CALIBRATED_FOLDS[-1]} folds, "
            f"not {folds}; the predictive method takes any number from 3 on"
        )

    def first_stop(self, folds: int) -> int:
        return 2

    def ranges(
        self, runs: CountArrays, folds: int, confidence: float, has_target: bool
    ) -> tuple[Floats, Floats]:
        return self._range(runs.correct, runs.total, folds)

    def pooled_ranges(
        self, runs: PooledRuns, folds: int, confidence: float, has_target: bool
    ) -> tuple[Floats, Floats]:
        lower, upper = np.array([self._mean_recall(run, folds) for run in runs.runs]).T
        # Its limits are for a mean of folds, from which the pooled value can differ.
        lower, upper = np.minimum(lower, runs.mean), np.maximum(upper, runs.mean)
        return np.nan_to_num(lower, nan=0), np.nan_to_num(upper, nan=1)

    def _mean_recall(self, run: Sequence[FoldItems], folds: int) -> Floats:
        """A class's recall is the accuracy on its items, in the folds that have some."""
        limits = []
        for label in range(run[0].probabilities.shape[1]):
            hits = [fold.called[fold.labels == label] == label for fold in run]
            counts = np.array([(each.sum(), each.size) for each in hits], float)
            correct, total = counts[counts[:, 1] > 0].T[:, None]
            limits.append(self._range(correct, total, folds))
        return np.mean(limits, axis=0)[:, 0]

    def _range(self, correct: Floats, total: Floats, folds: int) -> tuple[Floats, Floats]:
        runs, finished = correct.shape
        if finished < self.first_stop(folds):
            return np.zeros(runs), np.ones(runs)
        return Coalitions(correct, total).range(scheduled_series(folds, finished))

    def describe(self, confidence: float, has_target: bool) -> str:
        return "G-EPOC (Noguchi et al., Pol J Radiol 2021;86:e532-e541)"
