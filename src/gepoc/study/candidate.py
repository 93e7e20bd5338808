"""A run that is open for training."""

import time
from dataclasses import dataclass
from functools import partial

from gepoc.models.network import Network
from gepoc.results.compute import prepare_results, without_figures
from gepoc.results.decider import check_operating_point
from gepoc.results.ledger import Ledger
from gepoc.store import layout
from gepoc.store.fold_record import FoldRecord
from gepoc.store.run import Run
from gepoc.store.tasks import Task
from gepoc.study.clerk import Chore, Clerk

# Figures and tables take at most this share of a study's time. Between quick folds they wait.
SHARE_FOR_FIGURES = 0.02
# What they are taken to cost at least. Their time before the first fold says nothing.
SECONDS_FOR_FIGURES = 0.5


class Candidate:
    """Its results, here and on disk, keep up with its folds."""

    def __init__(self, run: Run, network: Network) -> None:
        """`network` holds the starting weights."""
        check_operating_point(run)
        self.run, self.network, self.ledger = run, network, Ledger(run)
        self._compute_figures()()

    def accept(self, task: Task, unwritten: FoldRecord | None, clerk: Clerk) -> None:
        """`unwritten` is the task's record, if the clerk has yet to write it."""
        if unwritten and task.fold is not None:
            self.ledger.anticipate(task, unwritten)
            clerk.later(partial(self.run.accept, task))
        else:
            clerk.wait()
            self.ledger.accept(task)
        self.results = without_figures(self.ledger)
        if self.results.finished or time.monotonic() > self._figures_due:
            clerk.soon(self._compute_figures())
        else:
            clerk.soon(partial(self.results.write, self.run.folder / layout.RESULTS))

    def catch_up(self) -> None:
        """Write the figures that have waited. All folds are on disk."""
        if self.ledger.folds and self.results.metrics is None:
            self._compute_figures()()

    def _compute_figures(self) -> Chore:
        """Returns their writing."""
        began = time.monotonic()
        self.results, write = prepare_results(self.ledger)
        seconds = max(time.monotonic() - began, SECONDS_FOR_FIGURES)
        self._figures_due = began + seconds / SHARE_FOR_FIGURES
        return write


@dataclass(frozen=True)
class Job:
    """One fit of one candidate."""

    candidate: Candidate
    task: Task
