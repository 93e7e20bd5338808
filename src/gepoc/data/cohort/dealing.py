"""Deals patients into parts, and mends and audits the result."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from gepoc.config.data import FEWEST_FOLDS, SplitSettings
from gepoc.data.checks import Checks, listing
from gepoc.data.cohort.patients import can_be_split
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices
from gepoc.data.cohort.split import HOLDOUT, Split
from gepoc.errors import GepocError


def split_pool(pool: Samples, cv: SplitSettings, seed: int, checks: Checks) -> np.ndarray | None:
    """The part of every sample, drawn or not, so that no patient moves with the draw.

    None if that cannot be done; the checks then hold the reason.
    """
    if cv.by_patient and not can_be_split(pool, checks):
        return None
    if cv.holdout and not pool.has_patient.all():
        checks.warnings.append(
            "Not all patients are known, so the holdout may share patients with the folds."
        )
    try:
        return assign_parts(pool, cv, seed)
    except GepocError as error:
        checks.problem(str(error))
        return None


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


def settle_split(
    drawn: Samples,
    parts: np.ndarray,
    had_duplicates: bool,
    cv: SplitSettings,
    seed: int,
    checks: Checks,
) -> Split:
    """Mend what the duplicates, which only decoding shows, have done to the pool's parts."""
    # People who were joined after the deal move together.
    lowest = pd.Series(parts).groupby(drawn.person).transform("min").to_numpy()
    parts = lowest if cv.by_patient else np.where(lowest == HOLDOUT, HOLDOUT, parts)
    if had_duplicates and _a_part_lacks_a_class(drawn, parts, cv):
        parts = assign_parts(drawn, cv, seed)
        checks.warnings.append(
            "Duplicates left a part without a class, so the parts were dealt again. They may "
            "differ from those at other values of data.pairs."
        )
    if _a_part_lacks_a_class(drawn, parts, cv):
        checks.warnings.append("Some parts lack a class. Lower cv.folds to avoid that.")
    if cv.group_by == "slice":
        checks.warnings.append(
            "The parts are split by slice, so patients overlap between training and test data. "
            "Accuracy on new patients is likely to be lower."
        )
    return Split(parts, cv.folds, seed)


def place_undrawn(undrawn: Samples, dealt: np.ndarray, drawn: Samples, split: Split) -> Split:
    """Each goes where its patient's first drawn sample is, or else where the patient was dealt."""
    people = np.concatenate([drawn.person, undrawn.person])
    first = pd.Series(np.concatenate([split.parts, dealt])).groupby(people).transform("first")
    return replace(split, parts=first.to_numpy()[len(drawn) :])


def audit(split: Split, samples: Samples, slices: Slices, cv: SplitSettings) -> None:
    """Check the finished split on its own terms, however it was made."""
    sides = split.parts if cv.by_patient else split.parts == HOLDOUT
    known = samples.has_patient
    placed = set(zip(samples.patient[known], sides[known], strict=True))
    repeats_an_image = len(set(samples.digests(slices))) < len(samples)
    if len(placed) > len(set(samples.patient[known])) or repeats_an_image:
        raise RuntimeError("A patient or an image is in two parts. This is a bug in gepoc.")
    if len(np.unique(split.parts)) < cv.parts:
        raise GepocError("A part is left with no slices. Lower cv.folds, or add data.")


def _a_part_lacks_a_class(samples: Samples, parts: np.ndarray, cv: SplitSettings) -> bool:
    present = set(zip(parts.tolist(), samples.label, strict=True))
    return len(present) < cv.parts * len(set(samples.label))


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
