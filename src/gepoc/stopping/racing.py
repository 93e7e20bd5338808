"""Which candidates can still win. docs/races.md derives the rule."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
from scipy import special

from gepoc.errors import GepocError
from gepoc.metrics.metric import Metric
from gepoc.stopping.counts import DECIMALS, Floats, FoldCounts
from gepoc.stopping.items import FoldItems, pooled_cases
from gepoc.stopping.rule import Folds

MARGIN = 0.01
# A candidate is dropped once its chance to end more than the margin ahead is below this.
RISK = 0.0125
# The other candidates say at most this many folds' worth about a pair's variance.
BORROWED_FOLDS = 6
# Candidates with the same score in this many folds are taken for one.
TWIN_FOLDS = 5
# Where the best of the rivals may end, in standard deviations.
_EDGES = np.linspace(-5, 6, 111)


def survivors[Name: Hashable](
    scores: Mapping[Name, Sequence[float]], folds: int = 10, margin: float = MARGIN
) -> list[Name]:
    """The candidates that go on to the next fold; a single one has won.

    `scores` holds each one's fold scores so far, higher being better, all on the same folds in the
    same random order. Those with fewer than the others were dropped, and a NaN drops one.
    """
    if not isinstance(folds, Integral) or folds < 2:
        raise GepocError(f"folds must be a whole number, 2 or more, not {folds!r}")
    if not isinstance(margin, Real) or not 0 <= margin < np.inf:
        raise GepocError(f"margin must be 0 or more (0.01 is one point), not {margin!r}")
    try:
        finished = max(map(len, scores.values()))
        names = [name for name, own in scores.items() if len(own) == finished]
        table = np.array([scores[name] for name in names], float).reshape(len(names), finished)
    except (AttributeError, TypeError, ValueError):
        raise GepocError(
            "scores must map one or more candidates to a list of numbers each"
        ) from None
    if finished > folds:
        raise GepocError(f"expected the scores of up to {folds} folds, not of {finished}")
    usable = np.isfinite(table).all(axis=1)
    if not usable.any():
        raise GepocError("every candidate that is still in the race has a score that is not finite")
    return [names[row] for row in np.flatnonzero(usable)[_going_on(table[usable], folds, margin)]]


def _going_on(scores: Floats, folds: int, margin: float) -> np.ndarray:
    """A mask of the rows of candidates x finished folds."""
    (count, finished), scores = scores.shape, scores.round(DECIMALS)
    if count == 1 or not finished:
        return np.ones(count, bool)
    is_leader = np.arange(count) == scores.sum(axis=1).round(DECIMALS - 2).argmax()
    if finished == folds:
        return is_leader
    goes_on = _chance_to_win(scores, scores[is_leader][0], folds, margin) >= RISK
    if finished >= TWIN_FOLDS:
        first_alike = (scores[:, None] == scores).all(axis=2).argmax(axis=1)
        goes_on &= first_alike == np.arange(count)
    return goes_on | is_leader


def _chance_to_win(scores: Floats, leader: Floats, folds: int, margin: float) -> Floats:
    (count, finished), unseen = scores.shape, 1 / scores.shape[1] - 1 / folds
    steps = np.diff(np.sort(scores, axis=0), axis=0)
    if not steps.any() or (finished == 1 and count < 3):  # nothing tells how noisy a gap is
        return np.ones(count)
    # Scores on small folds often tie, which would pass for an absence of noise.
    grain = steps[steps > 0].min() ** 2

    if finished == 1:
        # All of the spread may be noise, so the middle of the field stands for the leader.
        behind = np.median(scores) - scores[:, 0]
        variance = (np.median(abs(behind)) / special.ndtri(0.75)) ** 2 + grain
        return special.stdtr(count - 2, -(behind + margin) / np.sqrt(variance * unseen))

    # The median pair's variance, which a few wild candidates do not move.
    first, second = np.nonzero(np.arange(count)[:, None] < np.arange(count))
    typical = np.median((scores[first] - scores[second]).var(axis=1, ddof=1))
    typical /= special.chdtri(finished - 1, 0.5) / (finished - 1)
    gaps, borrowed = leader - scores, min(BORROWED_FOLDS, (count - 2) * (finished - 1))
    freedom = borrowed + finished - 1
    variance = (borrowed * typical + finished * gaps.var(axis=1) + 2 * grain) / freedom
    behind = gaps.mean(axis=1)
    # The more rivals are close, the further the best of them will end above today's leader.
    bar = _expected_best(-behind, np.sqrt(typical / 2 * unseen)) + margin
    return special.stdtr(freedom, -(behind + bar) / np.sqrt(variance * unseen))


def _expected_best(means: Floats, sd: float) -> float:
    """Of independent normal variables, whose highest mean is 0."""
    if not sd:
        return 0.0
    below = special.ndtr(_EDGES[:, None] - means / sd).prod(axis=1)
    return float(sd * np.diff(below) @ (_EDGES[1:] + _EDGES[:-1]) / 2)


def fold_scores(folds: Folds, metric: Metric) -> Floats:
    """A score for each fold. Of items, their mean is the pooled metric: each has its influence."""
    items = [fold for fold in folds if isinstance(fold, FoldItems)]
    if not items:
        return np.array([fold.accuracy for fold in folds if isinstance(fold, FoldCounts)])
    assert metric.influence
    if np.isnan(value := metric.value(cases := pooled_cases(items))):
        return np.zeros(len(items))  # a class has not been tested yet, so all are level
    fold = np.repeat(np.arange(len(items)), [len(each.labels) for each in items])
    return np.asarray(value + len(items) * np.bincount(fold, metric.influence(cases)), float)


@dataclass(frozen=True)
class Standings:
    """Candidates are given by their places among the runs."""

    rounds: int  # folds that all who were still in have finished
    going: list[int]
    out_after: dict[int, int]  # the number of folds after which each of the others was dropped
    scores: list[dict[int, float]]  # after each round, of those who took part in it

    @property
    def winner(self) -> int | None:
        return self.going[0] if len(self.going) == 1 else None

    @property
    def fits(self) -> int:
        return sum(map(len, self.scores))


def standings(
    runs: Sequence[Folds], metric: Metric, folds: int, margin: float, first_drop: int = 1
) -> Standings:
    """Replays the race as far as these finished folds allow. Folds beyond that play no part."""
    going = list(range(len(runs)))
    out_after: dict[int, int] = {}
    history: list[dict[int, float]] = []
    while len(going) > 1 and min(len(runs[each]) for each in going) > len(history):
        scores = {each: fold_scores(runs[each][: len(history) + 1], metric) for each in going}
        history.append({each: float(own.mean()) for each, own in scores.items()})
        if len(history) >= first_drop:
            going = survivors({each: own.tolist() for each, own in scores.items()}, folds, margin)
        out_after |= dict.fromkeys(scores.keys() - going, len(history))
    return Standings(len(history), going, out_after, history)
