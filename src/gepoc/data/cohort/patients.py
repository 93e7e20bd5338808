"""Says whose each slice is, and which ids may be one person and so must stay together."""

import re
from collections.abc import Iterable

import pandas as pd

from gepoc.data.checks import Checks

OTHER_SOURCES = (
    "Take the patient from a folder (data.patient_folder=2 for root/class/patient/...) or from "
    "a column of data.labels (data.columns.patient=NAME)"
)
# A tag that more than this share of the patients have in common is an anonymiser's filler.
FILLER_SHARE = 0.25


def patient_from_folder(path: str, level: int) -> str:
    folders = path.split("/")[:-1]
    return folders[level - 1 if level > 0 else level] if abs(level) <= len(folders) else ""


def id_spelling(patient: str) -> str:
    """What two spellings of one id share: spreadsheets drop leading zeros, and case varies."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", patient.casefold())


def check_patients(pool: pd.DataFrame, checks: Checks) -> bool:
    """Whether the slices can be split by patient; notes the problem if not."""
    unknown = pool["path"][pool["patient"] == ""]
    by_slice = "cv.group_by=slice runs without, but puts a patient in both training and test data"
    if len(unknown):
        checks.problem(
            f"{len(unknown):,} slice(s) have no patient: pictures carry none, and a PatientID may "
            f"be empty. {OTHER_SOURCES}. {by_slice}.",
            unknown,
        )
    elif pool["patient"].nunique() == 1:
        checks.problem(
            "Every slice has the same patient, as when anonymisation overwrites the PatientID. "
            f"{OTHER_SOURCES}. {by_slice}."
        )
    else:
        return True
    return False


def group_patients(pool: pd.DataFrame, checks: Checks) -> pd.Series:
    """A group for each slice: its patient, joined with any other id that may be the same person.

    A slice with no patient is a group of its own.
    """
    known = pool[pool["patient"] != ""]
    patients = known["patient"]
    spellings = {name: id_spelling(name) for name in patients.unique()}
    links = _shared(patients, patients.map(spellings))
    most = _most_ids_of_one_person(len(spellings))
    for column in ("tag_patient", "study", "uid"):
        sets = _shared(patients, known[column])
        links += [names for names in sets if len(names) <= most]
        if column == "study" and any(most < len(names) < len(spellings) for names in sets):
            checks.warnings.append(
                "Many patient ids share a StudyInstanceUID. Check that each id is one person."
            )
    if several := len(
        _shared(known["tag_patient"], patients.where(known["tag_patient"] != "", ""))
    ):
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
    alone = pd.Series([f"\0{position}" for position in range(len(pool))], pool.index, dtype=object)
    return _merge(pool["patient"].astype(object).where(pool["patient"] != "", alone), links)


def join_by_images(slices: pd.DataFrame, duplicates: pd.DataFrame, checks: Checks) -> pd.Series:
    """The groups of `slices`, joined where decoding has shown one image under two patients."""
    met = pd.concat([slices, duplicates])
    met = met[met["patient"] != ""]
    # An image that very many patients have, such as a blank one, says nothing about who they are.
    most = _most_ids_of_one_person(met["group"].nunique())
    if links := [names for names in _shared(met["group"], met["digest"]) if len(names) <= most]:
        checks.warnings.append(
            f"{len(set().union(*links))} patient ids share an identical image with another, and "
            "may be the same people. Each set counts as one patient."
        )
    return _merge(slices["group"], links)


def _most_ids_of_one_person(ids: int) -> float:
    return max(2, FILLER_SHARE * ids)


def _shared(groups: pd.Series, values: pd.Series) -> list[set[str]]:
    """The sets of groups that have a non-empty value in common."""
    pairs = pd.DataFrame({"group": groups, "value": values})[values != ""].drop_duplicates()
    pairs = pairs[pairs.duplicated("value", keep=False)]
    return [set(names) for _, names in pairs.groupby("value")["group"]]


def _merge(groups: pd.Series, links: Iterable[set[str]]) -> pd.Series:
    """Rename linked groups after the first of them."""
    if not (links := list(links)):
        return groups
    from scipy.cluster.hierarchy import DisjointSet

    joined = DisjointSet(set().union(*links))
    for first, *others in links:
        for other in others:
            joined.merge(first, other)
    names = {name: first for names in joined.subsets() for first in [min(names)] for name in names}
    return groups.map(lambda name: names.get(name, name))
