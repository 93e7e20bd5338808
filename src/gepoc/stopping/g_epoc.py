"""G-EPOC as a stop method: the coalitions' range, in the series that the calibration picks."""

import numpy as np

from gepoc.stopping.calibration import CALIBRATED_FOLDS, scheduled_series
from gepoc.stopping.coalitions import CONFIDENCE, Coalitions
from gepoc.stopping.counts import CountArrays, Floats
from gepoc.stopping.method import Method


class GEpoc(Method):
    name, title, default_width, fixed_confidence = "gepoc", "G-EPOC", 0.20, CONFIDENCE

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
        if runs.finished < self.first_stop(folds):
            return np.zeros_like(runs.mean), np.ones_like(runs.mean)
        return Coalitions(runs.correct, runs.total).range(scheduled_series(folds, runs.finished))

    def describe(self, confidence: float, has_target: bool) -> str:
        return "G-EPOC (Noguchi et al., Pol J Radiol 2021;86:e532-e541)"
