"""Draws slices in a given order, decoding only those it takes and skipping duplicates."""

import pandas as pd

from gepoc.data.cache import Decoder
from gepoc.data.checks import Checks, listing

DUPLICATE = "duplicate of another slice"


def draw(
    ordered: pd.DataFrame, pairs: int | None, decoder: Decoder, checks: Checks
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The first `pairs` distinct slices of each class, and the duplicates met on the way.

    Both come back in the index's order, with their `digest`.
    """
    digests = pd.Series(None, ordered.index, dtype=object)

    def decoded(slices: pd.DataFrame) -> pd.DataFrame:
        new = slices[digests[slices.index].isna()]
        if len(new):
            digests[new.index] = decoder.digests(new)
        return slices.assign(digest=digests[slices.index])

    # One UID under two labels is likely a conflict, whether or not both copies are drawn.
    identified = ordered[ordered["uid"] != ""]
    suspects = identified[identified.duplicated(["uid", "frame"], keep=False)]
    decoded(suspects[suspects.groupby(["uid", "frame"])["label"].transform("nunique") > 1])

    remaining, duplicates = ordered, []
    while True:
        drawn = decoded(remaining.groupby("label").head(pairs) if pairs else remaining)
        failed = drawn["digest"] == ""
        repeated = drawn.duplicated("digest") & ~failed
        duplicates.append(drawn[repeated])
        if not (failed | repeated).any():
            break
        remaining = remaining.drop(drawn.index[failed | repeated])

    checks.bad_files(decoder.failures)
    _check_conflicts(ordered.assign(digest=digests)[digests.notna() & (digests != "")], checks)
    offered = ordered["label"].value_counts().sort_index()
    counts = drawn["label"].value_counts().reindex(offered.index, fill_value=0)
    # A pool that was too small to begin with is for the caller to report, before any decoding.
    if pairs and counts.min() < pairs <= offered.min():
        checks.problem(too_few_slices(pairs, counts[counts < pairs], "distinct slices"))

    skipped = pd.concat(duplicates).sort_index()
    originals = skipped["digest"].map(dict(zip(drawn["digest"], drawn["path"], strict=True)))
    checks.leave_out(skipped.assign(reason=DUPLICATE, same_as=originals.fillna("")))
    checks.left_out["not drawn (data.pairs)"] += len(remaining) - len(drawn)
    return drawn.sort_index(), skipped


def too_few_slices(pairs: int, counts: pd.Series, what: str) -> str:
    return (
        f"data.pairs={pairs} asks for more than there are. The {what} per class: "
        f"{listing(counts)}. Ask for {counts.min()} or fewer."
    )


def _check_conflicts(slices: pd.DataFrame, checks: Checks) -> None:
    versions = slices.sort_index().drop_duplicates(["digest", "label"])
    conflicts = versions[versions.duplicated("digest", keep=False)]
    checks.problem(
        "The same image has two different labels. Correct or remove one of each:",
        (
            " = ".join(f"{row.path} ({row.label})" for row in copies.itertuples())
            for _, copies in conflicts.groupby("digest", sort=False)
        ),
    )
