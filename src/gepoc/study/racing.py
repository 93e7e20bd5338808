"""The policy of a race: all who are still in take the next fold, and then the rule drops some."""

from collections.abc import Sequence

from gepoc.results.race import Race
from gepoc.study.candidate import Candidate, Job
from gepoc.study.events import RoundEnded
from gepoc.study.policy import Plan, in_turn
from gepoc.training.events import Listener


class Racing:
    def __init__(self, margin: float, listener: Listener) -> None:
        self._margin, self._listener = margin, listener
        self._told: tuple[int, int] | None = None

    def __call__(self, candidates: Sequence[Candidate]) -> Plan:
        race = Race([each.ledger for each in candidates], self._margin)
        rounds, going = race.standings.rounds, [candidates[n] for n in race.standings.going]
        if rounds and self._told != (rounds, len(candidates)):
            self._told = rounds, len(candidates)
            self._listener(RoundEnded(race.metric.name, rounds, race.table()))
        reasons = {each: f"race: {race.state(n)}" for n, each in enumerate(candidates)}
        if len(going) == 1:
            alone = in_turn(going)
            return Plan(
                alone.jobs, reasons | {going[0]: f"race: winner; {alone.reasons[going[0]]}"}
            )
        # Whatever their own stop rules say.
        jobs = [
            Job(each, each.run.tasks[fold])
            for fold in range(rounds, race.folds)
            for each in going
            if fold >= len(each.ledger.folds)
        ]
        return Plan(jobs, reasons)
