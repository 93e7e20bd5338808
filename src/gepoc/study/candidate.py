"""A run that is open for training."""

from dataclasses import dataclass

from gepoc.models.network import Network
from gepoc.results.compute import write_results
from gepoc.results.decider import check_operating_point
from gepoc.results.ledger import Ledger
from gepoc.store.run import Run
from gepoc.store.tasks import Task


class Candidate:
    """Its results, here and on disk, keep up with its folds."""

    def __init__(self, run: Run, network: Network) -> None:
        """`network` holds the starting weights."""
        check_operating_point(run)
        self.run, self.network, self.ledger = run, network, Ledger(run)
        self.results = write_results(self.ledger)

    def accept(self, task: Task) -> None:
        self.ledger.accept(task)
        self.results = write_results(self.ledger)


@dataclass(frozen=True)
class Job:
    """One fit of one candidate."""

    candidate: Candidate
    task: Task
