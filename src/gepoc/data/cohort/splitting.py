"""Makes the split, dealt or by a column; mends it after the draw; and audits it."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gepoc.config.data import SplitSettings
from gepoc.data.checks import Checks
from gepoc.data.cohort import dealing, own_split
from gepoc.data.cohort.patients import can_be_split
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices
from gepoc.data.cohort.split import HOLDOUT, Split
from gepoc.errors import GepocError


def split_pool(
    pool: Samples, slices: Slices, cv: SplitSettings, seed: int, checks: Checks
) -> tuple[SplitSettings, np.ndarray | None]:
    """The settings as a column leaves them, and the part of every sample, drawn or not, so that
    no patient moves with the draw. None if that cannot be done; the checks then hold the reason.
    """
    if cv.by_patient and not can_be_split(pool, checks):
        return cv, None
    if cv.holdout and not cv.columns and not pool.has_patient.all():
        checks.warnings.append(
            "Not all patients are known, so the holdout may share patients with the folds."
        )
    try:
        if not cv.columns:
            return cv, dealing.assign_parts(pool, cv, seed)
        parts = own_split.assign_parts(pool, slices, cv, seed, checks)
    except GepocError as error:
        checks.problem(str(error))
        return cv, None
    came = {"folds": int(parts.max()) + 1, "holdout": float((parts == HOLDOUT).mean())}
    return cv.model_copy(update=came), parts


def settle_split(
    drawn: Samples,
    parts: np.ndarray,
    had_duplicates: bool,
    cv: SplitSettings,
    seed: int,
    checks: Checks,
) -> Split:
    """Mend what the duplicates, which only decoding shows, have done to the pool's parts."""
    if cv.columns:
        own_split.check_drawn(drawn, parts, cv, checks)
    if own_split.has_own_parts(cv, drawn):
        if lacking := (pd.crosstab(parts, drawn.label) == 0).any(axis=1).sum():
            checks.warnings.append(
                f"{lacking} part(s) lack a class, and so have no AUC of their own."
            )
        return Split(parts, cv.folds, seed)

    # People who were joined after the deal move together.
    lowest = pd.Series(parts).groupby(drawn.person).transform("min").to_numpy()
    parts = lowest if cv.by_patient else np.where(lowest == HOLDOUT, HOLDOUT, parts)
    if had_duplicates and not cv.columns and _a_part_lacks_a_class(drawn, parts, cv):
        parts = dealing.assign_parts(drawn, cv, seed)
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
