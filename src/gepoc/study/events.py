"""What happens in a study, beside the events of each fit. No event names a patient."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gepoc.results.race import Standing
from gepoc.store.results import Results
from gepoc.store.tasks import Task
from gepoc.training.events import EpochEnded, Event, Listener


@dataclass(frozen=True)
class RunStarted(Event):
    folder: Path
    cohort: str  # described by its counts
    warnings: list[str]  # beyond the cohort's own
    results: Results  # so far


@dataclass(frozen=True)
class Planned(Event):
    """Every fit that may still be trained, with its run's folder."""

    fits: list[tuple[Path, Task]]
    side_by_side: int


@dataclass(frozen=True)
class RunEpochEnded(Event):
    """An `EpochEnded` of one of the study's runs, in whichever process."""

    folder: Path
    task: Task
    epoch: int
    figures: Mapping[str, float]
    seconds: float


def with_run_epochs(folder: Path, task: Task, listener: Listener) -> Listener:
    """The listener for one fit, which also tells whose each epoch is."""
    began = time.perf_counter()

    def listen(event: Event) -> None:
        nonlocal began
        listener(event)
        if isinstance(event, EpochEnded):
            seconds, began = time.perf_counter() - began, time.perf_counter()
            listener(RunEpochEnded(folder, task, event.epoch, event.figures, seconds))

    return listen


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
