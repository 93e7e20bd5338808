"""The names in a run folder, its format version and its lock. Quick to import."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from gepoc.errors import GepocError
from gepoc.io.files import write_json
from gepoc.store.migrations import FORMAT_VERSION, migrate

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
SWEEP = "sweep.json"
LOCK = ".lock"
RESERVED = (
    *(CONFIG, LOG, SPLITS, RESULTS, PREDICTIONS, TEST_PREDICTIONS, UNTESTED, CASE_KEY),
    *(REPORT, FIGURES, FROZEN_WEIGHTS, FOLDS, WORK, EXTERNAL),
)


def write_stored(path: Path, content: dict[str, Any]) -> None:
    write_json(path, {"format_version": FORMAT_VERSION} | content)


def read_stored(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        version = content.pop("format_version")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise GepocError(f"{path} is damaged, or was not written by gepoc") from None
    if version > FORMAT_VERSION:
        raise GepocError(
            f"{path} has format version {version}, and this gepoc reads up to {FORMAT_VERSION}. "
            "Upgrade gepoc"
        )
    migrate("manifest" if path.name == MANIFEST else "", content, version)
    return dict(content)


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


def find_runs(folder: Path) -> list[Path]:
    """`folder` if it is a run; otherwise the runs below it, and those that its sweep names."""
    if (folder / MANIFEST).exists():
        return [folder]
    runs = [manifest.parent for manifest in sorted(folder.rglob(MANIFEST))]
    if (folder / SWEEP).exists():
        runs = [folder / run for run in read_stored(folder / SWEEP)["runs"]] + runs
    found = dict.fromkeys(run.resolve() for run in runs if (run / MANIFEST).exists())
    if not found:
        raise GepocError(f"there is no run in {folder}")
    return list(found)
