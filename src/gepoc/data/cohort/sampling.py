"""Draws samples from the pool, skipping duplicates. A small draw decodes only what it takes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gepoc.config.data import SplitSettings
from gepoc.data.cache import Decoded, Decoder
from gepoc.data.checks import Checks, listing
from gepoc.data.cohort.columns import data_frame
from gepoc.data.cohort.patients import most_ids_of_one_person
from gepoc.data.cohort.pixel_checks import check_pixels
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices
from gepoc.data.cohort.split import HOLDOUT

# With problems already found, up to this many slices are still decoded to find the rest.
QUICK_TO_DECODE = 5000
# The undrawn samples are decoded and scored too, up to this many for each that is drawn.
MOST_UNDRAWN = 10
NOT_DRAWN = "not drawn (data.pairs)"


class Draw(NamedTuple):
    rows: np.ndarray  # of the pool, in its order
    undrawn: np.ndarray  # all the other distinct ones, or none
    met_duplicates: bool  # whether any were skipped on the way to `rows`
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
    check_values: bool,
    with_undrawn: bool = False,
) -> Draw:
    """The first `pairs` distinct samples of each class. Raises every problem found so far."""
    unit, sizes = decoder.preprocessing.unit, pool.sizes
    offered = pd.Series(pool.label).value_counts().sort_index()
    if pairs and offered.min() < pairs:
        checks.problem(_too_few(pairs, offered, f"{unit}s"))
    wanted = pairs * len(offered) if pairs else len(pool)
    if checks.failed and wanted * sizes.mean() > QUICK_TO_DECODE:
        checks.raise_problems()

    slices = replace(slices, digest=slices.digest.copy(), blank=slices.blank.copy())
    key = slices[pool.key_slice]
    table = data_frame(label=pool.label, path=key.path, uid=key.uid, frame=key.frame)
    digests, tried = np.full(len(pool), None), np.zeros(len(pool), bool)
    shown: dict[int, Decoded] = {}

    def decoded(samples: pd.DataFrame, keep: bool = True) -> pd.DataFrame:
        if len(new := samples.index[~tried[samples.index]].to_numpy()):
            rows = np.unique(pool[new].members()[1])
            shown.update(decode_into(slices, rows, decoder, keep=keep))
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

    kept, met_duplicates = drawn, any(map(len, duplicates))
    if with_undrawn and 0 < len(remaining) - len(drawn) <= MOST_UNDRAWN * len(drawn):
        kept = pd.concat([drawn, decoded(remaining.drop(drawn.index))]).dropna(subset="digest")
        repeated = kept.duplicated("digest")
        duplicates.append(kept[repeated])
        remaining = kept = kept[~repeated]
    elif with_undrawn and len(remaining) > len(drawn):
        decoded(table[_may_be_copies(pool, decoder.probes(key))], keep=False)

    checks.bad_files(decoder.failures)
    if check_values:
        owners, rows = pool[kept.index.to_numpy()].members()
        labels, theirs = kept["label"].to_numpy()[owners], [shown[row] for row in rows.tolist()]
        check_pixels(slices[rows], labels, theirs, decoder.preprocessing, checks)
    is_blank = ~pool.any_slice(~slices.blank)
    _check_conflicts(table.assign(digest=digests)[~is_blank].dropna(subset="digest"), checks)
    counts = drawn["label"].value_counts().reindex(offered.index, fill_value=0)
    if pairs and counts.min() < pairs <= offered.min():
        checks.problem(_too_few(pairs, counts[counts < pairs], f"distinct {unit}s"))
    checks.raise_problems()

    skipped = pd.concat(duplicates).sort_index()
    originals = kept[kept["digest"].isin(skipped["digest"])].set_index("digest")["path"].to_dict()
    for row, digest in skipped["digest"].items():
        reason = f"blank, like another {unit}" if is_blank[row] else f"duplicate of another {unit}"
        for path in slices.path[list(pool.slices[row])]:
            checks.leave_out(path, reason, "" if is_blank[row] else originals.get(digest, ""))
    checks.left_out[NOT_DRAWN] += int(sizes[remaining.index].sum() - sizes[drawn.index].sum())
    return Draw(np.sort(drawn.index), np.sort(kept.index[len(drawn) :]), met_duplicates, slices)


def decode_into(
    slices: Slices, rows: np.ndarray, decoder: Decoder, *, keep: bool = True
) -> dict[int, Decoded]:
    """Fill in these rows' `digest` and `blank`. Rows that fail are missing from the result."""
    results = zip(rows.tolist(), decoder.decode(slices[rows], keep=keep), strict=True)
    shown = {row: decoded for row, decoded in results if decoded}
    slices.digest[list(shown)] = [decoded.digest for decoded in shown.values()]
    slices.blank[list(shown)] = [decoded.span is None for decoded in shown.values()]
    return shown


def _may_be_copies(pool: Samples, probes: list[int | None]) -> np.ndarray:
    """The samples that must be decoded to learn whether two patients or classes share an image."""
    if None in probes:  # such a file could be a copy of any other
        return np.ones(len(pool), bool)
    alike = pd.DataFrame({"person": pool.person, "label": pd.factorize(pool.label)[0]})
    counts = alike.groupby(np.array(probes)).transform("nunique")
    could_be_one = counts["person"] <= most_ids_of_one_person(len(np.unique(pool.person)))
    return ((counts.max(axis=1) > 1) & could_be_one).to_numpy()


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
