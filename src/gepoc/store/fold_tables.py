"""Reads finished folds from a table: their counts, or their items' predictions."""

import re
from collections.abc import Mapping
from pathlib import Path

from gepoc.data.ids import is_missing
from gepoc.errors import GepocError
from gepoc.io.tables import find_column, read_table
from gepoc.stopping.counts import FoldCounts, parse_counts
from gepoc.stopping.rule import Folds
from gepoc.store.fold_items import fold_items

# In these, a failed formula is an error.
READ = [
    f"{role} {end}"
    for role in ("run", "fold", "patient")
    for end in ("", "id", "no", "number", "name")
]


def read_folds(path: Path, *, in_step: bool = False) -> Mapping[str, Folds]:
    """Each run's folds, in the order of the table. `run` is optional.

    `in_step` gives all runs one order: that in which the table first names the folds.
    """
    # Either kind has a header with one of these.
    table = read_table(path, [("correct", "label")], READ)
    if "correct" in table or "label" not in table or find_column(table, "total"):
        return _read_counts(path, in_step)
    table = read_table(path, ["fold", "label"], READ, warn=lambda _: None)
    keys = _key_columns(path, list(table.columns))
    if "patient" in keys and not table[keys["patient"]].any():
        del keys["patient"]  # as in predictions.csv, where patients are unknown
    for number, row in table[list(keys.values())].to_dict("index").items():
        _check_key(f"{path}, row {number}", dict(zip(keys, row.values(), strict=True)))
    table["fold"] = table["fold"].map(_fold_key)
    if in_step:
        table = table.iloc[table["fold"].factorize()[0].argsort(kind="stable")]
    runs = table.groupby(keys["run"], sort=False) if "run" in keys else [("", table)]
    return {str(name): fold_items(path, rows, keys.get("patient")) for name, rows in runs}


def _fold_key(label: str) -> str:
    """`Fold 01` and `fold 1` are one fold."""
    return re.sub(r"\d+", lambda digits: str(int(digits[0])), label).casefold()


def _read_counts(path: Path, in_step: bool) -> dict[str, list[FoldCounts]]:
    """The table has a row per fold, or with a `patient` column a row per patient."""
    table = read_table(path, ["correct", "total"], READ, warn=lambda _: None)
    keys = _key_columns(path, list(table.columns))
    runs: dict[str, dict[str, dict[str, FoldCounts]]] = {}
    order: dict[str, int] = {}
    for number, row in table.to_dict("index").items():
        where = f"{path}, row {number}"
        key = {role: row[column] for role, column in keys.items()}
        _check_key(where, key)
        label = _fold_key(key.get("fold", str(number)))
        order.setdefault(label, len(order))
        fold = runs.setdefault(key.get("run", ""), {}).setdefault(label, {})
        if key.get("patient", "") in fold:
            named = ", ".join(f"{role} {value}" for role, value in key.items())
            raise GepocError(
                f"{where}: {named} is there twice. "
                "Tell such rows apart with a column named run or patient."
            )
        fold[key.get("patient", "")] = parse_counts(row["correct"], row["total"], where)

    counts = {
        name: [
            _pooled(folds[each])
            for each in (sorted(folds, key=order.__getitem__) if in_step else folds)
        ]
        for name, folds in runs.items()
    }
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
        if not value or (role == "patient" and is_missing(value)):
            raise GepocError(f"{where}: the {role} is {value or 'empty'}.")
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
