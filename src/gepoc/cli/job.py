"""One training job from start to end: open the run, train what it lacks, write the results."""

import logging
from collections.abc import Callable
from pathlib import Path

from gepoc.cli.console import Console
from gepoc.config.schema import Config
from gepoc.data.cohort.summary import describe
from gepoc.report import wording
from gepoc.report.run_report import write_run_report
from gepoc.results.compute import write_results
from gepoc.results.ledger import Ledger
from gepoc.results.summary import run_warnings
from gepoc.store.run import Run
from gepoc.study.loop import train_missing
from gepoc.study.opening import open_run
from gepoc.training.device import using_gpu

log = logging.getLogger(__name__)


def train(config: Config, parent: Path, on_open: Callable[[Path], None] = lambda _: None) -> None:
    """Run or resume `config`, in its `output_dir` or else in a folder under `parent`."""
    with using_gpu():
        _train(config, parent, on_open)


def _train(config: Config, parent: Path, on_open: Callable[[Path], None]) -> None:
    with open_run(config, parent) as (run, network), Console() as console:
        on_open(run.folder)
        ledger = Ledger(run)
        _log_start(run, len(ledger.folds))
        results = write_results(ledger)
        for done in range(1, len(ledger.folds) + 1):
            log.info(wording.fold_line(results, done))
        for _ in train_missing(ledger, network, console):
            log.info(wording.fold_line(write_results(ledger), len(ledger.folds)))
        results = write_results(ledger)
        report = write_run_report(ledger, results)

        log.info("\n%s\n", wording.metrics_table(results))
        log.info("%s%s", "(Synthetic data) " if run.is_synthetic else "", wording.answer(results))
        for sentence in wording.other_methods(results):
            log.info(sentence)
        if results.untested.slices:
            log.info(wording.untested(results))
        log.info("Report: %s", report)


def _log_start(run: Run, finished: int) -> None:
    log.info("Run: %s%s", run.folder, f" (resuming after fold {finished})" if finished else "")
    log.info(describe(run.cohort))
    if run.weights.loaded:
        log.info("Pretrained layers: %s", ", ".join(run.weights.loaded))
        log.info("New layers: %s", ", ".join(run.weights.random) or "none")
    for warning in run_warnings(run):
        log.warning(warning)
