"""`gepoc status DIR`: a line for each run."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from gepoc.cli.tables import text_table
from gepoc.errors import GepocError
from gepoc.report import formatting
from gepoc.store import layout
from gepoc.store.lock import is_in_use
from gepoc.store.results import Results
from gepoc.store.study_record import find_runs


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=Path("runs"), metavar="DIR")
    folder = parser.parse_args(argv).folder
    rows = [[os.path.relpath(run), *_cells(run)] for run in find_runs(folder)]
    print(text_table(["Run", "Folds", "Mean", "Range", "Metric", "State"], rows))


def _cells(run: Path) -> list[str]:
    running = is_in_use(run)
    try:
        results = Results.read(run / layout.RESULTS)
    except FileNotFoundError:
        return ["-", "-", "-", "-", "running" if running else "unfinished"]
    except GepocError as error:
        return ["-", "-", "-", "-", str(error)]
    return [
        *formatting.progress_cells(results),
        results.metric,
        "running" if running else formatting.state(results),
    ]
