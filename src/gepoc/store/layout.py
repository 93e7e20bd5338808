"""The names in a run folder, and its lock. Quick to import."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from gepoc.errors import GepocError

MANIFEST = "run.json"
CONFIG = "config.yaml"
LOG = "train.log"
SPLITS = "splits.csv"
RESULTS = "results.json"
PREDICTIONS = "predictions.csv"
TEST_PREDICTIONS = "test_predictions.csv"
UNTESTED = "untested.csv"
CASE_KEY = "cases.csv"
REPORT = "report.html"
FIGURES = "figures"
FROZEN_WEIGHTS = "frozen.safetensors"
FOLDS = "folds"  # finished folds that count
WORK = "work"  # folds in progress; safe to delete
EXTERNAL = "external"
DECISIONS = "decisions.json"
STUDY = "sweep.json"  # in a folder of several runs
LOCK = ".lock"
RESERVED = (
    *(CONFIG, LOG, SPLITS, RESULTS, PREDICTIONS, TEST_PREDICTIONS, UNTESTED, CASE_KEY),
    *(DECISIONS, REPORT, FIGURES, FROZEN_WEIGHTS, FOLDS, WORK, EXTERNAL),
)


def refuse_to_overwrite(folder: Path, names: Sequence[str]) -> None:
    if taken := [name for name in names if (folder / name).exists()]:
        raise GepocError(f"{folder} already holds {', '.join(taken)}. Choose another folder")


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold the run for this process. The system drops the lock if the process dies."""
    try:
        # A short wait, because `is_in_use` holds the lock for a moment.
        held = FileLock(folder / LOCK).acquire(timeout=1)
    except Timeout:
        raise GepocError(
            f"another process is working on {folder}. Wait for it, or choose another output_dir"
        ) from None
    with held:
        yield


def is_in_use(folder: Path) -> bool:
    try:
        with FileLock(folder / LOCK, blocking=False):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy
        return False
