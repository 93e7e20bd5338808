"""Each function takes its command's overrides, and prints what that prints."""

from os import PathLike
from pathlib import Path

import pandas as pd

from gepoc.api.labels import LabelTable
from gepoc.api.returned import Comparison, FinishedRace, StoredRun
from gepoc.api.session import session
from gepoc.cli import inspect as inspecting
from gepoc.cli.compare import rank_runs
from gepoc.cli.jobs import RUNS
from gepoc.cli.race import compose_race
from gepoc.cli.train import compose_run
from gepoc.config.compose import load
from gepoc.config.hydra_state import own_hydra
from gepoc.errors import GepocError
from gepoc.metrics.registry import PRIMARY

type Labels = pd.DataFrame | pd.Series | None
type Folder = str | PathLike[str]


def train(*overrides: str, labels: Labels = None, config_dir: Folder | None = None) -> StoredRun:
    """Cross-validate a classifier, as in `train("data.root=study", "metric=auc")`.

    The same call again resumes. `labels` stands for the table of `data.labels`.
    """
    with session(with_torch=True):
        table, opened = LabelTable(labels), list[Path]()
        with own_hydra():
            config = compose_run(table.added_to(overrides), _path(config_dir))
        table.write_for(config)

        from gepoc.cli import job

        job.train(config, RUNS, opened.append)
        return StoredRun.read(opened[0])


def open(folder: Folder) -> StoredRun:
    """A stored run, finished or not. Nothing is computed or written."""
    try:
        return StoredRun.read(Path(folder).expanduser())
    except OSError as error:
        raise GepocError(str(error)) from error


def inspect(
    *overrides: str, labels: Labels = None, config_dir: Folder | None = None
) -> inspecting.Inspection:
    """Check a cohort as `train` would, and draw what the model will see."""
    with session():
        table = LabelTable(labels)
        with own_hydra():
            config = load(table.added_to(overrides), _path(config_dir))
        table.write_for(config)
        return inspecting.inspect(config)


def race(*overrides: str, labels: Labels = None, config_dir: Folder | None = None) -> FinishedRace:
    """Find the best of the candidates that commas make, as in "model=alexnet,timm"."""
    with session(with_torch=True):
        table = LabelTable(labels)
        with own_hydra():
            folder, entries = compose_race(table.added_to(overrides), _path(config_dir))
        table.write_for(entries[0][1])

        from gepoc.cli import racing

        return FinishedRace.of(folder, racing.race(folder, entries))


def compare(*runs: Folder, metric: str | None = None) -> Comparison:
    """Rank runs, or folders of runs, that share a split. By default, by their own metric."""
    if metric and metric.lower() not in PRIMARY:
        raise GepocError(f"metric={metric}: choose from {', '.join(PRIMARY)}")
    folders = [Path(run).expanduser() for run in runs]
    with session():
        return Comparison.of(rank_runs(folders, metric and metric.lower()))


def _path(folder: Folder | None) -> Path | None:
    return None if folder is None else Path(folder).expanduser()
