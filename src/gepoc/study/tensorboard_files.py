"""A run's curves, ranges, settings and final metrics as TensorBoard's event files.

TensorBoard's own writers work in a thread, whose failures cannot be caught, and put the name of
the machine into the file's. So only its record format is used.
"""

import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event as Record
from tensorboard.compat.proto.event_pb2 import SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from gepoc.config.base import flatten
from gepoc.metrics.registry import METRICS
from gepoc.store import layout
from gepoc.store.fold_record import fold_name
from gepoc.store.identity import SHAPING
from gepoc.store.results import FoldResult, Results
from gepoc.store.run import Run
from gepoc.study.events import FoldAccepted, RunEnded, RunEpochEnded, RunStarted
from gepoc.training.events import Event


class Curves:
    """What TensorBoard calls a run: a folder with figures by step, to which each is added once."""

    def __init__(self, folder: Path) -> None:
        # A file of its own, since a killed process may have left half a record in the last.
        self._file = folder / f"events.out.tfevents.{time.time_ns()}"
        self._held: dict[int, dict[str, float]] = defaultdict(dict)
        folder.mkdir(parents=True, exist_ok=True)
        stored = EventAccumulator(str(folder), {"scalars": 0}).Reload()
        for tag in stored.Tags()["scalars"]:
            for point in stored.Scalars(tag):
                self._held[point.step][tag] = point.value

    def put(self, step: int, figures: Mapping[str, float | None], *more: Summary) -> None:
        """Other figures than the step had replace them, and those of all later steps."""
        known = {tag: float(np.float32(each)) for tag, each in figures.items() if each is not None}
        if self._held.get(step, {}) == known:
            return
        records: list[dict[str, Any]] = []
        if is_new := not self._file.exists():
            records.append({"file_version": "brain.Event:2"})
        if is_new or step <= max(self._held, default=0):
            records.append({"session_log": SessionLog(status=SessionLog.START)})
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in known.items()]
        records += [{"summary": each} for each in (*more, Summary(value=values))]
        with self._file.open("ab") as file:
            for record in records:
                stamped = Record(wall_time=time.time(), step=step, **record)
                RecordWriter(file).write(stamped.SerializeToString())
        self._held = {n: each for n, each in self._held.items() if n < step} | {step: known}


class TensorBoardFiles:
    """The listener for one run's events."""

    def __init__(self, run: Run) -> None:
        self._run, self._folds = run, 0
        self._curves: dict[str, Curves] = {}

    def __call__(self, event: Event) -> None:
        match event:
            case RunEpochEnded(_, task, epoch, figures):
                self._in(task.name).put(epoch, figures)
            case RunStarted() | FoldAccepted():
                self._put_folds(event.results)
            case RunEnded(_, results) if results.metrics:
                self._in("").put(0, _final_figures(results), hparams_pb(_settings(self._run)))

    def _put_folds(self, results: Results) -> None:
        """From their records, so those too that were trained without a tracker."""
        for done, fold in enumerate(results.folds[self._folds :], self._folds + 1):
            self._folds = done
            for epoch, figures in enumerate(fold.history, 1):
                self._in(fold_name(fold.fold)).put(epoch, figures)
            self._in("stopping").put(done, _ranges(fold, results.metric))

    def _in(self, name: str) -> Curves:
        if name not in self._curves:
            self._curves[name] = Curves(self._run.folder / layout.TENSORBOARD / name)
        return self._curves[name]


def _ranges(fold: FoldResult, metric: str) -> dict[str, float | None]:
    figures = {"fold": fold.score, "so_far": fold.running_mean}
    for method, limits in fold.ranges.items():
        if not limits.is_open:
            figures |= {f"{method}_lower": limits.lower, f"{method}_upper": limits.upper}
    return {f"{metric}/{name}": value for name, value in figures.items()}


def _final_figures(results: Results) -> dict[str, float | None]:
    """No held-out ones: a table of runs invites choosing by them."""
    assert results.metrics
    levels = {"": results.metrics, "_by_patient": results.metrics.patient_level}
    return {"final/folds": len(results.folds)} | {
        f"final/{name}{level}": figures[name].value
        for level, figures in levels.items()
        if figures
        for name in METRICS
    }


def _settings(run: Run) -> dict[str, bool | float | str]:
    """Those that shape the folds. Of the model's arguments only numbers: a text may be a path."""
    config = run.config
    settings = flatten(config.model_dump(include=SHAPING, exclude={"model"}))
    options = flatten(config.model.options, "model.").items()
    settings |= {key: value for key, value in options if isinstance(value, int | float)}
    settings |= {"model": config.model.title, "model.freeze": config.model.freeze}
    settings["model.weights"] = run.weights.source
    return {
        key: value if isinstance(value, int | float) else str(value)
        for key, value in settings.items()
        if not isinstance(value, Path)
    }
