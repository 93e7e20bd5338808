"""Where a race stands, and its result, from its candidates' ledgers alone."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import pandas as pd

from gepoc.data.cohort.own_split import has_own_parts
from gepoc.metrics.paired import Scoring, difference
from gepoc.results.comparison import Rank, Ranking, ranking, scoring, shared_metric
from gepoc.results.ledger import Ledger
from gepoc.results.naming import run_names
from gepoc.stopping.racing import standings
from gepoc.stopping.registry import NO_STOP
from gepoc.store.run import Run


class Standing(NamedTuple):
    name: str
    folds: int
    score: float  # pooled over those folds
    behind: float  # the leader of that round
    state: str


def _first_drop(run: Run) -> int:
    """After how many folds: once every class has been tested. Sites do not foretell one another."""
    cohort, cv = run.cohort, run.config.cv
    if has_own_parts(cv, cohort.samples) and run.stop_rule.method == NO_STOP:
        return cv.folds
    turn = pd.Index(cohort.split.fold_order).get_indexer(cohort.split.parts)
    return int(pd.Series(turn).mask(turn < 0).groupby(cohort.labels).min().max()) + 1


class Race:
    """As it stood when this was made."""

    def __init__(self, ledgers: Sequence[Ledger], margin: float) -> None:
        self.ledgers, self.margin = list(ledgers), margin
        runs = [each.run for each in ledgers]
        self.metric, self.folds = shared_metric(runs), len(runs[0].tasks)
        items = [[fold.items for fold in each.folds] for each in ledgers]
        self.standings = standings(items, self.metric, self.folds, margin, _first_drop(runs[0]))

    @cached_property
    def names(self) -> list[str]:
        runs = [each.run for each in self.ledgers]
        return [name or f"model={runs[0].config.model.title}" for name in run_names(runs)]

    def order(self) -> list[int]:
        """Those who lasted longest first, and among them the best."""
        scores, out_after = self.standings.scores, self.standings.out_after

        def place(each: int) -> tuple[float, float]:
            latest = scores[out_after.get(each, 0) - 1][each] if scores else 0
            return -out_after.get(each, self.folds + 1), -latest

        return sorted(range(len(self.ledgers)), key=place)

    def state(self, each: int) -> str:
        if after := self.standings.out_after.get(each):
            return f"out after fold {after}"
        if self.standings.winner is not None:
            return "winner"
        return "leads" if self.standings.rounds and each == self.order()[0] else "in"

    def table(self) -> list[Standing]:
        """After one round or more."""
        rows = []
        for each in self.order():
            folds = self.standings.out_after.get(each, self.standings.rounds)
            scores = self.standings.scores[folds - 1]
            behind = max(scores.values()) - scores[each]
            rows.append(Standing(self.names[each], folds, scores[each], behind, self.state(each)))
        return rows

    def result(self) -> Ranking | None:
        """Each candidate against the winner, on the folds that it ran in the race."""
        winner, out_after = self.standings.winner, self.standings.out_after
        if winner is None or not (folds := len(self.ledgers[winner].folds)):
            return None

        def scored(each: int, finished: int) -> Scoring:
            return scoring([self.ledgers[each]], finished, self.metric)

        ranks = [
            Rank(self.names[winner], [self.ledgers[winner]], folds, scored(winner, folds).value)
        ]
        for each in self.order()[1:]:
            own, after = scored(each, out_after[each]), out_after[each]
            gap = difference(own, scored(winner, after))
            ranks.append(
                Rank(self.names[each], [self.ledgers[each]], after, own.value, difference=gap)
            )
        stages = [
            [scored(each, end) for each in self.order() if out_after.get(each, end) >= end]
            for end in sorted(set(out_after.values()))
        ]
        return ranking(self.metric, ranks, stages)
