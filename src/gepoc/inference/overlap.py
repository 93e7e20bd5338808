"""Refuses an external set that shares an image or a patient with a run's cohort."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from gepoc.data.checks import Checks
from gepoc.data.cohort.cohort import Cohort, SplitCohort
from gepoc.data.cohort.columns import objects
from gepoc.data.cohort.patients import most_ids_of_one_person
from gepoc.data.conversion import digests_as_png
from gepoc.data.ids import id_spelling, names_nobody
from gepoc.errors import GepocError


def refuse_overlap(
    own: SplitCohort, external: Cohort, ids_are_reused: bool, cache_dir: Path
) -> None:
    """A slice is also known as the PNG that `convert` makes of it."""
    # The slices that a draw left are in the figures by patient, and help to set their threshold.
    cohorts = [each for each in (own, own.undrawn) if each]
    theirs, samples, checks = external.slices, external.samples, Checks()

    def shares(tag: str) -> np.ndarray:
        return _among(getattr(theirs, tag), _identifying(cohorts, tag))

    is_copy = (_among(theirs.digest, _all(cohorts, "digest")) & ~theirs.blank) | shares("uid")
    if set(own.slices.units) != set(theirs.units) or len(_kinds(own) | _kinds(external)) > 1:
        for each in cohorts:
            is_copy |= _is_conversion(each, external, cache_dir)
    checks.problem(
        f"{is_copy.sum()} external images are in the run's own cohort. Remove their patients from "
        "the external set:",
        theirs.path[is_copy],
    )
    is_of_a_study = (shares("study") | shares("series")) & ~is_copy
    checks.problem(
        f"{is_of_a_study.sum()} external images have the UID of a study or series in the run's own "
        "cohort. No other site can have given it, so remove their patients from the external set:",
        theirs.path[is_of_a_study],
    )
    if not ids_are_reused:
        # The files' own PatientID too: the run may have taken its ids from folders or a table.
        ids = [*(each.samples.patient for each in cohorts), _all(cohorts, "patient_id")]
        known = _spellings(np.concatenate(ids))
        by_tag = samples.any_slice(_among(_spellings(theirs.patient_id), known))
        same_id = by_tag | _among(_spellings(samples.patient), known)
        shared = sorted(set(external.table()["patient"][same_id]))
        checks.problem(
            f"{len(shared)} external patients have an id of the run's own cohort. Remove them, or, "
            "if another site gave the same ids to other people, add --ids-are-reused:",
            shared,
        )
    checks.raise_problems()


def _kinds(cohort: Cohort) -> set[bool]:
    """A volume's filling becomes air, even where its DICOM keeps it, so their pixels may differ."""
    return set(cohort.slices.is_of_a_volume.tolist())


def _is_conversion(own: Cohort, external: Cohort, cache_dir: Path) -> np.ndarray:
    """For each external slice, whether it gives the same input as one of the run's."""
    matches = np.zeros(len(external.slices), bool)
    with suppress(GepocError):  # the run's files need not be at hand
        ours, theirs = (digests_as_png(each.as_slices(), cache_dir) for each in (own, external))
        matches[external.samples.members()[1]] = _among(theirs, ours)
    return matches


def _all(cohorts: list[SplitCohort], column: str) -> np.ndarray:
    return np.concatenate([getattr(c.slices, column)[c.samples.members()[1]] for c in cohorts])


def _identifying(cohorts: list[SplitCohort], tag: str) -> np.ndarray:
    """Its values, but for an anonymiser's fillers, which many of the run's patients share."""
    people = [np.where(c.samples.has_patient, c.samples.person, -1) for c in cohorts]
    owners = np.concatenate(
        [p[c.samples.members()[0]] for p, c in zip(people, cohorts, strict=True)]
    )
    sharers = pd.Series(owners).groupby(_all(cohorts, tag)).nunique()
    return objects(sharers.index[sharers <= most_ids_of_one_person(len(set(owners)))])


def _among(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """What is unknown matches nothing."""
    others = set(known) - {None}
    return np.array([value in others for value in values], bool)


def _spellings(ids: np.ndarray) -> np.ndarray:
    spellings = {name: id_spelling(name) for name in set(ids) if name and not names_nobody(name)}
    return objects(map(spellings.get, ids))
