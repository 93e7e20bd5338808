"""Refuses an external set that shares an image or a patient with a run's cohort."""

import numpy as np

from gepoc.data.cohort.cohort import Cohort
from gepoc.data.cohort.columns import objects
from gepoc.data.cohort.patients import id_spelling
from gepoc.errors import GepocError

EXAMPLES = 3


def _among(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """What is unknown matches nothing."""
    others = set(known) - {None}
    return np.array([value in others for value in values], bool)


def _spellings(ids: np.ndarray) -> np.ndarray:
    return objects(name and id_spelling(name) for name in ids)


def refuse_overlap(own: Cohort, external: Cohort, ids_are_reused: bool) -> None:
    ours, theirs, samples = own.slices, external.slices, external.samples
    images = theirs.path[_among(theirs.digest, ours.digest) | _among(theirs.uid, ours.uid)]
    if len(images):
        raise GepocError(
            f"{len(images)} external images are in the run's own cohort, such as "
            f"{', '.join(images[:EXAMPLES])}. Remove their patients from the external set"
        )

    # The files' own PatientID too: the run may have taken its ids from folders or a table.
    known = _spellings(np.concatenate([own.samples.patient, ours.patient_id]))
    by_tags = _among(theirs.study, ours.study) | _among(_spellings(theirs.patient_id), known)
    same_person = samples.any_slice(by_tags) | _among(_spellings(samples.patient), known)
    shared = sorted(set(external.table()["patient"][same_person]))
    if shared and not ids_are_reused:
        raise GepocError(
            f"{len(shared)} external patients are in the run's own cohort, by id or study, such as "
            f"{', '.join(shared[:EXAMPLES])}. Remove them, or, if another site gave the same ids "
            "to other people, add --ids-are-reused"
        )
