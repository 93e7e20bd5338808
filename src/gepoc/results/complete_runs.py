"""Cross-validations that ran to the end, from tables and run folders, for a replay."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from gepoc.errors import GepocError
from gepoc.metrics.confusion import ACCURACY
from gepoc.metrics.registry import AUTO
from gepoc.results.ledger import Ledger
from gepoc.stopping.counts import FoldCounts
from gepoc.stopping.rule import Folds, metric_for
from gepoc.store import layout
from gepoc.store.document import Document
from gepoc.store.fold_tables import read_folds
from gepoc.store.run import Run


class CompleteRuns(NamedTuple):
    """Runs with the same number of folds. `seconds` has each fold's time, where that is known."""

    name: str
    metric: str
    folds: list[Folds]
    names: list[str]
    seconds: list[list[float]] | None = None


class _TimedCounts(BaseModel):
    correct: int
    total: int
    patients: list[tuple[int, int]] | None
    seconds: float


class _FoldsOfResults(Document):
    """All that a replay of accuracy needs of results.json."""

    model_config = ConfigDict(extra="ignore")
    kind = "results"

    metric: str
    planned_folds: int
    folds: list[_TimedCounts]


def read_complete_runs(
    paths: Sequence[Path], metric: str = AUTO, *, in_step: bool = False
) -> list[CompleteRuns]:
    """A set for each table, and one for all run folders with the same metric and number of folds.

    Under `auto`, a run folder goes by its own metric. `in_step` is as in `read_folds`.
    """
    sets, results = [], []
    for path in dict.fromkeys(paths):
        if path.is_dir():
            found = sorted(path.rglob(layout.RESULTS))
            if not found:
                raise GepocError(f"There is no results.json in or below {path}.")
            results += found
        elif path.suffix == ".json":
            results.append(path)
        else:
            sets.append(_complete_table(path, metric, in_step))

    alike = defaultdict(list)
    for path in dict.fromkeys(map(Path.resolve, results)):
        own, folds, seconds = _complete_run(path, metric)
        alike[len(folds), own].append((folds, str(path.parent), seconds))
    for (_, own), runs in sorted(alike.items()):
        sets.append(CompleteRuns("run folders", own, *map(list, zip(*runs, strict=True))))
    return sets


def _complete_table(path: Path, metric: str, in_step: bool) -> CompleteRuns:
    runs = read_folds(path, in_step=in_step)
    most = max(map(len, runs.values()))
    for name, folds in runs.items():
        if len(folds) < most:
            raise GepocError(
                f"{path}: run {name} has {len(folds)} folds and others have {most}. "
                "A replay needs complete runs, with one number of folds to a table."
            )
    every_fold = [fold for folds in runs.values() for fold in folds]
    return CompleteRuns(str(path), metric_for(metric, every_fold), list(runs.values()), list(runs))


def _complete_run(path: Path, metric: str) -> tuple[str, Folds, list[float]]:
    results = _FoldsOfResults.read(path)
    planned, stored = results.planned_folds, results.folds
    folds: Folds = [FoldCounts.at(str(path), f.correct, f.total, f.patients) for f in stored]
    if len(folds) != planned:
        raise GepocError(
            f"{path.parent} ran {len(folds)} of {planned} folds, so its final mean is unknown. "
            "A replay needs complete runs: train with stopping=none."
        )
    metric = results.metric if metric == AUTO else metric
    if metric != ACCURACY.name:
        folds = [fold.items for fold in Ledger(Run.open(path.parent)).folds]
    return metric, folds, [fold.seconds for fold in stored]
