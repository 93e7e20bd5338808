"""What happens while a network is fitted, for whoever listens. No event names a patient."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass


class Event:
    pass


# What a listener raises ends the work.
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    pass


@dataclass(frozen=True)
class FitStarted(Event):
    title: str
    steps: int  # at most: patience may end it sooner
    steps_done: int  # before its checkpoint


@dataclass(frozen=True)
class StepEnded(Event):
    """On a GPU the step has been queued, and may still be running."""


@dataclass(frozen=True)
class EpochEnded(Event):
    epoch: int  # from 1
    figures: Mapping[str, float]


@dataclass(frozen=True)
class FitEnded(Event):
    best_epoch: int
