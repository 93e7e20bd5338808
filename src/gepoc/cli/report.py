"""`gepoc report DIR`: rebuild the report of a run, finished or not, or of a sweep."""

import argparse
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gepoc.errors import Unavailable
from gepoc.report.drawing_helpers import drawing_helpers
from gepoc.store import layout
from gepoc.store.lock import exclusive
from gepoc.store.study_record import find_runs


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run, or a folder of runs")
    folder = parser.parse_args(argv).folder
    find_runs(folder)  # fails before the slow imports
    with drawing_helpers():
        _rebuild(folder)


def _rebuild(folder: Path) -> None:
    from gepoc.cli.study_text import study_text
    from gepoc.report.run_report import write_run_report
    from gepoc.report.study_report import write_study_report
    from gepoc.report.wording import headline
    from gepoc.results.compute import compute_results, write_results
    from gepoc.results.ledger import Ledger
    from gepoc.store.run import Run

    if (folder / layout.MANIFEST).exists():
        results = compute_results(ledger := Ledger(Run.open(folder)), in_full=True)
        if not results.finished:  # if it was killed, its tables may lag behind its folds
            with suppress(Unavailable), exclusive(folder):
                write_results(Ledger(ledger.run))
        write_run_report(ledger, results)
        print(headline(results))
    else:
        print(study_text(write_study_report(folder)))
    print(f"Report: {folder / layout.REPORT}")
