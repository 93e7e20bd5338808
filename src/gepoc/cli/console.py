"""Shows a study's events on the terminal, and through the logger in train.log."""

import logging
import math
import time
from collections.abc import Mapping
from typing import Self

from tqdm import tqdm

from gepoc.cli.tables import text_table
from gepoc.metrics.auc import AUC
from gepoc.metrics.figures import Figures
from gepoc.metrics.registry import METRICS
from gepoc.report import wording
from gepoc.report.formatting import duration, percent, with_interval
from gepoc.store.layout import ONLY_IN_LOG_OF
from gepoc.store.results import Results
from gepoc.study.events import FoldAccepted, RunEnded, RunEpochEnded, RunStarted
from gepoc.study.time_left import TimeLeft
from gepoc.training.events import EpochEnded, Event, FitEnded, FitStarted, StepEnded

log = logging.getLogger(__name__)

# Where there is no bar, as in a notebook or on Dask, the time left is said this far apart.
QUIET_SECONDS = 60


class ProgressBar:
    def __init__(self) -> None:
        self._bar: tqdm = tqdm(disable=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def __call__(self, event: Event) -> None:
        match event:
            case FitStarted(title, steps, steps_done):
                self._bar = tqdm(None, title, steps, False, initial=steps_done, disable=None)
            case StepEnded():
                self._bar.update()
            case EpochEnded(_, figures):
                self._bar.set_postfix(figures, refresh=False)
            case FitEnded():
                self._bar.close()


class Progress(ProgressBar):
    """With a line for each epoch in its own run's log, and the time left."""

    def __init__(self) -> None:
        super().__init__()
        self._time_left, self._said_at = TimeLeft(), -math.inf

    def __call__(self, event: Event) -> None:
        super().__call__(event)
        self._time_left(event)
        if not isinstance(event, RunEpochEnded):
            return
        seconds = self._time_left.seconds() or 0
        left = f"up to about {duration(seconds)} left"
        log.info("%s; %s", _epoch_line(event), left, extra={ONLY_IN_LOG_OF: event.folder})
        if not self._bar.disable:
            self._bar.set_description(f"{event.task.title}, {left}", refresh=False)
        elif seconds > QUIET_SECONDS and time.monotonic() > self._said_at + QUIET_SECONDS:
            self._said_at = time.monotonic()
            log.info("%s, epoch %d: %s", event.task.title, event.epoch, left)


def _epoch_line(event: RunEpochEnded) -> str:
    figures = (f"{name.replace('_', ' ')} {value:.4g}" for name, value in event.figures.items())
    where = f"{event.task.title}, epoch {event.epoch}/{event.task.epochs}"
    return f"{where}: {', '.join(figures)}; {event.seconds:.1f} s"


class Console(Progress):
    def __call__(self, event: Event) -> None:
        super().__call__(event)
        match event:
            case RunStarted():
                _show_start(event)
            case FoldAccepted(_, results):
                log.info(wording.fold_line(results, len(results.folds)))
            case RunEnded(_, results):
                show_end(results)


def _show_start(event: RunStarted) -> None:
    finished, weights = len(event.results.folds), event.results.weights
    log.info("Run: %s%s", event.folder, f" (resuming after fold {finished})" if finished else "")
    log.info(event.cohort)
    if weights.loaded:
        log.info("Pretrained layers: %s", ", ".join(weights.loaded))
        log.info("New layers: %s", ", ".join(weights.random) or "none")
    for warning in event.warnings:
        log.warning(warning)
    if note := event.results.stopping.note:
        log.info(note)
    for done in range(1, finished + 1):
        log.info(wording.fold_line(event.results, done))


def show_end(results: Results) -> None:
    log.info("\n%s\n", performance(results))
    for sentence in [wording.stop_story(results), *wording.other_methods(results)]:
        log.info(sentence)
    if results.untested.slices:
        log.info(wording.untested(results))
    log.info("\n%s%s", "(Synthetic data) " if results.synthetic else "", wording.headline(results))
    for caution in results.cautions:
        log.warning(caution)


def performance(results: Results) -> str:
    """Tables by slice, by patient and by subgroup."""
    parts = [metrics_table(results.sample, wording.evaluation_sets(results))]
    if results.metrics and results.metrics.calibration:
        parts[0] += f"\n{wording.calibration(results.metrics.calibration)}"
    if patients := wording.patient_sets(results):
        parts.insert(0 if results.labels_cover_scans else 1, metrics_table("patient", patients))
    if notes := [*wording.withheld(results), *wording.thresholds(results)]:
        parts.append("\n".join(notes))
    shown = [METRICS[name] for name in dict.fromkeys([results.metric, AUC.name])]
    if rows := [
        [f"{trait}: {group}", str(each.patients), *(with_interval(m, each[m.name]) for m in shown)]
        for trait, groups in (results.metrics.subgroups if results.metrics else {}).items()
        for group, each in groups.items()
    ]:
        parts.append(
            text_table(
                [f"Subgroup, by {results.sample}", "Patients", *(m.title for m in shown)], rows
            )
        )
    return "\n\n".join(parts)


def metrics_table(unit: str, sets: Mapping[str, Figures]) -> str:
    rows = [
        [metric.title, *(with_interval(metric, each[name]) for each in sets.values())]
        for name, metric in METRICS.items()
    ]
    rows.insert(1, ["Majority class", *(percent(each.majority_baseline) for each in sets.values())])
    rows.append([f"{unit.capitalize()}s", *(str(each.cases) for each in sets.values())])
    return text_table([f"By {unit} (95% interval)", *sets], rows)
