"""Who is who, when ids have been anonymised, reused or given twice."""

import shutil

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid

import gepoc as package
from gepoc import GepocError
from gepoc.data.demo import write_cohort
from tests.data.scans import build, listed, noise, save, write_classes, write_ct
from tests.support import failure, gepoc, table, tiny


def retag(paths, **tags):
    """A function among the tags is given the file's path."""
    for path in list(paths):
        image = pydicom.dcmread(path)
        for keyword, value in tags.items():
            setattr(image, keyword, value(path) if callable(value) else value)
        image.save_as(path)


def new_uid(_):
    return uid.generate_uid()


def own_id(path):
    return f"{path.parent.name}-{path.stem}"


def people_by_folder(cohort):
    slices = listed(cohort)
    folders = slices["path"].str.split("/").str[1]
    return slices["person"].nunique(), slices.groupby(folders)["part"].nunique().max()


@pytest.mark.parametrize("largest", [5, 30])
def test_a_series_joins_the_ids_in_its_files(tmp_path, largest):
    root = write_classes(tmp_path / "data", patients=4, slices=5)
    write_classes(root, patients=1, slices=largest, classes=["no"])
    retag(root.rglob("*.dcm"), PatientID=own_id, StudyInstanceUID=new_uid)
    assert people_by_folder(build(root)) == (8, 1)


@pytest.mark.parametrize("others", [{}, {"InstanceNumber": None}])
def test_files_that_only_their_folder_joins_are_refused(tmp_path, others):
    root = write_classes(tmp_path / "data", patients=4, slices=5)
    fresh = {"PatientID": own_id, "StudyInstanceUID": new_uid, "SeriesInstanceUID": new_uid}
    retag(root.rglob("*.dcm"), **fresh, **others)
    with pytest.raises(GepocError, match=r"(?s)nothing but the folder.*patient_folder=-1.*no/no0"):
        build(root)
    assert people_by_folder(build(root, "data.patient_folder=-1")) == (8, 1)
    assert build(root, "data.check_patients=false").samples.patient_count == 40


@pytest.mark.parametrize("folder", ["{label}", "{label}/site{site}"])
def test_one_slice_for_each_patient_is_no_false_alarm(tmp_path, folder):
    for number in range(24):
        own = folder.format(label=("no", "yes")[number // 12], site=number % 2)
        write_ct(
            tmp_path / "data" / own / str(number), PatientID=f"p{number}", InstanceNumber=number
        )
    assert build(tmp_path / "data").samples.patient_count == 24


@pytest.mark.parametrize(
    ("name", "people", "tags", "by_folder"),
    [
        ("ANONYMOUS", "[0-8]", {}, 40),
        ("Anonymized Patient", "0", {}, 40),
        ("N/A", "0", {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3"}, 39),
        # A few folders with one UID, or with an id that could be real, stay together.
        ("000000", "[01]", {}, 37),
        ("Hospital 4", "[0-8]", {}, 40),
        ("A17", "[01]", {"PatientSex": lambda path: "FM"["yes0" in str(path)]}, 37),
    ],
)
def test_an_id_that_stands_for_several_people_is_refused(tmp_path, name, people, tags, by_folder):
    root = write_classes(tmp_path / "data", patients=20, slices=1)
    retag(
        [*root.glob(f"no/no{people}/*"), *root.glob(f"yes/yes{people}/*")], PatientID=name, **tags
    )
    with pytest.raises(GepocError, match=rf"several people.*{name} \d.*data.patient_folder=2"):
        build(root)
    assert build(root, "data.patient_folder=2").samples.patient_count == by_folder


@pytest.mark.parametrize(("name", "visits"), [("NA", 1), ("ANON017", 3), ("0", 2)])
def test_an_odd_id_of_one_person_is_no_false_alarm(tmp_path, name, visits):
    root = write_classes(tmp_path / "data", patients=6)
    retag(root.glob(f"no/no[0-{visits - 1}]/*"), PatientID=name)
    assert build(root).samples.patient_count == 13 - visits


@pytest.mark.parametrize("copy", ["as it is", "stored otherwise", "compressed"])
@pytest.mark.parametrize("slices", [6, 40])
def test_a_duplicate_among_the_undrawn_joins_its_patients(tmp_path, copy, slices):
    root = write_classes(tmp_path / "data", patients=4, slices=slices)
    stored, tags = noise(("yes", "yes0", "2.dcm")), {"SOPInstanceUID": "1.2.3"}
    if copy == "stored otherwise":
        stored, tags["RescaleIntercept"] = stored.astype("i2") - 1024, 0
    path = write_ct(root / "yes/yes3/2.dcm", stored, PatientID="yes3", **tags)
    if copy == "compressed":
        (image := pydicom.dcmread(path)).compress(uid.RLELossless)
        save(image, path)

    met_both = 0
    for seed in range(3):
        cohort = build(root, "data.pairs=14", f"seed={seed}")
        assert (cohort.undrawn is None) == (slices == 40)
        theirs = listed(cohort).query("patient in ['yes0', 'yes3']")
        assert theirs["part"].nunique() == theirs["person"].nunique() == 1
        met_both += theirs["patient"].nunique() == 2
    assert met_both


@pytest.fixture
def elsewhere(tmp_path):
    write_cohort(tmp_path / "elsewhere", patients=4, slices=3, seed=1)
    return tmp_path / "elsewhere"


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientID": "Anonymous"},
        {"PatientID": ""},
        {"PatientID": "Anonymous", "StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3"},
        {"PatientID": own_id, "StudyInstanceUID": new_uid},
    ],
)
def test_predict_knows_patients_as_train_does(reference_run, elsewhere, tags):
    retag(elsewhere.rglob("*.dcm"), **tags)
    predictions = package.predict(reference_run, elsewhere)
    assert predictions.patients["slices"].tolist() == [3] * 4
    assert predictions.patients["patient"].nunique() == 4
    assert predictions.slices["instance"].tolist() == [3, 2, 1] * 4


def test_predict_says_when_it_pools_all_studies(reference_run, elsewhere):
    retag(elsewhere.rglob("*.dcm"), PatientID="ANON1")
    predictions = package.predict(reference_run, elsewhere)
    assert len(predictions.patients) == 1
    assert "All 4 studies have one patient id" in predictions.warnings[0]


@pytest.mark.parametrize("tag", ["StudyInstanceUID", "SeriesInstanceUID"])
def test_reused_ids_never_excuse_a_uid(phantoms, tmp_path, elsewhere, capsys, reference_run, tag):
    run = shutil.copytree(reference_run, tmp_path / "run")
    trained_on = pydicom.dcmread(next(phantoms.rglob("*.dcm")))
    retag(elsewhere.glob("control/*-000/1.dcm"), **{tag: trained_on[tag].value})
    message = failure(capsys, "evaluate", run, f"data.root={elsewhere}", "--ids-are-reused")
    assert "UID of a study or series" in message
    assert message.endswith("control/SYNTHETIC-1-000/1.dcm")


def test_fillers_and_blank_slices_are_no_overlap(phantoms, tmp_path, elsewhere):
    ours = shutil.copytree(phantoms, tmp_path / "ours")
    for root in (ours, elsewhere):
        blank = np.zeros((256, 256), "u2").tobytes()
        retag(root.glob("*/*/1.dcm"), PixelData=blank)
        retag(root.rglob("*.dcm"), PatientID="Anonymous", StudyInstanceUID="1.2")
    gepoc("train", *tiny(ours, tmp_path / "run"), "data.patient_folder=2", "train.epochs=1")
    gepoc("evaluate", tmp_path / "run", f"data.root={elsewhere}", "data.patient_folder=2")
    assert table(tmp_path / "run/external/external.csv")["patient"].nunique() == 4


def write_pictures(root, folders):
    """For each folder, the numbers of its files."""
    rng = np.random.default_rng(0)
    for folder, numbers in folders.items():
        (root / folder).mkdir(parents=True)
        for number in numbers:
            Image.fromarray(rng.integers(0, 256, (16, 16), "u1")).save(
                root / folder / f"{number}.png"
            )
    return root


@pytest.mark.parametrize(
    ("ill", "their_files", "outcome"),
    [
        ([1, 2, 3, 4], [1, 2], "error"),
        ([1, 2, 3, 4], [3, 4], "warning"),  # perhaps one scan, sorted by class
        ([2, 5, 7, 8], [1, 2], "nothing"),  # not counted anew, so these are second scans
    ],
)
def test_pictures_whose_classes_each_count_their_patients_from_one(
    tmp_path, ill, their_files, outcome
):
    folders = {f"no/p{n:02}": [1, 2] for n in range(1, 9)}
    root = write_pictures(tmp_path / "data", folders | {f"yes/p{n:02}": their_files for n in ill})
    settings = ["data.patient_folder=2"]
    if outcome == "error":
        with pytest.raises(GepocError, match=r"(?s)from 1.*no/p01, yes/p01"):
            build(root, *settings)
        settings.append("data.check_patients=false")
    cohort = build(root, *settings)
    assert cohort.samples.patient_count == 8
    assert any("from 1" in each for each in cohort.remarks.warnings) == (outcome == "warning")


def test_ids_that_all_end_in_one_do_not_count_from_it(tmp_path):
    folders = {f"{label}/{name}_CT1": [1, 2] for label in ("no", "yes") for name in "ABCD"}
    cohort = build(write_pictures(tmp_path / "data", folders), "data.patient_folder=2")
    assert cohort.samples.patient_count == 4
