"""Decides who is who, for every command: which ids name nobody, and which are one person."""

from collections import Counter
from dataclasses import replace
from enum import Enum, auto

import numpy as np
import pandas as pd

from gepoc.data.checks import Checks, listing
from gepoc.data.cohort import anonymised
from gepoc.data.cohort.columns import objects
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices
from gepoc.data.ids import id_spelling, names_nobody

OTHER_SOURCES = (
    "Take the patient from a folder (data.patient_folder=2 for root/class/patient/...) or from "
    "a column of data.labels (data.columns.patient=NAME)"
)
BY_SLICE = "cv.group_by=slice runs without, but puts a patient in both training and test data"
TRUST = "If each id is one person after all, add data.check_patients=false"
# A tag that more than this share of the patients have in common is an anonymiser's filler.
FILLER_SHARE = 0.25


class Unknown(Enum):
    """What becomes of slices whose id names nobody."""

    REFUSED = auto()  # where patients must be kept apart: two studies may be one person
    BY_STUDY = auto()  # where scores are only pooled
    ALONE = auto()  # where the user has chosen to do without patients


def identify(
    samples: Samples,
    slices: Slices,
    unknown: Unknown,
    checks: Checks,
    *,
    check: bool = True,
    by_folder: bool = False,
) -> Samples:
    """The samples with their people, as far as headers show. `join_by_images` completes it."""
    key = slices[samples.key_slice]
    shared = anonymised.shared_ids(samples, key, only_by_name=by_folder) if check else set()
    if unknown is Unknown.ALONE and has_one_id(samples):
        shared = set(samples.patient)
    is_shared = np.array([name in shared for name in samples.patient], bool)
    if unknown is Unknown.REFUSED:
        _refuse_unknown(samples, key, is_shared, checks)
    if (is_nameless := is_shared | ~samples.has_patient).any():
        ids = samples.patient.copy()
        ids[is_nameless] = None
        if unknown is Unknown.BY_STUDY:
            ids[is_nameless] = anonymised.stand_in_ids(
                samples.patient[is_nameless], key[is_nameless]
            )
            if studies := len(set(ids[is_nameless]) - {None}):
                checks.warnings.append(
                    f"In {studies:,} stud(ies) the patient's id is empty or stands for several "
                    f"people, so each counts as a patient of its own. {OTHER_SOURCES}."
                )
        samples = samples.with_patients(ids)

    samples = _join_by_tags(samples, slices, shared, checks)
    if check and not by_folder and unknown is not Unknown.ALONE:
        checks.problem(
            "Each file in these folders has a PatientID, a study and a series of its own, yet they "
            "look like one scan, so nothing but the folder joins a person's slices. If a folder is "
            f"a person, add data.patient_folder=-1. {TRUST}:",
            anonymised.scattered_folders(samples, key),
        )
    return samples


def has_one_id(samples: Samples) -> bool:
    """Which is most likely an anonymiser's filler."""
    return len(set(samples.patient)) == 1


def can_be_split(samples: Samples, checks: Checks) -> bool:
    """By patient. `identify` has refused the unknown ones."""
    if samples.has_patient.all() and has_one_id(samples):
        checks.problem(
            "Every slice has the same patient, as when anonymisation overwrites the PatientID. "
            f"{OTHER_SOURCES}. {BY_SLICE}."
        )
    return bool(samples.has_patient.all()) and not has_one_id(samples)


def join_by_images(pool: Samples, slices: Slices, checks: Checks) -> Samples:
    """Make one person of those under whom decoding has shown one image."""
    known = pool[pool.has_patient]
    owners, rows = known.members()
    digests = slices.digest[rows]
    digests[slices.blank[rows]] = None
    # An image that very many patients have, such as a logo, says nothing about who they are.
    most = most_ids_of_one_person(len(np.unique(known.person)))
    if links := [ids for ids in _sharing(known.person[owners], digests) if len(ids) <= most]:
        checks.warnings.append(
            f"{len(set().union(*links))} patient ids share an identical image with another, and "
            "may be the same people. Each set counts as one patient."
        )
    return _joined(pool, links)


def most_ids_of_one_person(ids: int) -> float:
    return max(2, FILLER_SHARE * ids)


def _refuse_unknown(samples: Samples, key: Slices, is_shared: np.ndarray, checks: Checks) -> None:
    unknown = key.path[~samples.has_patient]
    checks.problem(
        f"{len(unknown):,} slice(s) have no patient: pictures carry none, and a PatientID or a "
        f"table's cell may be empty or NA. {OTHER_SOURCES}. {BY_SLICE}.",
        unknown,
    )
    checks.problem(
        "These ids seem to stand for several people, as when anonymisation overwrites the "
        f"PatientID (slices: {listing(Counter(samples.patient[is_shared]))}). {OTHER_SOURCES}. "
        f"{BY_SLICE}. {TRUST}.",
        key.path[is_shared],
    )


def _join_by_tags(samples: Samples, slices: Slices, fillers: set[str], checks: Checks) -> Samples:
    """Make one person of the ids whose spelling or files show that they may be one."""
    is_known = samples.has_patient
    owners, rows = samples[is_known].members()
    theirs, ids = slices[rows], samples.person[is_known][owners]
    # First, so that a scan with a new id in every file does not make its study look like a filler.
    links = _sharing_a_series(ids, theirs)
    samples = _joined(samples, links)

    known = samples[is_known]
    people, count = known.person[owners], len(np.unique(known.person))
    spellings = {name: id_spelling(name) for name in set(known.patient)}
    links += _sharing(known.person, objects(map(spellings.get, known.patient)))
    nobody = fillers | set(filter(names_nobody, set(theirs.patient_id) - {None}))
    tags = objects(None if tag in nobody else tag for tag in theirs.patient_id)
    by_study, most = _sharing(people, theirs.study), most_ids_of_one_person(count)
    for sets in (_sharing(people, tags), by_study, _sharing(people, theirs.uid)):
        links += [each for each in sets if len(each) <= most]

    if any(most < len(each) < count for each in by_study):
        checks.warnings.append(
            "Many patient ids share a StudyInstanceUID. Check that each id is one person."
        )
    if several := len(_sharing(tags, ids)):
        checks.warnings.append(
            f"{several} patient ids each cover files with several PatientIDs, and count as one "
            "patient. If they are different people, as when each class's folders are numbered "
            "from 1, take the patient from the DICOM tag."
        )
    if links:
        checks.warnings.append(
            f"{len(set().union(*links))} patient ids share a PatientID, a study, a series or an "
            "image with another, or differ only in case or leading zeros. Each set counts as one "
            "patient."
        )
    return _joined(samples, links)


def _sharing_a_series(people: np.ndarray, slices: Slices) -> list[set[int]]:
    count = len(np.unique(people))

    def is_one_scan(sharers: set[int]) -> bool:
        """Under a filler, the instance numbers of different people's scans recur."""
        numbers = slices.instance[np.isin(people, list(sharers))].tolist()
        distinct = len(sharers) if None in numbers else len(set(numbers))
        return len(sharers) < count and distinct == len(numbers)

    most = most_ids_of_one_person(count)
    links = [ids for ids in _sharing(people, slices.series) if len(ids) <= most or is_one_scan(ids)]
    return links + _sharing(people[slices.is_of_a_volume], slices.scan[slices.is_of_a_volume])


def _sharing(owners: np.ndarray, values: np.ndarray) -> list[set[int]]:
    """The sets of owners that have a known value in common."""
    known = pd.notna(owners) & pd.notna(values)
    pairs = pd.DataFrame({"owner": owners[known], "value": pd.factorize(values[known])[0]})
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
