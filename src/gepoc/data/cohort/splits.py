"""Deals patients into parts, and orders slices so that every draw is a prefix of one order."""

import numpy as np
import pandas as pd

from gepoc.config.data import SplitSettings
from gepoc.data.checks import listing
from gepoc.data.cohort.cohort import HOLDOUT
from gepoc.errors import GepocError


def assign_parts(slices: pd.DataFrame, cv: SplitSettings, seed: int) -> np.ndarray:
    """A stratified part for each row of `label` and `group`."""
    random = np.random.default_rng([seed, 0])
    # Numbered as they appear, so that nothing depends on how the names are spelled.
    labels, groups = pd.factorize(slices["label"])[0], pd.factorize(slices["group"])[0]
    _check_counts(slices, cv, cv.folds + bool(cv.holdout), "")
    parts = np.zeros(len(slices), int)
    if cv.holdout:
        aside = _deal(labels, groups, np.array([1 - cv.holdout, cv.holdout]), random) == 1
        parts[aside] = HOLDOUT
        _check_counts(slices[~aside], cv, cv.folds, "Once cv.holdout is set aside: ")
    rest = np.flatnonzero(parts != HOLDOUT)
    if cv.group_by == "patient":
        dealt = _deal(labels[rest], groups[rest], np.ones(cv.folds), random)
        # The largest patients are dealt first; a part's number should say nothing of its size.
        parts[rest] = random.permutation(cv.folds)[dealt]
    else:
        shuffled = rest[np.lexsort((random.random(len(rest)), labels[rest]))]
        parts[shuffled] = np.arange(len(rest)) % cv.folds
    return parts


def draw_order(slices: pd.DataFrame, cv: SplitSettings | None, seed: int) -> pd.DataFrame:
    """The rows, shuffled so that within each class the parts take turns."""
    shuffled = slices.iloc[np.random.default_rng([seed, 1]).permutation(len(slices))]
    if cv is None:
        return shuffled
    parts = shuffled["part"].to_numpy()
    shares = np.where(parts == HOLDOUT, cv.holdout, (1 - cv.holdout) / cv.folds)
    # Every part's first turn is at 0, so that even the smallest draw reaches them all.
    turns = shuffled.groupby(["label", "part"]).cumcount().to_numpy() / shares
    return shuffled.iloc[np.argsort(turns, kind="stable")]


def reunite(slices: pd.DataFrame, cv: SplitSettings) -> pd.Series:
    """The parts, with groups that were joined after the deal moved together."""
    lowest = slices.groupby("group")["part"].transform("min")
    return lowest if cv.group_by == "patient" else slices["part"].mask(lowest == HOLDOUT, HOLDOUT)


def missing_classes(slices: pd.DataFrame, cv: SplitSettings) -> int:
    """How many pairs of part and class have no slice."""
    expected = (cv.folds + bool(cv.holdout)) * slices["label"].nunique()
    return expected - len(slices[["part", "label"]].drop_duplicates())


def audit(slices: pd.DataFrame, cv: SplitSettings) -> None:
    """Check the finished split on its own terms, however it was made."""
    known = slices[slices["patient"] != ""]
    sides = known["part"] if cv.group_by == "patient" else known["part"] == HOLDOUT
    if (sides.groupby(known["patient"]).nunique() > 1).any() or not slices["digest"].is_unique:
        raise RuntimeError("A patient or an image is in two parts. This is a bug in gepoc.")
    if slices["part"].nunique() < cv.folds + bool(cv.holdout):
        raise GepocError("A part is left with no slices. Lower cv.folds, or add data.")


def _check_counts(slices: pd.DataFrame, cv: SplitSettings, needed: int, context: str) -> None:
    by_class = slices.groupby("label")
    counts = by_class["group"].nunique() if cv.group_by == "patient" else by_class.size()
    if counts.min() < needed:
        holdout = " and a holdout" if needed > cv.folds else ""
        raise GepocError(
            f"{context}cv.folds={cv.folds}{holdout} needs at least {needed} {cv.group_by}s in "
            f"each class, but there are: {listing(counts.sort_values(kind='stable'))}. "
            "Lower cv.folds, or add data."
        )


def _deal(
    labels: np.ndarray, groups: np.ndarray, shares: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Give each group to the part that lacks its classes, or else has least of them.

    scikit-learn's StratifiedGroupKFold can leave a part without a class, has no unequal shares,
    and gives every seed the same split when the groups differ in size.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    weights = np.zeros((groups.max() + 1, labels.max() + 1))
    np.add.at(weights, (groups, labels), 1)
    weights /= np.maximum(weights.sum(axis=0), 1)
    # Large groups go early, for balance, but in an order that the seed shakes up.
    sizes = weights.sum(axis=1) * random.lognormal(0, 0.5, len(weights))
    # Groups with several classes go first, so that those with one can fill the gaps.
    order = np.lexsort((-sizes, -np.count_nonzero(weights, axis=1)))

    loads = np.zeros((len(shares), weights.shape[1]))
    parts = np.empty(len(weights), int)
    for group in order:
        weight = weights[group]
        imbalance = (loads + weight / 2) @ weight / shares
        gaps_filled = (loads == 0) @ np.sign(weight)
        parts[group] = np.lexsort((imbalance, -gaps_filled))[0]
        loads[parts[group]] += weight
    return parts[groups]
