"""The names in a run folder. Quick to import."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from gepoc.errors import GepocError

MANIFEST = "run.json"
CONFIG = "config.yaml"
LOG = "train.log"
ONLY_IN_LOG_OF = "run_folder"  # the `extra` that keeps a line from the console and other runs' logs
SPLITS = "splits.csv"
RESULTS = "results.json"
PREDICTIONS = "predictions.csv"
TEST_PREDICTIONS = "test_predictions.csv"
VALIDATION_PREDICTIONS = "validation_predictions.csv"
PATIENT_PREDICTIONS = "patient_predictions.csv"
SLICE_EVIDENCE = "slice_evidence.csv"
UNTESTED = "untested.csv"
CASE_KEY = "cases.csv"
REPORT = "report.html"
FIGURES = "figures"
FROZEN_WEIGHTS = "frozen.safetensors"
FOLDS = "folds"  # finished folds that count
WORK = "work"  # folds in progress; safe to delete
RESTORING = "again"  # in WORK: pruned folds that are trained again
EXTERNAL = "external"
TENSORBOARD = "tensorboard"
EXPORTS = "exports.json"
SEALED = "holdout.sealed"
CHOSEN = "chosen.json"
DECISIONS = "decisions.json"
STUDY = "sweep.json"  # in a folder of several runs
LOCK = ".lock"
RESERVED = (
    *(CONFIG, LOG, SPLITS, RESULTS, PREDICTIONS, TEST_PREDICTIONS, UNTESTED, CASE_KEY),
    *(VALIDATION_PREDICTIONS, PATIENT_PREDICTIONS, SLICE_EVIDENCE, EXPORTS, SEALED, CHOSEN),
    *(DECISIONS, REPORT, FIGURES, FROZEN_WEIGHTS, FOLDS, WORK, EXTERNAL),
)


def check_is_run(folder: Path) -> None:
    if (folder / MANIFEST).exists():
        return
    if (folder / STUDY).exists():
        raise GepocError(
            f"{folder} is not a run folder, but a race's or a sweep's. Give one of its runs: "
            f"`gepoc status {shlex.quote(str(folder))}` lists them"
        )
    raise GepocError(f"{folder} is not a run folder. `gepoc status DIR` lists the runs")


def refuse_to_overwrite(folder: Path, names: Sequence[str]) -> None:
    if taken := [name for name in names if (folder / name).exists()]:
        raise GepocError(f"{folder} already holds {', '.join(taken)}. Choose another folder")
