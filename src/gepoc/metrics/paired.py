"""Compares models that were tested on the same cases, with patients as clusters."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from gepoc.metrics.auc import AUC
from gepoc.metrics.bootstrap import CONFIDENCE
from gepoc.metrics.confusion import ACCURACY, BALANCED_ACCURACY
from gepoc.metrics.metric import Cases, Metric

RESAMPLES = 1000


@dataclass(frozen=True, eq=False)
class Scoring:
    """One model's metric on some cases: a value for each time that it was trained."""

    metric: Metric
    cases: Cases
    values: np.ndarray
    influence: np.ndarray  # of each case, on the mean of the values
    hits: np.ndarray  # the share of the times that each case was called right

    @classmethod
    def of(cls, metric: Metric, repeats: Sequence[Cases]) -> Self:
        assert metric.influence
        values = np.array([metric.value(cases) for cases in repeats])
        influence = np.mean([metric.influence(cases) for cases in repeats], axis=0)
        hits = np.mean([cases.called == cases.labels for cases in repeats], axis=0)
        return cls(metric, repeats[0], values, influence, hits)

    @property
    def parts(self) -> np.ndarray:
        """What each case adds to the value.

        Counts are split exactly. By influence, a part would depend on the others of its class,
        and with few of those a left-out patient would have a say in the pick.
        """
        share = 1 / self.cases.class_sizes[self.cases.labels] / self.cases.classes
        if self.metric is ACCURACY:
            return self.hits / len(self.hits)
        if self.metric is BALANCED_ACCURACY:
            return self.hits * share
        return self.value * share + self.influence

    @property
    def value(self) -> float:
        return float(self.values.mean())


class Difference(NamedTuple):
    value: float
    lower: float
    upper: float
    p: float


def difference(first: Scoring, second: Scoring) -> Difference:
    """Obuchowski's test, which is DeLong's where each patient has one case.

    Where a model was trained several times, the variance of its mean is added, as in Welch's test.
    """
    value = first.value - second.value
    repeats = [each.values for each in (first, second) if len(each.values) > 1]
    training = np.array([values.var(ddof=1) / len(values) for values in repeats])
    sampling = _variance(first.cases, first.influence - second.influence)
    variance = sampling + training.sum()
    if variance < 1e-20:  # the same predictions, or the same gap in all patients: a sign test
        fewest = first.cases.effective_patients[first.cases.class_sizes > 0].min()
        return Difference(value, value, value, 0.5 ** max(fewest - 1, 0) if value else 1.0)
    unsure = sampling**2 / _freedom(first)
    unsure += (training**2 / [len(values) - 1 for values in repeats]).sum()
    freedom, error = variance**2 / unsure if unsure else np.inf, np.sqrt(variance)
    half = special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * error
    return Difference(
        value, value - half, value + half, 2 * special.stdtr(freedom, -abs(value) / error)
    )


def _freedom(scoring: Scoring) -> float:
    """Of a t test. The normal one finds too many differences among many models."""
    cases = scoring.cases
    if scoring.metric is AUC and cases.patient_count == len(cases.labels):
        return np.inf  # as DeLong has it; that errs on the safe side already
    return max(cases.effective_patients[cases.class_sizes > 0].min() - 1, 1)


def _variance(cases: Cases, influence: np.ndarray) -> float:
    sums = np.zeros((cases.patient_count, cases.classes))
    np.add.at(sums, (cases.patients, cases.labels), influence)
    patients = np.append(np.count_nonzero(cases.confusion.sum(2), axis=0), cases.patient_count)
    *by_class, overall = patients / np.maximum(patients - 1, 1)  # Bessel's corrections
    extra = np.subtract(by_class, overall).clip(min=0)
    return float(overall * (sums.sum(1) ** 2).sum() + (sums**2).sum(0) @ extra)


def against_best(scorings: Sequence[Scoring]) -> list[tuple[Difference, float] | None]:
    """Each one's difference to the best, and its adjusted p value; None for the best itself.

    The best was picked by these very figures, so Holm's method counts every pair.
    """
    from statsmodels.stats.multitest import multipletests  # slow to import

    best = int(np.argmax([each.value for each in scorings]))
    pairs = list(combinations(range(len(scorings)), 2))
    raw = [difference(scorings[first], scorings[second]).p for first, second in pairs]
    adjusted = multipletests(raw, method="holm")[1] if pairs else []
    by_pair = dict(zip(map(frozenset, pairs), map(float, adjusted), strict=True))
    return [
        None if own == best else (difference(each, scorings[best]), by_pair[frozenset((own, best))])
        for own, each in enumerate(scorings)
    ]


def optimism(stages: Sequence[Sequence[Scoring]], winners_cases: int, seed: int) -> float:
    """How much being chosen flatters a winner: BBC-CV (Tsamardinos et al. 2018), stage by stage.

    A stage holds those who got that far, the winner first, on the cases so far; later stages only
    append cases. A resample of the patients picks among them, and the pick is scored on the stage's
    new patients who are not in the resample. Those had no say in the pick, or in who got that far.
    """
    rng, earlier, total = np.random.default_rng(seed), 0, 0.0
    for stage in stages:
        cases = stage[0].cases
        size = len(cases.labels)
        # Patients x candidates: what each patient adds to each candidate's value.
        parts = np.array([each.parts for each in stage])
        whole, new = (
            np.array([np.bincount(cases.patients, part * counted) for part in parts]).T
            for counted in (1, np.arange(size) >= earlier)
        )
        drawn = rng.poisson(1, (RESAMPLES, cases.patient_count)).astype(np.float32)
        # Ties go by lot. Given to the first, they would favour the one who is known to win.
        lots = 1e-12 * rng.random((RESAMPLES, len(stage)))
        picks = np.eye(len(stage))[(drawn @ whole + lots).argmax(axis=1)]
        picked_when_out = (drawn == 0).T @ picks
        picked_when_out /= picked_when_out.sum(axis=1, keepdims=True)
        total += (new[:, 0].sum() - (picked_when_out * new).sum()) * size / winners_cases
        earlier = size
    return max(total, 0.0)
