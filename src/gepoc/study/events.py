"""What happens in a study, beside the events of each fit. No event names a patient."""

from dataclasses import dataclass
from pathlib import Path

from gepoc.results.race import Standing
from gepoc.store.results import Results
from gepoc.training.events import Event


@dataclass(frozen=True)
class RunStarted(Event):
    folder: Path
    cohort: str  # described by its counts
    warnings: list[str]  # beyond the cohort's own
    results: Results  # so far


@dataclass(frozen=True)
class FoldAccepted(Event):
    folder: Path
    results: Results


@dataclass(frozen=True)
class RunEnded(Event):
    """The study has no more to do for it. It is unfinished if the policy dropped it."""

    folder: Path
    results: Results


@dataclass(frozen=True)
class RunFailed(Event):
    """The study goes on as if it had never been among the candidates."""

    folder: Path
    error: str


@dataclass(frozen=True)
class RoundEnded(Event):
    """Each candidate that was still in a race has finished the same folds."""

    metric: str
    folds: int
    rows: list[Standing]  # the leader first
