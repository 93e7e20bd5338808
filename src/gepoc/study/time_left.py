"""How long a study's planned fits will take, at the pace of those so far."""

from pathlib import Path
from statistics import fmean, median

from gepoc.store.results import FoldResult
from gepoc.store.tasks import Task
from gepoc.study.events import FoldAccepted, Planned, RunEpochEnded, RunStarted
from gepoc.training.events import Event

# The pace is the median of this many epochs, which leaves out a warm-up or a resumed one.
RECENT_EPOCHS = 9


class TimeLeft:
    """A listener. It cannot know which folds a stop rule or a race will skip, and counts all."""

    def __init__(self) -> None:
        self._plan = Planned([], 1)
        self._folds: dict[Path, list[FoldResult]] = {}
        self._seconds: dict[Path, list[float]] = {}  # of each epoch in this process
        self._done: dict[tuple[Path, Task], int] = {}

    def __call__(self, event: Event) -> None:
        match event:
            case Planned():
                self._plan = event
            case RunStarted() | FoldAccepted():
                self._folds[event.folder] = event.results.folds
            case RunEpochEnded(folder, task, epoch, _, seconds):
                self._seconds.setdefault(folder, []).append(seconds)
                self._done[folder, task] = epoch

    def seconds(self) -> float | None:
        """None before the first epoch. A run that has had none takes the others' mean pace."""
        paces = {folder: median(own[-RECENT_EPOCHS:]) for folder, own in self._seconds.items()}
        if not paces:
            return None
        usual = fmean(paces.values())
        lengths = {
            folder: fmean(len(fold.history) for fold in folds)
            for folder, folds in self._folds.items()
            if folds
        }
        left = [0.0]
        for folder, task in self._plan.fits:
            # Patience ends folds early, but never a refit.
            epochs = task.epochs if task.fold is None else lengths.get(folder, task.epochs)
            to_come = max(0, epochs - self._done.get((folder, task), 0))
            left.append(to_come * paces.get(folder, usual))
        return max(sum(left) / self._plan.side_by_side, *left)
