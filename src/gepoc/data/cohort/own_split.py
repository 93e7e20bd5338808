"""Splits that a column of the label table decides: its parts, its held-out set or its groups."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from gepoc.config.data import FEWEST_FOLDS, SplitSettings
from gepoc.data.checks import Checks, listing
from gepoc.data.cohort import dealing
from gepoc.data.cohort.columns import objects
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices
from gepoc.data.cohort.split import HOLDOUT, Split
from gepoc.data.cohort.traits import is_known_trait, trait
from gepoc.data.ids import is_missing
from gepoc.data.labels.classes import class_key
from gepoc.errors import GepocError

HELD_OUT = re.compile(r"(test(ing)?|hold[ _-]?out|held[ _-]?out|external)([ _-]?set)?")
DEVELOPMENT = re.compile(r"(train(ing)?|val(id(ation)?)?|dev(elopment)?|tun(e|ing))([ _-]?set)?")


def has_own_parts(cv: SplitSettings, samples: Samples) -> bool:
    """Whether a column decides the folds, and not only who is held out of them."""
    if not cv.part_column:
        return bool(cv.group_column)
    cells = {class_key(dict(own).get(cv.part_column, "")) for own in set(samples.traits)}
    return not all(HELD_OUT.fullmatch(cell) or DEVELOPMENT.fullmatch(cell) for cell in cells)


def assign_parts(
    pool: Samples, slices: Slices, cv: SplitSettings, seed: int, checks: Checks
) -> np.ndarray:
    """A part for each sample. Whoever no column places is dealt."""
    is_held, groups = np.zeros(len(pool), bool), None
    if cv.held_out:
        column, _, value = cv.held_out.rpartition(":")
        cells = column_values(column, pool, slices)
        if not (is_held := cells == class_key(value)).any():
            raise GepocError(f"cv.held_out: no {column} is {value}. There are: {_counted(cells)}.")
        sides = np.where(is_held, "the holdout", "the folds")
        _check_whole_patients(
            pool, sides, f"are on both sides of cv.held_out={cv.held_out}", checks
        )
    if column := cv.part_column or cv.group_column or "":
        groups = column_values(column, pool, slices)
        is_blank = np.array(list(map(is_missing, groups))) & ~is_held
        checks.problem(f"These have no {column}:", slices.path[pool[is_blank].key_slice])
        known = ~is_blank & ~is_held
        _check_whole_patients(pool[known], groups[known], f"have more than one {column}", checks)
    if cv.part_column and groups is not None:
        is_held |= np.array([bool(HELD_OUT.fullmatch(cell)) for cell in groups])
    if is_held.any() and cv.holdout:
        raise GepocError("The table marks the held-out set, so remove cv.holdout.")
    if is_held.all():
        raise GepocError("The table holds everything out, which leaves nothing to train on.")

    parts, rest = np.full(len(pool), HOLDOUT), pool[~is_held]
    if groups is not None and not has_own_parts(cv, rest):
        if len(set(groups[~is_held])) > 1:
            checks.warnings.append(
                f"Training and validation in {column} were pooled: each fold validates on a part."
            )
        groups = None
    if groups is None:
        parts[~is_held] = dealing.assign_parts(rest, cv, seed)
    elif cv.part_column:
        parts[~is_held] = _given_parts(groups[~is_held], cv)
    else:
        parts[~is_held] = _dealt_groups(groups[~is_held], rest, cv, seed)
    _check_classes(pool, parts, checks)
    return parts


def check_drawn(drawn: Samples, parts: np.ndarray, cv: SplitSettings, checks: Checks) -> None:
    """Nobody is moved out of where a column has put them, so a shared image is an error."""
    names = objects("the holdout" if part == HOLDOUT else f"part {part}" for part in parts)
    sides = names if has_own_parts(cv, drawn) else np.where(parts == HOLDOUT, names, "the folds")
    _check_whole_patients(drawn, sides, "share an image across parts", checks)
    _check_classes(drawn, parts, checks)
    checks.raise_problems()


def _given_parts(cells: np.ndarray, cv: SplitSettings) -> np.ndarray:
    names = sorted(set(cells), key=_naturally)
    if len(names) < FEWEST_FOLDS or any(map(DEVELOPMENT.fullmatch, names)):
        raise GepocError(
            f"cv.part_column={cv.part_column} must name {FEWEST_FOLDS} parts or more beside the "
            f"held-out set, but has: {_counted(cells)}. To hold one value out and have the rest "
            f"dealt, give cv.held_out={cv.part_column}:VALUE instead."
        )
    odd = [name for name in names if re.search("test|hold|held|extern", name)]
    if 0 < len(odd) < len(names):
        raise GepocError(
            f"In {cv.part_column}, {', '.join(odd)} would be trained on like any other part. To "
            "hold it out, call it test; to train on it, give it a number."
        )
    if "-1" in names:  # scikit-learn always trains on those, and others hold them out
        raise GepocError(f"In {cv.part_column}, replace -1 by test or by the number of a part.")
    if cv.holdout:
        raise GepocError("cv.part_column places everyone. Write test there, and remove cv.holdout.")
    return pd.Index(names).get_indexer(cells)


def _dealt_groups(cells: np.ndarray, samples: Samples, cv: SplitSettings, seed: int) -> np.ndarray:
    """Each is a part of its own, in the order of their names, if there are folds enough."""
    names = sorted(set(cells), key=_naturally)
    groups, labels = pd.Index(names).get_indexer(cells), pd.factorize(samples.label)[0]
    random, parts = np.random.default_rng([seed, 0]), np.full(len(cells), HOLDOUT)
    rest = np.ones(len(cells), bool)
    if cv.holdout:
        rest = dealing.deal(labels, groups, np.array([1 - cv.holdout, cv.holdout]), random) == 0
    numbers = np.unique(groups[rest], return_inverse=True)[1]
    if (count := len(set(numbers))) < FEWEST_FOLDS:
        raise GepocError(
            f"cv.group_by={cv.group_by} needs {FEWEST_FOLDS} groups or more beside any that is "
            f"held out, but there are: {_counted(cells[rest])}. To test on one, give "
            f"cv.held_out={cv.group_by}:VALUE instead."
        )
    if count > cv.folds:
        dealt = dealing.deal(labels[rest], numbers, np.ones(cv.folds), random)
        numbers = random.permutation(cv.folds)[dealt]
    parts[rest] = numbers
    return parts


def column_values(column: str, pool: Samples, slices: Slices) -> np.ndarray:
    """`A` and `a ` are one value, as are `1` and `1.0`."""
    if not is_known_trait(column, pool):
        raise GepocError(
            f"The split is to go by {column}, which is no column of data.labels. Check its name."
        )
    values = trait(column, pool, slices)
    keys = {value: "" if value is None else class_key(str(value)) for value in set(values)}
    return objects(map(keys.get, values))


def _check_whole_patients(samples: Samples, sides: np.ndarray, fault: str, checks: Checks) -> None:
    table = pd.DataFrame({"patient": samples.patient, "side": sides}, dtype=object)
    table = table[table.groupby(samples.person)["side"].transform("nunique") > 1]
    checks.problem(
        f"These patients {fault}, so they could be both trained and tested on. Correct the table:",
        (
            ", ".join(f"{row.patient} ({row.side})" for row in own.drop_duplicates().itertuples())
            for _, own in table.groupby(samples.person[table.index])
        ),
    )


def _check_classes(samples: Samples, parts: np.ndarray, checks: Checks) -> None:
    """A part may lack a class, but no fold can learn one that it does not train on."""
    split, classes = Split(parts, int(parts.max()) + 1, 0), set(samples.label)
    checks.problem(
        "A fold trains on all but its own part and the next, and must see every class. Spread "
        "these over more parts:",
        (
            f"the fold that tests part {fold} lacks: {', '.join(sorted(lacking))}"
            for fold in range(split.folds)
            if (lacking := classes - set(samples.label[split.roles(fold).training]))
        ),
    )


def _counted(cells: np.ndarray) -> str:
    return listing(Counter(cell or "(empty)" for cell in cells))


def _naturally(name: str) -> list[str | int]:
    """Fold 10 follows fold 9."""
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", name)]
