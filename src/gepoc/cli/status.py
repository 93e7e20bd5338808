"""`gepoc status DIR`: a line for each run."""

import argparse
import os
import zipfile
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from safetensors import SafetensorError, safe_open

from gepoc.cli.tables import text_table
from gepoc.errors import GepocError
from gepoc.report import formatting
from gepoc.store import layout
from gepoc.store.fold_record import ARRAYS, RECORD, WEIGHTS, fold_name, is_pruned
from gepoc.store.lock import is_in_use
from gepoc.store.pruning import pruned_fits, was_only_dropped
from gepoc.store.results import Results
from gepoc.store.study_record import find_runs


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("folder", type=Path, nargs="?", default=Path("runs"), metavar="DIR")
    folder = parser.parse_args(argv).folder
    rows = [[os.path.relpath(run), *_cells(run)] for run in find_runs(folder)]
    print(text_table(["Run", "Folds", "Mean", "Range", "Metric", "State"], rows))


def _cells(run: Path) -> list[str]:
    if not (run / layout.MANIFEST).exists():
        return ["-", "-", "-", "-", "missing"]
    running = is_in_use(run)
    try:
        results = Results.read(run / layout.RESULTS)
    except FileNotFoundError:
        return ["-", "-", "-", "-", "running" if running else "unfinished"]
    except GepocError as error:
        return ["-", "-", "-", "-", str(error)]
    if not running and (lacking := _lacking(run, results)):
        done = len(results.folds) - sum(name.startswith("fold") for name in lacking)
        state = f"damaged: {', '.join(lacking)}; train again"
        return [f"{done}/{results.planned_folds}", "-", "-", results.metric, state]
    state = "out of its race" if _is_out(run) else formatting.state(results)
    state += ", pruned" if pruned_fits(run) else ""
    return [*formatting.progress_cells(results), results.metric, "running" if running else state]


def _is_out(run: Path) -> bool:
    try:
        return was_only_dropped(run)
    except GepocError:  # a damaged log of decisions, on which no result depends
        return False


def _lacking(run: Path, results: Results) -> list[str]:
    """The fits with a file that is gone or cut short. Checksums would take too long here."""

    def is_whole(folder: Path) -> bool:
        try:
            with nullcontext() if is_pruned(folder) else safe_open(folder / WEIGHTS, "numpy"):
                return (folder / RECORD).exists() and zipfile.is_zipfile(folder / ARRAYS)
        except (SafetensorError, OSError):
            return False

    fits = dict.fromkeys(
        [*(fold_name(fold.fold) for fold in results.folds), *results.final_model.members]
    )
    return [name for name in fits if not is_whole(run / layout.FOLDS / name)]
