"""Deals patients into parts, with even shares of each class."""

from contextlib import suppress

import numpy as np
import pandas as pd

from gepoc.config.data import FEWEST_FOLDS, SplitSettings
from gepoc.data.checks import listing
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.split import HOLDOUT
from gepoc.errors import GepocError


def assign_parts(samples: Samples, cv: SplitSettings, seed: int) -> np.ndarray:
    """A part for each sample, with even shares of each class."""
    random = np.random.default_rng([seed, 0])
    # Numbered as they appear, so that nothing depends on how the names are spelled.
    labels, people = pd.factorize(samples.label)[0], pd.factorize(samples.person)[0]
    _check_counts(samples, cv, cv.parts, "")
    parts = np.zeros(len(samples), int)
    if cv.holdout:
        aside = deal(labels, people, np.array([1 - cv.holdout, cv.holdout]), random) == 1
        parts[aside] = HOLDOUT
        _check_counts(samples[~aside], cv, cv.folds, "Once cv.holdout is set aside: ")
    rest = np.flatnonzero(parts != HOLDOUT)
    if cv.by_patient:
        dealt = deal(labels[rest], people[rest], np.ones(cv.folds), random)
        # The largest patients are dealt first; a part's number should say nothing of its size.
        parts[rest] = random.permutation(cv.folds)[dealt]
    else:
        shuffled = rest[np.lexsort((random.random(len(rest)), labels[rest]))]
        parts[shuffled] = np.arange(len(rest)) % cv.folds
    return parts


def most_folds(samples: Samples, cv: SplitSettings, seed: int) -> int | None:
    """The most, up to `cv.folds`, that these samples can be dealt into."""
    for folds in range(cv.folds, FEWEST_FOLDS - 1, -1):
        with suppress(GepocError):
            assign_parts(samples, cv.model_copy(update={"folds": folds}), seed)
            return folds
    return None


def _check_counts(samples: Samples, cv: SplitSettings, needed: int, context: str) -> None:
    by_class = pd.Series(samples.person).groupby(samples.label)
    counts = by_class.nunique() if cv.by_patient else by_class.size()
    if counts.min() < needed:
        holdout = " and a holdout" if needed > cv.folds else ""
        raise GepocError(
            f"{context}cv.folds={cv.folds}{holdout} needs at least {needed} {cv.group_by}s in "
            f"each class, but there are: {listing(counts.sort_values(kind='stable'))}. "
            "Lower cv.folds, or add data."
        )


def deal(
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
