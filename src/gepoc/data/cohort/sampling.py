"""Draws samples from the pool, skipping duplicates. A small draw decodes only what it takes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gepoc.config.data import SplitSettings
from gepoc.data.cache import Decoder
from gepoc.data.checks import Checks, listing
from gepoc.data.cohort.columns import data_frame
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices
from gepoc.data.cohort.split import HOLDOUT

# With problems already found, up to this many samples are still decoded to find the rest.
QUICK_TO_DECODE = 5000
# The undrawn samples are decoded and scored too, up to this many for each that is drawn.
MOST_UNDRAWN = 10
NOT_DRAWN = "not drawn (data.pairs)"


class Draw(NamedTuple):
    rows: np.ndarray  # of the pool, in its order
    undrawn: np.ndarray  # all the other distinct ones, or none
    duplicates: np.ndarray  # the rows that were met on the way and skipped
    slices: Slices  # the pool's, with the digests of those that were decoded


def check_reaches_every_part(pairs: int | None, cv: SplitSettings, checks: Checks) -> None:
    if pairs and pairs < cv.parts:
        checks.problem(
            f"data.pairs={pairs} is too few to give each of {cv.parts} parts every class. "
            "Raise it, or lower cv.folds."
        )


def shuffled_order(pool: Samples, seed: int) -> np.ndarray:
    """Every draw is a prefix of one order, so a smaller one is a subset of a larger."""
    return np.random.default_rng([seed, 1]).permutation(len(pool))


def parts_in_turn(
    order: np.ndarray, pool: Samples, parts: np.ndarray, cv: SplitSettings
) -> np.ndarray:
    """The order, rearranged so that within each class the parts take turns."""
    parts = parts[order]
    shares = np.where(parts == HOLDOUT, cv.holdout, (1 - cv.holdout) / cv.folds)
    # Every part's first turn is at 0, so that even the smallest draw reaches them all.
    turns = pd.Series(order).groupby([pool.label[order], parts]).cumcount().to_numpy() / shares
    return order[np.argsort(turns, kind="stable")]


def draw(
    pool: Samples,
    slices: Slices,
    order: np.ndarray,
    pairs: int | None,
    decoder: Decoder,
    checks: Checks,
    *,
    with_undrawn: bool = False,
) -> Draw:
    """The first `pairs` distinct samples of each class. Raises every problem found so far."""
    offered = pd.Series(pool.label).value_counts().sort_index()
    if pairs and offered.min() < pairs:
        checks.problem(_too_few(pairs, offered, "slices"))
    if checks.failed and (pairs * len(offered) if pairs else len(pool)) > QUICK_TO_DECODE:
        checks.raise_problems()

    slices, key = replace(slices, digest=slices.digest.copy()), slices[pool.key_slice]
    table = data_frame(label=pool.label, path=key.path, uid=key.uid, frame=key.frame)
    digests, tried = np.full(len(pool), None), np.zeros(len(pool), bool)

    def decoded(samples: pd.DataFrame) -> pd.DataFrame:
        if len(new := samples.index[~tried[samples.index]].to_numpy()):
            rows = np.unique(pool[new].members()[1])
            slices.digest[rows] = decoder.digests(slices[rows])
            digests[new], tried[new] = pool[new].digests(slices), True
        return samples.assign(digest=digests[samples.index])

    # One UID under two labels is likely a conflict, whether or not both copies are drawn.
    identified = table.dropna(subset="uid")
    suspects = identified[identified.duplicated(["uid", "frame"], keep=False)]
    decoded(suspects[suspects.groupby(["uid", "frame"])["label"].transform("nunique") > 1])

    remaining, duplicates = table.iloc[order], []
    while True:
        drawn = decoded(remaining.groupby("label").head(pairs) if pairs else remaining)
        failed = drawn["digest"].isna()
        repeated = drawn.duplicated("digest") & ~failed
        duplicates.append(drawn[repeated])
        if not (failed | repeated).any():
            break
        remaining = remaining.drop(drawn.index[failed | repeated])

    kept = drawn
    if with_undrawn and 0 < len(remaining) - len(drawn) <= MOST_UNDRAWN * len(drawn):
        kept = pd.concat([drawn, decoded(remaining.drop(drawn.index))]).dropna(subset="digest")
        repeated = kept.duplicated("digest")
        duplicates.append(kept[repeated])
        remaining = kept = kept[~repeated]

    checks.bad_files(decoder.failures)
    _check_conflicts(table.assign(digest=digests).dropna(subset="digest"), checks)
    counts = drawn["label"].value_counts().reindex(offered.index, fill_value=0)
    if pairs and counts.min() < pairs <= offered.min():
        checks.problem(_too_few(pairs, counts[counts < pairs], "distinct slices"))
    checks.raise_problems()

    skipped = pd.concat(duplicates).sort_index()
    originals = dict(zip(kept["digest"], kept["path"], strict=True))
    for path, digest in zip(skipped["path"], skipped["digest"], strict=True):
        checks.leave_out(path, "duplicate of another slice", originals.get(digest, ""))
    checks.left_out[NOT_DRAWN] += len(remaining) - len(drawn)
    return Draw(
        np.sort(drawn.index), np.sort(kept.index[len(drawn) :]), skipped.index.to_numpy(), slices
    )


def _too_few(pairs: int, counts: pd.Series, what: str) -> str:
    return (
        f"data.pairs={pairs} asks for more than there are. The {what} per class: "
        f"{listing(counts)}. Ask for {counts.min()} or fewer."
    )


def _check_conflicts(samples: pd.DataFrame, checks: Checks) -> None:
    versions = samples.drop_duplicates(["digest", "label"])
    conflicts = versions[versions.duplicated("digest", keep=False)]
    checks.problem(
        "The same image has two different labels. Correct or remove one of each:",
        (
            " = ".join(f"{row.path} ({row.label})" for row in copies.itertuples())
            for _, copies in conflicts.groupby("digest", sort=False)
        ),
    )
