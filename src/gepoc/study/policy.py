"""Policies say which fold of which candidate is next."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gepoc.study.candidate import Candidate, Job


class Plan(NamedTuple):
    # The first is done next; the others may be started early, and be withdrawn by a later plan.
    # Each candidate's are the first of its ledger's missing tasks. With no job, the study ends.
    jobs: Sequence[Job]
    # Why each candidate goes on, or does not.
    reasons: Mapping[Candidate, str]


# Asked anew after every fit. It goes by the ledgers alone, so a resumed study decides alike.
Policy = Callable[[Sequence[Candidate]], Plan]


def in_turn(candidates: Sequence[Candidate]) -> Plan:
    """One candidate after another, each for as long as its own stop rule asks. Drops nobody."""
    return Plan(
        [Job(each, task) for each in candidates for task in each.ledger.missing_tasks()],
        {
            each: each.results.estimate.reason if each.results.estimate else "no fold has finished"
            for each in candidates
        },
    )
