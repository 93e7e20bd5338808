"""One training job from start to end: open the run, train what it lacks, write its report."""

import logging
from collections.abc import Callable
from pathlib import Path

from gepoc.cli.console import Console
from gepoc.config.schema import Config
from gepoc.report.run_report import write_run_report
from gepoc.store.results import Results
from gepoc.study.opening import open_run
from gepoc.study.policy import in_turn
from gepoc.study.study import run_study
from gepoc.study.tracking import with_trackers
from gepoc.training.device import using_gpu

log = logging.getLogger(__name__)


def train(
    config: Config,
    parent: Path,
    on_open: Callable[[Path], None] = lambda _: None,
    sealed: bool = False,
) -> Results:
    """Run or resume `config`, in its `output_dir` or else in a folder under `parent`."""

    def trained() -> Results:
        with open_run(config, parent, sealed) as candidate, Console() as console:
            on_open(candidate.run.folder)
            run_study([candidate], in_turn, with_trackers([candidate.run], console))
            log.info("Report: %s", write_run_report(candidate.ledger, candidate.results))
            return candidate.results

    # Around a call of its own, whose network is gone by the time that the card's memory is freed.
    with using_gpu():
        return trained()
