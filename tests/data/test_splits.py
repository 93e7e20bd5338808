import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gepoc import GepocError
from gepoc.config.data import SplitSettings
from gepoc.data.cohort.dealing import assign_parts
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.split import HOLDOUT
from gepoc.data.cohort.splitting import audit
from tests.data.scans import build, listed, noise, write_classes, write_ct


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """24 patients of up to 8 slices; every third has both labels, and some slices are repeated."""
    root = tmp_path_factory.mktemp("uneven") / "data"
    for patient in range(24):
        for number in range(patient % 7 + 2):
            label = "yes" if (number if patient % 3 == 0 else patient) % 2 else "no"
            pixels = noise((patient, number % 6))
            write_ct(root / label / f"{patient}-{number}", pixels, PatientID=f"p{patient}")
    return root


@pytest.mark.parametrize("others", [[], ["cv.holdout=0.2"], ["cv.group_by=slice"]])
def test_draws_are_nested_and_stratified_and_nobody_moves(uneven, others):
    draws = [listed(build(uneven, f"data.pairs={n}", *others)) for n in (4, 13, 30, "null")]
    for slices, pairs in zip(draws, (4, 13, 30), strict=False):
        assert slices["label"].value_counts().to_dict() == {"no": pairs, "yes": pairs}
        counts = pd.crosstab(slices["part"], slices["label"])
        assert counts.to_numpy().min() >= 1
        assert np.ptp(counts.loc[0:], axis=0).max() <= 3
    for smaller, larger in itertools.pairwise(draws):
        placed = set(zip(larger["path"], larger["part"], strict=True))
        assert set(zip(smaller["path"], smaller["part"], strict=True)) < placed
    overlap = draws[-1].groupby("patient")["part"].nunique().max() > 1
    assert overlap == ("cv.group_by=slice" in others)


@pytest.mark.parametrize("group_by", ["patient", "slice"])
def test_the_holdout_is_whole_patients(uneven, group_by):
    slices = listed(build(uneven, "cv.holdout=0.25", f"cv.group_by={group_by}"))
    aside = slices["part"] == HOLDOUT
    assert aside.mean() == pytest.approx(0.25, abs=0.05)
    assert set(slices["patient"][aside]).isdisjoint(slices["patient"][~aside])


def test_the_seed_decides_the_split_and_the_draw(uneven):
    def parts(seed):
        slices = listed(build(uneven, f"seed={seed}", "data.pairs=20"))
        return {frozenset(paths) for _, paths in slices.groupby("part")["path"]}

    assert parts(0) == parts(0) != parts(1)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("cv.folds=4", "at least 4 patients in each class, but there are: no 3, yes 3"),
        ("cv.holdout=0.1", "and a holdout needs at least 4 patients"),
        ("data.pairs=7", "data.pairs=7 asks for more than there are.*no 6, yes 6"),
        ("data.pairs=2", "too few to give each of 3 parts every class"),
    ],
)
def test_too_little_data_is_an_error_with_the_counts(root, override, message):
    with pytest.raises(GepocError, match=message):
        build(root, override)


def test_duplicates_do_not_count_towards_a_draw(root):
    for label, twin in (("no", "other"), ("yes", ("yes", "yes0", "1.dcm"))):
        write_ct(root / label / "extra", noise(twin), PatientID=f"{label}0")
    with pytest.raises(GepocError, match="distinct slices per class: yes 6"):
        build(root, "data.pairs=7")


@pytest.mark.parametrize("evidence", ["zeros", "case", "study", "tag", "image"])
def test_two_ids_of_one_person_share_a_part(tmp_path, evidence):
    root = write_classes(tmp_path / "data")
    twins = {"zeros": ["007", "7"], "case": ["ab", "AB"]}.get(evidence, ["x", "y"])
    for number, name in enumerate(twins):
        tags = {"PatientID": "same" if evidence == "tag" else f"tag{number}"}
        tags["StudyInstanceUID"] = f"1.2.{0 if evidence == 'study' else number}"
        folder = root / "yes" / f"visit{number}" / name
        write_ct(folder / "own", **tags)
        write_ct(
            folder / "other",
            noise(0 if evidence == "image" else number),
            SOPInstanceUID=f"1.3.{number}",
            **tags,
        )
    for seed in range(3):
        cohort = build(root, "data.patient_folder=-1", f"seed={seed}")
        theirs = listed(cohort)[listed(cohort)["patient"].isin(twins)]
        assert (theirs["patient"].nunique(), theirs["part"].nunique()) == (2, 1)
        assert "counts as one patient" in cohort.remarks.warnings[0]


def test_a_blank_slice_that_everyone_has_joins_nobody(root):
    for number in range(3):
        blank = np.zeros((16, 16), "u2")
        write_ct(root / f"no/blank{number}", blank, PatientID=f"no{number}")
    cohort = build(root)
    assert (len(listed(cohort)), listed(cohort)["person"].nunique()) == (13, 6)


@given(
    patients=st.lists(st.tuples(st.integers(0, 40), st.integers(0, 3)), min_size=8, max_size=25),
    folds=st.integers(3, 6),
    seed=st.integers(0, 99),
)
def test_every_part_has_both_classes_whenever_the_counts_allow(patients, folds, seed):
    rows = [
        (label, group)
        for group, counts in enumerate([(1, 1), *patients])
        for label, count in zip("ab", counts, strict=True)
        for _ in range(count)
    ]
    slices = pd.DataFrame(rows, columns=["label", "person"])
    samples = Samples.of_single_slices(slices["label"], slices["person"].astype(str))
    cv = SplitSettings(folds=folds, group_by="patient", holdout=0)
    if slices.groupby("label")["person"].nunique().min() < folds:
        with pytest.raises(GepocError, match="needs at least"):
            assign_parts(samples, cv, seed)
    else:
        slices["part"] = assign_parts(samples, cv, seed)
        assert slices.groupby("person")["part"].nunique().max() == 1
        assert len(slices.groupby(["part", "label"])) == 2 * folds


def test_the_audit_catches_a_patient_in_two_parts(root):
    cohort, cv = build(root), SplitSettings(folds=3, group_by="patient", holdout=0)
    parts = cohort.split.parts.copy()
    parts[0] = (parts[0] + 1) % 3
    with pytest.raises(RuntimeError, match="in two parts"):
        audit(replace(cohort.split, parts=parts), cohort.samples, cohort.slices, cv)
