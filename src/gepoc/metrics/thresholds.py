"""Operating points: the score from which a finding is called."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from gepoc.errors import GepocError

_AIMS = {
    "sensitivity": "for a sensitivity of {:.4g}%",
    "specificity": "for a specificity of {:.4g}%",
    "youden": "for the highest sum of sensitivity and specificity (Youden)",
    "equal": "for equal sensitivity and specificity",
}


@dataclass(frozen=True)
class OperatingPoint:
    aim: str | None  # None: `level` is the threshold itself
    level: float = 0.0

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip().lower()
        if text in ("youden", "equal"):
            return cls(text)
        match = re.fullmatch(r"(?:(sensitivity|specificity) *: *)?(\d*\.?\d+(?:e-\d+)?)", text)
        if not match or not 0 < float(match[2]) <= 1:
            raise GepocError(
                f"report.threshold={text} is no operating point. Give specificity:0.95, "
                "sensitivity:0.9, youden, equal or a probability, with numbers from 0 to 1"
            )
        return cls(match[1], float(match[2]))

    def describe(self) -> str:
        return _AIMS[self.aim].format(100 * self.level) if self.aim else f"at {self.level:g}"

    def fit(self, positive: np.ndarray, scores: np.ndarray) -> float | None:
        """Midway between two scores. None if it needs both sides, and one has no cases."""
        if self.aim is None:
            return self.level
        if positive.all() or not positive.any():
            return None
        distinct = np.unique(scores)
        thresholds = np.r_[0, (distinct[:-1] + distinct[1:]) / 2, np.nextafter(1, 2)]
        missed, cleared = (
            np.searchsorted(np.sort(scores[side]), thresholds) / side.sum()
            for side in (positive, ~positive)
        )
        sensitivity, specificity = (1 - missed).round(12), cleared.round(12)
        youden = (sensitivity + specificity).round(10)
        merit = {
            "sensitivity": np.where(sensitivity >= self.level, specificity, -1),
            "specificity": np.where(specificity >= self.level, sensitivity, -1),
            "youden": youden,
            "equal": np.minimum(sensitivity, specificity),
        }[self.aim]
        return float(thresholds[np.lexsort((youden, merit))[-1]])


# Youden's point jumps about with few patients, and can trade nearly all of one rate for the other.
PATIENTS_USUAL = OperatingPoint("equal")


def finding_score(probabilities: np.ndarray, background: int) -> np.ndarray:
    return np.delete(probabilities, background, axis=1).sum(1).clip(max=1)


def called_at(
    probabilities: np.ndarray, priors: np.ndarray, background: int, thresholds: np.ndarray | float
) -> np.ndarray:
    """Where all findings together reach the threshold, the one that most exceeds its prior."""
    findings = np.where(np.arange(len(priors)) == background, -1, probabilities / priors)
    reached = finding_score(probabilities, background) >= thresholds
    return np.where(reached, findings.argmax(1), background)
