"""`gepoc status DIR`: a line for each run."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

from gepoc.errors import GepocError
from gepoc.report import wording
from gepoc.store import layout


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=Path("runs"), metavar="DIR")
    folder = parser.parse_args(argv).folder
    rows = [[os.path.relpath(run), *_cells(run)] for run in layout.find_runs(folder)]
    print(wording.text_table(["Run", "Folds", "Mean", "Range", "State"], rows))


def _cells(run: Path) -> list[str]:
    running = layout.is_in_use(run)
    try:
        results = layout.read_stored(run / layout.RESULTS)
    except FileNotFoundError:
        return ["-", "-", "-", "running" if running else "unfinished"]
    except GepocError as error:
        return ["-", "-", "-", str(error)]
    return [*wording.progress_cells(results), "running" if running else wording.state(results)]
