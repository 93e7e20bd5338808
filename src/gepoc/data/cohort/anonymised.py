"""Recognises what anonymisers do to ids: one id for many people, or many ids for one."""

import posixpath
import re

import numpy as np
import pandas as pd

from gepoc.data.cohort.columns import data_frame, objects
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.slices import Slices
from gepoc.data.ids import id_spelling, names_nobody

FILLER_NUMBER = re.compile(r"0+|9{3,}|1234\d*")
# An id is taken for many people from this many studies on, if it has far more than the others.
MANY_STUDIES = 5
WIDEST_AGE_RANGE = 20
# Fewer folders than this are more likely sites or batches than people.
MANY_FOLDERS = 6


def shared_ids(samples: Samples, key: Slices, *, only_by_name: bool) -> set[str]:
    """The ids that stand for several people. `key` has a slice for each sample."""
    named = {name for name in set(samples.patient) - {None} if names_nobody(name)}
    shared = {name for name in named if not _is_one_visit(key[samples.patient == name])}
    if only_by_name:
        return shared

    tagged = samples.has_patient & (samples.patient == key.patient_id)
    visits = data_frame(id=samples.patient, study=key.study, sex=key.sex, age=key.age)[tagged]
    # A study is one person, whatever the ids that it has been given.
    visits = visits.dropna(subset="study").drop_duplicates("study")
    counts = visits["id"].value_counts()
    spellings = set(map(id_spelling, counts.index))
    usual = counts.median()
    for _, own in visits[visits["id"].map(counts) >= 3].groupby("id"):
        name, count = own["id"].iloc[0], len(own)
        ages = own["age"].astype(float)
        differ = {"female", "male"} <= set(own["sex"]) or ages.max() - ages.min() > WIDEST_AGE_RANGE
        is_filler = FILLER_NUMBER.fullmatch(name) and str(int(name) + 1) not in spellings
        stands_out = count > len(visits) / 4 and count >= MANY_STUDIES * usual
        if differ or is_filler or stands_out:
            shared.add(name)
    return shared


def stand_in_ids(ids: np.ndarray, key: Slices) -> np.ndarray:
    """A name for each study, or None for a slice that belongs to none."""
    studies = objects(study or series for study, series in zip(key.study, key.series, strict=True))
    # Where the UIDs are fillers too, only the folders tell the studies apart.
    fillers = set(studies[_repeats_an_instance(key)])
    folders = objects(
        posixpath.dirname(path) if study in fillers else ""
        for path, study in zip(key.path, studies, strict=True)
    )
    numbers = pd.factorize(objects(zip(studies, folders, strict=True)))[0] + 1
    return objects(
        study and f"{name or 'unknown'} (study {number})"
        for name, study, number in zip(ids, studies, numbers, strict=True)
    )


def scattered_folders(samples: Samples, key: Slices) -> list[str]:
    """The folders that look like one scan, although no tag joins any two of their files."""
    is_alone = np.bincount(samples.person)[samples.person] == 1
    is_alone &= samples.has_patient & (samples.patient == key.patient_id)
    if is_alone.sum() < 2:
        return []
    traits = {name: getattr(key, name) for name in ("sex", "age", "vendor", "kernel", "thickness")}
    folders = objects(map(posixpath.dirname, key.path))
    table = data_frame(folder=folders, label=samples.label, instance=key.instance, **traits)
    # A folder that holds a whole class holds many people.
    is_shared = table.groupby("label", dropna=False)["folder"].transform("nunique") > 1

    alike, consecutive = {}, []
    for folder, files in table[is_alone & is_shared].groupby("folder"):
        steps = np.diff(np.sort(files["instance"].dropna().astype(int)))
        if len(files) > 1 and steps.all() and files[list(traits)].nunique().max() <= 1:
            alike[folder] = len(files)
            if len(steps) > 1 and (steps == 1).all():
                consecutive.append(folder)
    are_the_rule = len(alike) >= MANY_FOLDERS and sum(alike.values()) > len(samples) / 2
    return list(alike) if are_the_rule else consecutive


def _is_one_visit(slices: Slices) -> bool:
    places = set(zip(slices.study, map(posixpath.dirname, slices.path), strict=True))
    return len(places) == 1 and not _repeats_an_instance(slices).any()


def _repeats_an_instance(slices: Slices) -> np.ndarray:
    """For each slice, whether another image of its series has its number."""
    table = data_frame(series=slices.series, instance=slices.instance, uid=slices.uid)
    images = table.groupby(["series", "instance"])["uid"].transform("nunique")
    return (images > 1).to_numpy()
