"""Checks that patients are known, and finds the ids that may be one person."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from gepoc.data.checks import Checks
from gepoc.data.cohort.columns import objects
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices

OTHER_SOURCES = (
    "Take the patient from a folder (data.patient_folder=2 for root/class/patient/...) or from "
    "a column of data.labels (data.columns.patient=NAME)"
)
# A tag that more than this share of the patients have in common is an anonymiser's filler.
FILLER_SHARE = 0.25


def id_spelling(patient: str) -> str:
    """What two spellings of one id share: spreadsheets drop leading zeros, and case varies."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", patient.casefold())


def has_one_id(samples: Samples) -> bool:
    """Which is most likely an anonymiser's filler."""
    return len(set(samples.patient)) == 1


def check_patients(samples: Samples, slices: Slices, checks: Checks) -> bool:
    """Whether the samples can be split by patient; notes the problem if not."""
    unknown = slices.path[samples[~samples.has_patient].key_slice]
    by_slice = "cv.group_by=slice runs without, but puts a patient in both training and test data"
    if len(unknown):
        checks.problem(
            f"{len(unknown):,} slice(s) have no patient: pictures carry none, and a PatientID may "
            f"be empty. {OTHER_SOURCES}. {by_slice}.",
            unknown,
        )
    elif has_one_id(samples):
        checks.problem(
            "Every slice has the same patient, as when anonymisation overwrites the PatientID. "
            f"{OTHER_SOURCES}. {by_slice}."
        )
    else:
        return True
    return False


def join_by_tags(samples: Samples, slices: Slices, checks: Checks) -> Samples:
    """Make one person of the ids whose spelling or files show that they may be one."""
    known = samples[samples.has_patient]
    spellings = {name: id_spelling(name) for name in set(known.patient)}
    links = _sharing(known.person, objects(map(spellings.get, known.patient)))
    most = _most_ids_of_one_person(len(spellings))
    owners, rows = known.members()
    people, theirs = known.person[owners], slices[rows]
    by_study = _sharing(people, theirs.study)
    for sets in (_sharing(people, theirs.patient_id), by_study, _sharing(people, theirs.uid)):
        links += [ids for ids in sets if len(ids) <= most]

    if any(most < len(ids) < len(spellings) for ids in by_study):
        checks.warnings.append(
            "Many patient ids share a StudyInstanceUID. Check that each id is one person."
        )
    if several := len(_sharing(theirs.patient_id, people)):
        checks.warnings.append(
            f"{several} patient ids each cover files with several PatientIDs, and count as one "
            "patient. If they are different people, as when each class's folders are numbered "
            "from 1, take the patient from the DICOM tag."
        )
    if links:
        checks.warnings.append(
            f"{len(set().union(*links))} patient ids share a PatientID, a study or an image with "
            "another, or differ only in case or leading zeros. Each set counts as one patient."
        )
    return _joined(samples, links)


def join_by_images(drawn: Samples, duplicates: Samples, slices: Slices, checks: Checks) -> Samples:
    """The drawn samples, joined where decoding has shown one image under two patients."""
    met = [each[each.has_patient] for each in (drawn, duplicates)]
    people = np.concatenate([each.person for each in met])
    digests = np.concatenate([each.digests(slices) for each in met])
    # An image that very many patients have, such as a blank one, says nothing about who they are.
    most = _most_ids_of_one_person(len(np.unique(people)))
    if links := [ids for ids in _sharing(people, digests) if len(ids) <= most]:
        checks.warnings.append(
            f"{len(set().union(*links))} patient ids share an identical image with another, and "
            "may be the same people. Each set counts as one patient."
        )
    return _joined(drawn, links)


def _most_ids_of_one_person(ids: int) -> float:
    return max(2, FILLER_SHARE * ids)


def _sharing(owners: np.ndarray, values: np.ndarray) -> list[set[int]]:
    """The sets of owners that have a known value in common."""
    pairs = pd.DataFrame({"owner": owners, "value": values}, dtype=object).dropna()
    pairs = pairs.drop_duplicates()
    pairs = pairs[pairs.duplicated("value", keep=False)]
    return [set(sharers) for _, sharers in pairs.groupby("value")["owner"]]


def _joined(samples: Samples, links: list[set[int]]) -> Samples:
    if not links:
        return samples
    from scipy.cluster.hierarchy import DisjointSet

    people = samples.person.tolist()
    joined = DisjointSet(set(people).union(*links))
    for first, *others in links:
        for other in others:
            joined.merge(first, other)
    return replace(samples, person=np.array([joined[person] for person in people]))
