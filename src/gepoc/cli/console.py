"""Shows a study's events on the terminal, and through the logger in train.log."""

import logging
from typing import Self

from tqdm import tqdm

from gepoc.cli.tables import text_table
from gepoc.metrics.registry import METRICS
from gepoc.report import wording
from gepoc.report.formatting import metric_cell, percent
from gepoc.store.results import Results
from gepoc.study.events import FoldAccepted, RunEnded, RunStarted
from gepoc.training.events import EpochEnded, Event, FitEnded, FitStarted, StepEnded

log = logging.getLogger(__name__)


class Console:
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
            case RunStarted():
                _show_start(event)
            case FoldAccepted(_, results):
                log.info(wording.fold_line(results, len(results.folds)))
            case RunEnded(_, results):
                _show_end(results)


def _show_start(event: RunStarted) -> None:
    finished, weights = len(event.results.folds), event.results.weights
    log.info("Run: %s%s", event.folder, f" (resuming after fold {finished})" if finished else "")
    log.info(event.cohort)
    if weights.loaded:
        log.info("Pretrained layers: %s", ", ".join(weights.loaded))
        log.info("New layers: %s", ", ".join(weights.random) or "none")
    for warning in event.warnings:
        log.warning(warning)
    for done in range(1, finished + 1):
        log.info(wording.fold_line(event.results, done))


def _show_end(results: Results) -> None:
    log.info("\n%s\n", metrics_table(results))
    log.info("%s%s", "(Synthetic data) " if results.synthetic else "", wording.answer(results))
    for sentence in wording.other_methods(results):
        log.info(sentence)
    if results.untested.slices:
        log.info(wording.untested(results))


def metrics_table(results: Results) -> str:
    sets = wording.evaluation_sets(results)
    rows = [
        [
            metric.title,
            *("{} ({})".format(*metric_cell(metric, each[name])) for each in sets.values()),
        ]
        for name, metric in METRICS.items()
    ]
    rows.insert(1, ["Majority class", *(percent(each.majority_baseline) for each in sets.values())])
    rows.append(["Slices", *(str(each.cases) for each in sets.values())])
    return text_table(["Pooled (95% interval)", *sets], rows)
