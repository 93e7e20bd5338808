"""Reads fold counts from tables and from run folders."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict

from gepoc.errors import GepocError
from gepoc.io.tables import read_table
from gepoc.stopping.counts import FoldCounts, parse_counts
from gepoc.store.document import Document


class CompleteRuns(NamedTuple):
    """Runs with the same number of folds. `seconds` has each fold's time, where that is known."""

    name: str
    counts: list[list[FoldCounts]]
    seconds: list[list[float]] | None = None


class _TimedCounts(BaseModel):
    correct: int
    total: int
    patients: list[tuple[int, int]] | None
    seconds: float


class _FoldsOfResults(Document):
    """All that a replay needs of results.json."""

    model_config = ConfigDict(extra="ignore")
    kind = "results"

    planned_folds: int
    folds: list[_TimedCounts]


def read_counts(path: Path) -> dict[str, list[FoldCounts]]:
    """Each run's folds, in the order of the table.

    It has a row per fold, or with a `patient` column a row per patient. `run` is optional.
    """
    table = read_table(path, required=["correct", "total"])
    keys = _key_columns(path, list(table.columns))
    runs: dict[str, dict[str, dict[str, FoldCounts]]] = {}
    for number, row in table.to_dict("index").items():
        where = f"{path}, row {number}"
        key = {role: row[column] for role, column in keys.items()}
        _check_key(where, key)
        # `Fold 01` and `fold 1` are one fold.
        label = re.sub(r"\d+", lambda digits: str(int(digits[0])), key.get("fold", str(number)))
        fold = runs.setdefault(key.get("run", ""), {}).setdefault(label.casefold(), {})
        if key.get("patient", "") in fold:
            named = ", ".join(f"{role} {value}" for role, value in key.items())
            raise GepocError(
                f"{where}: {named} is there twice. "
                "Tell such rows apart with a column named run or patient."
            )
        fold[key.get("patient", "")] = parse_counts(row["correct"], row["total"], where)

    counts = {name: [_pooled(fold) for fold in folds.values()] for name, folds in runs.items()}
    if "fold" not in keys and any(map(_ends_in_a_sum, counts.values())):
        raise GepocError(
            f"{path}: the last row is the sum of the others. "
            "Remove it, or if it is a fold, number the folds in a column named fold."
        )
    return counts


def _key_columns(path: Path, columns: list[str]) -> dict[str, str]:
    """The columns that say whose counts a row holds. `Patient ID` serves as `patient`."""
    keys = {}
    for role in ("run", "fold", "patient"):
        spelling = re.compile(rf"{role}[\W_]*(id|no|number|name)?\W*")
        if matching := list(filter(spelling.fullmatch, columns)):
            keys[role] = matching[0]
    if "patient" in keys and "fold" not in keys:
        raise GepocError(f"{path} has a row per patient, so it needs a column named fold.")
    return keys


def _check_key(where: str, key: dict[str, str]) -> None:
    for role, value in key.items():
        if not value:
            raise GepocError(f"{where}: the {role} is empty.")
    if "fold" in key and not re.search(r"\d", key["fold"]):
        raise GepocError(
            f"{where}: the fold {key['fold']!r} has no number. Remove rows of sums and means."
        )


def _pooled(rows: dict[str, FoldCounts]) -> FoldCounts:
    if "" in rows:
        return rows[""]
    return FoldCounts.of_patients([(row.correct, row.total) for row in rows.values()])


def _ends_in_a_sum(folds: list[FoldCounts]) -> bool:
    *others, last = folds
    sums = sum(fold.correct for fold in others), sum(fold.total for fold in others)
    return len(others) > 1 and sums == (last.correct, last.total)


def read_complete_runs(paths: Sequence[Path]) -> list[CompleteRuns]:
    """A set of runs for each table, and one for all run folders with the same number of folds."""
    sets, results = [], []
    for path in dict.fromkeys(paths):
        if path.is_dir():
            found = sorted(path.rglob("results.json"))
            if not found:
                raise GepocError(f"There is no results.json in or below {path}.")
            results += found
        elif path.suffix == ".json":
            results.append(path)
        else:
            sets.append(_complete_table(path))

    runs = [_complete_run(path) for path in dict.fromkeys(map(Path.resolve, results))]
    for folds in sorted({len(counts) for counts, _ in runs}):
        counts, seconds = zip(*(run for run in runs if len(run[0]) == folds), strict=True)
        sets.append(CompleteRuns("run folders", list(counts), list(seconds)))
    return sets


def _complete_table(path: Path) -> CompleteRuns:
    runs = read_counts(path)
    most = max(map(len, runs.values()))
    for name, folds in runs.items():
        if len(folds) < most:
            raise GepocError(
                f"{path}: run {name} has {len(folds)} folds and others have {most}. "
                "A replay needs complete runs, with one number of folds to a table."
            )
    return CompleteRuns(str(path), list(runs.values()))


def _complete_run(path: Path) -> tuple[list[FoldCounts], list[float]]:
    results = _FoldsOfResults.read(path)
    planned, folds = results.planned_folds, results.folds
    counts = [FoldCounts.at(str(path), fold.correct, fold.total, fold.patients) for fold in folds]
    if len(counts) != planned:
        raise GepocError(
            f"{path.parent} ran {len(counts)} of {planned} folds, so its final mean is unknown. "
            "A replay needs complete runs: train with stopping=none."
        )
    return counts, [fold.seconds for fold in folds]
