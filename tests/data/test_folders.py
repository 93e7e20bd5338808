import os
import pickle
import shutil
from itertools import product

import numpy as np
import pydicom
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image
from pydicom import uid
from pydicom.fileset import FileSet

from gepoc import GepocError
from gepoc.data.cohort.assembly import build_external, build_unlabelled
from gepoc.data.cohort.summary import describe
from gepoc.data.preprocessing import Preprocessing
from tests.data.scans import (
    AXIAL,
    CORONAL,
    SAGITTAL,
    build,
    configure,
    ct,
    item,
    listed,
    noise,
    save,
    write_classes,
    write_ct,
)

NO_SLICES = {
    "report": {"SOPClassUID": uid.XRayRadiationDoseSRStorage, "PixelData": None, "Rows": None},
    "radiotherapy object": {"SOPClassUID": uid.RTStructureSetStorage, "PixelData": None},
    "localizer": {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
    "dose screen or screen capture": {
        "SOPClassUID": uid.SecondaryCaptureImageStorage,
        "ImageOrientationPatient": None,
    },
    "DICOM image that is not CT": {"SOPClassUID": uid.MRImageStorage, "Modality": "MR"},
    "CT map that is not in Hounsfield units": {"RescaleType": "MGML"},
    "coronal slice (data.plane=axial)": {"ImageOrientationPatient": CORONAL},
    "sagittal slice (data.plane=axial)": {"ImageOrientationPatient": SAGITTAL},
}


def test_class_folders(root):
    cohort = pickle.loads(pickle.dumps(build(root)))
    assert (cohort.classes, cohort.remarks.left_out, cohort.remarks.warnings) == (
        ("no", "yes"),
        {},
        (),
    )
    first = listed(cohort).loc[0, ["path", "frame", "patient", "label"]]
    assert first.tolist() == ["no/no0/1.dcm", 0, "no0", "no"]
    assert "12 slices of 6 patients" in describe(cohort)


def test_dicom_is_found_by_content(root):
    names = ["IM0001", "a.DCM", "a.IMA", "1.2.840.113619.2.55", "scan.txt"]
    for name in names:
        write_ct(root / "yes" / name)
    for implicit in (True, False):
        bare = ct(noise(implicit))
        del bare.file_meta
        pydicom.dcmwrite(
            root / f"yes/bare{implicit}", bare, implicit_vr=implicit, little_endian=True
        )
    assert len(listed(build(root))) == 12 + len(names) + 2


@pytest.mark.parametrize("reason", NO_SLICES)
def test_other_objects_are_counted_and_cannot_be_labelled(root, reason):
    write_ct(root / "yes/other", **NO_SLICES[reason])
    cohort = build(root)
    assert (len(listed(cohort)), cohort.remarks.left_out) == (12, {reason: 1})
    (root / "t.csv").write_text("path,label\nno,no\nyes,yes\nyes/other,yes\n")
    with pytest.raises(GepocError, match="row 4: yes/other is no usable slice"):
        build(root, "data.labels=t.csv")


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"RescaleType": "mg/ml"}, "not in Hounsfield units"),
        ({"RescaleType": "100ug/cm3"}, "not in Hounsfield units"),
        ({"RescaleType": "HU_MOD"}, "not in Hounsfield units"),
        ({"RescaleType": "US", "ImageType": ["DERIVED", "PRIMARY"]}, "not in Hounsfield units"),
        ({"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "MAT_SPECIFIC"]}, "not in Hounsfield units"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "SURVIEW"]}, "localizer"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL", "CT_SOM5 TOP"]}, "localizer"),
        ({"ImageType": ["DERIVED", "SECONDARY", "SUMMARY"]}, "dose screen"),
        ({"SeriesDescription": "Topogram 0.6", "ImageOrientationPatient": CORONAL}, "localizer"),
        ({"SeriesDescription": "Dose Report", "ImageOrientationPatient": None}, "dose screen"),
        ({"SeriesDescription": "Abdomen after scout"}, None),
        ({"RescaleType": "Houndsfield Unit"}, None),
        ({"RescaleType": "US", "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"]}, None),
        ({"RescaleType": "HU", "ImageType": ["DERIVED", "PRIMARY", "AXIAL", "VMI"]}, None),
    ],
)
def test_only_slices_in_hounsfield_units_count_in_any_plane(root, tags, reason):
    write_ct(root / "yes/other", **tags)
    cohort = build(root, "data.plane=any")
    assert [reason in each for each in cohort.remarks.left_out] == ([True] if reason else [])


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_an_archive_in_a_class_folder_may_hold_patients(root, kind):
    (root / "yes/notes.xlsx").write_bytes(b"PK\x03\x04")
    shutil.make_archive(root / "all", kind, root / "no")
    assert len(listed(build(root))) == 12
    shutil.make_archive(root / "yes/more", kind, root / "no")
    with pytest.raises(GepocError, match=r"yes/more\.\S+: an archive, which may hold patients"):
        build(root)


def test_an_unread_volume_may_be_a_patient_unless_it_lies_with_slices(root):
    (root / "yes/yes0/mask.mgz").write_bytes(b"\x1f\x8b")
    assert len(listed(build(root))) == 12
    (root / "yes/yes9.mha").write_bytes(b"ObjectType = Image")
    with pytest.raises(GepocError, match=r"(?s)may be patients.*yes/yes9\.mha"):
        build(root)


def test_all_files_are_found_on_a_drive_without_inodes(root, monkeypatch):
    def without_inode(path, real=os.stat, **options):
        status = real(path, **options)
        named = {name: getattr(status, name) for name in dir(status) if name.endswith("_ns")}
        return os.stat_result((status[0], 0, *status[2:]), named)

    (root / "yes/yes0/loop").symlink_to(root / "yes")
    (root.parent / "cache").mkdir()
    monkeypatch.setattr(os, "stat", without_inode)
    cohort = build(root)
    assert (len(listed(cohort)), cohort.remarks.left_out) == (12, {})


def test_a_class_folder_whose_name_is_not_utf8_is_refused(root):
    (root / "yes").rename(root / os.fsdecode(b"entz\xfcndet"))
    with pytest.raises(GepocError, match=r"(?s)not UTF-8.*Rename.*entz"):
        build(root)


def test_clutter_is_counted(root):
    FileSet().write(root / "yes")
    for name in (".DS_Store", "._1.dcm", "Thumbs.db", "notes.txt"):
        (root / "no" / name).write_bytes(b"clutter")
    write_ct(root / "stray.dcm")
    assert build(root).remarks.left_out == {
        "DICOMDIR": 1,
        "hidden or system file": 3,
        "not a DICOM, NIfTI, NRRD, PNG, TIFF or JPEG file": 1,
        "not in a class folder": 1,
    }


def test_another_plane_on_request_and_a_tilted_gantry(root):
    write_ct(root / "yes/tilted", ImageOrientationPatient=[1, 0, 0, 0, 0.87, -0.5])
    write_classes(root / "..", classes=["data/no/c", "data/yes/c"], ImageOrientationPatient=CORONAL)
    sizes = [
        len(listed(build(root, f"data.plane={plane}"))) for plane in ("axial", "coronal", "any")
    ]
    assert sizes == [13, 12, 25]


def test_an_image_is_counted_once_and_cannot_have_two_labels(root):
    copy = pydicom.dcmread(root / "yes/yes0/1.dcm")
    copy.compress(uid.RLELossless)  # with a new UID
    save(copy, root / "yes/copy")
    cohort = build(root)
    assert (len(listed(cohort)), cohort.remarks.left_out) == (12, {"duplicate of another slice": 1})
    (file,) = cohort.remarks.left_out_files
    assert {file.path, file.same_as} == {"yes/copy", "yes/yes0/1.dcm"}
    (root / "yes/copy").rename(root / "no/copy")
    with pytest.raises(GepocError, match=r"no/copy \(no\) = yes/yes0/1.dcm \(yes\)"):
        build(root)


def test_a_file_in_two_classes_is_found_even_if_not_drawn(tmp_path):
    root = write_classes(tmp_path / "data", slices=20)
    shutil.copy(root / "yes/yes0/1.dcm", root / "no/copy")
    with pytest.raises(GepocError, match="two different labels"):
        build(root, "data.pairs=3")


def test_odd_paths_and_links_give_the_same_cohort_and_stay_untouched(root, tmp_path):
    expected = listed(build(root))
    moved = tmp_path / "CT données 虫垂炎"
    moved.mkdir()
    for name in ("no", "yes"):
        (moved / name).symlink_to(root / name)
    (root / "yes/loop").symlink_to(root / "yes")
    before = {path: path.lstat().st_mtime_ns for path in [*root.rglob("*"), root, moved]}
    assert_frame_equal(listed(build(moved)), expected)
    assert before == {path: path.lstat().st_mtime_ns for path in [*root.rglob("*"), root, moved]}


@pytest.mark.parametrize("patient", ["", "ANONYMOUS"])
def test_anonymised_patients_must_come_from_elsewhere(tmp_path, patient):
    root = write_classes(tmp_path / "data", PatientID=patient)
    with pytest.raises(GepocError, match=r"data.patient_folder=2.*data.columns.patient"):
        build(root)
    for level in (2, -1):
        slices = listed(build(root, f"data.patient_folder={level}"))
        assert slices["patient"].tolist() == [path.split("/")[1] for path in slices["path"]]
        assert slices["person"].nunique() == 6


def test_patient_ids_are_read_in_their_character_set(root):
    for name, character_set in [("山田", "ISO_IR 192"), ("Müller", "ISO_IR 100")]:
        write_ct(root / "no" / name, SpecificCharacterSet=character_set, PatientID=name)
    assert {"山田", "Müller"} < set(listed(build(root))["patient"])


def test_pictures_need_a_patient_or_a_split_by_slice(root):
    Image.fromarray(noise("png")).save(root / "yes/yes0/3.png")
    with pytest.raises(GepocError, match=r"(?s)cv.group_by=slice.*yes/yes0/3.png"):
        build(root)
    assert len(listed(build(root, "data.patient_folder=2"))) == 13
    assert "patients overlap" in build(root, "cv.group_by=slice").remarks.warnings[-1]


@pytest.mark.parametrize(
    ("negative", "positive"),
    [("0", "1"), ("Neg", "Pos"), ("normal", "appendicitis"), ("non-COVID", "COVID")],
)
def test_an_evident_positive_comes_last(tmp_path, negative, positive):
    root = write_classes(tmp_path / "data", classes=[negative, positive])
    assert build(root).classes == (negative, positive)
    assert build(root, f"data.positive={negative}").classes == (positive, negative)


@pytest.mark.parametrize(
    ("classes", "given", "message"),
    [
        (["1", "2"], [], "not evident.*data.positive=1 or data.positive=2"),
        (["normal", "control"], [], "not evident"),
        (["no", "yes"], ["data.positive=maybe"], "data.positive=maybe is not a class"),
        (["a", "b", "c"], ["data.positive=a"], "needs two classes"),
        (["no", "y", "yes"], [], "seem to mean the same"),
        (["train", "val", "test"], [], "splits, not classes"),
        (["a"], [], "Two or more classes"),
    ],
)
def test_unclear_classes_are_refused(tmp_path, classes, given, message):
    with pytest.raises(GepocError, match=message):
        build(write_classes(tmp_path / "data", classes=classes), *given)


def test_rename_merges_and_drops_classes(tmp_path):
    root = write_classes(tmp_path / "data", classes="abcd")
    assert build(root).classes == tuple("abcd")
    cohort = build(root, "data.rename={a:no,b:yes,c:yes,d:null}")
    assert listed(cohort)["label"].value_counts().to_dict() == {"yes": 12, "no": 6}
    assert cohort.remarks.left_out == {"left out by data.rename": 6}


def test_all_problems_come_at_once(tmp_path):
    root = write_classes(tmp_path / "data", patients=2, classes=["cat", "dog"])
    (root / "cat/empty.dcm").touch()
    shutil.copy(root / "cat/cat0/1.dcm", root / "dog")
    with pytest.raises(GepocError, match="5 problems") as error:
        build(root, "data.pairs=9")
    for cause in ("data.positive", "cat 2", "data.pairs=9", "two different labels", "empty.dcm"):
        assert cause in str(error.value)


@pytest.mark.parametrize(
    ("tag", "values", "name"),
    [
        ("Manufacturer", ["GE", "Siemens"], "vendor"),
        ("SliceThickness", [1, 5], "slice thickness"),
        ("ConvolutionKernel", ["B30f", "B70f"], "reconstruction kernel"),
        ("PatientPosition", ["HFS", "FFP"], "patient's posture"),
        ("ImageOrientationPatient", [AXIAL, [-1, 0, 0, 0, -1, 0]], "patient's posture"),
    ],
)
def test_a_shortcut_is_reported_only_if_it_goes_with_the_label(tmp_path, tag, values, name):
    for value, label in zip(values, ["no", "yes"], strict=True):
        write_classes(tmp_path / "confounded", classes=[label], **{tag: value})
        for own in ("no", "yes"):
            write_classes(tmp_path / "mixed", classes=[f"{own}/{value}"], **{tag: value})
    (warning,) = build(tmp_path / "confounded").remarks.warnings
    assert f"goes with the {name}" in warning
    assert build(tmp_path / "mixed").remarks.warnings == ()


def test_the_summary_names_no_patient_or_file(root):
    write_ct(root / "yes/Smith.dcm", PatientID="Smith", BurnedInAnnotation="YES")
    write_ct(root / "yes/Jones.dcm", noise("Smith"), PatientID="Jones", SOPInstanceUID="1.2.8")
    write_ct(root / "yes/Smith2.dcm", noise("Smith"), PatientID="smith")
    cohort = build(root)
    assert (len(cohort.remarks.warnings), listed(cohort)["burned_in"].sum()) == (3, 1)
    assert not any(name in describe(cohort).lower() for name in ("smith", "jones", "1.2.8"))


def test_an_external_set_takes_the_runs_classes(tmp_path):
    config = configure(write_classes(tmp_path / "data", patients=2, classes=["YES"]))
    rest = (Preprocessing.of(config.data), 0, config.cache_dir)
    cohort = build_external(config.data, ("no", "yes"), *rest)
    assert (cohort.classes, listed(cohort)["label"].tolist()) == (("no", "yes"), ["yes"] * 4)
    assert "part" not in listed(cohort)
    with pytest.raises(GepocError, match="no class named YES; it has cat, dog"):
        build_external(config.data, ("cat", "dog"), *rest)


def test_unlabelled_series_come_in_anatomical_order(tmp_path):
    folder, prone = tmp_path / "scans", [1, 0, 0, 0, -1, 0]
    for name, instance, z in [("a", 1, 5), ("b", 3, -10), ("c", 2, 20)]:
        place = {"ImagePositionPatient": [0, 0, z], "ImageOrientationPatient": prone}
        write_ct(folder / name, PatientID="A", InstanceNumber=instance, **place)
    write_ct(folder / "scout", **NO_SLICES["localizer"])
    groups = [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])]) for z in (2, 1)]
    volume = np.stack([noise(1), noise(2)])
    write_ct(tmp_path / "volume", volume, PatientID="B", PerFrameFunctionalGroupsSequence=groups)
    write_ct(tmp_path / "not_asked_for")

    rest = (Preprocessing.of(configure(folder).data), tmp_path / "cache")
    cohort = build_unlabelled([tmp_path / "volume", folder, folder / "a"], *rest)
    assert listed(cohort)[["path", "frame", "instance"]].to_numpy().tolist() == [
        ["scans/b", 0, 3],
        ["scans/a", 0, 1],
        ["scans/c", 0, 2],
        ["volume", 1, 2],
        ["volume", 0, 1],
    ]
    assert cohort.remarks.left_out == {"localizer": 1}
    with pytest.raises(GepocError, match="scout: localizer"):
        build_unlabelled([folder / "a", folder / "scout"], *rest)
    with pytest.raises(GepocError, match="No such file"):
        build_unlabelled([folder / "missing"], *rest)


def test_a_root_with_no_slices(tmp_path):
    with pytest.raises(GepocError, match="is not a folder"):
        build(tmp_path / "data")
    write_ct(tmp_path / "data/a")
    with pytest.raises(GepocError, match=r"No usable slices.*not in a class folder 1"):
        build(tmp_path / "data")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.window=lungs", "is not a window"),
        ("data.window=40/-400", "width must be positive"),
        ("data.window=[lung,bone]", "one window or three"),
        ("data.columns.label=x", "need a table"),
        ("data.patient_folder=0", "counts from 1"),
        ("data.pairs=0", "data.pairs"),
        ("cv.folds=2", "cv.folds"),
    ],
)
def test_bad_settings(root, override, message):
    with pytest.raises(GepocError, match=message):
        build(root, override)


def test_an_impossible_instance_number_is_unknown(root):
    path = write_ct(root / "yes/odd", InstanceNumber=1234)
    path.write_bytes(path.read_bytes().replace(b"IS\x04\x001234", b"IS\x04\x001e30"))
    assert listed(build(root)).set_index("path").loc["yes/odd", "instance"] is None


def test_ct_is_known_by_its_units_and_not_by_a_uid(root):
    for path in root.rglob("*.dcm"):
        image = pydicom.dcmread(path)
        del image.SOPInstanceUID
        image.save_as(path)
    assert "window 40/400" in describe(build(root))


@pytest.mark.parametrize(
    ("picture", "mask"),
    [
        ("{n}.png", "{n}_HGE_Seg.png"),
        ("images/{n}.jpg", "masks/{n}.png"),
        ("img{n}.png", "mask{n}.png"),
        ("{n}/image.png", "{n}/mask.png"),
        ("labels/{n}.png", "labels/{n}_seg.png"),
    ],
)
def test_masks_among_pictures_are_no_slices(tmp_path, picture, mask):
    for label, patient, n in product(("no", "yes"), range(3), (1, 2)):
        for name in [picture, mask] if label == "yes" else [picture]:
            path = tmp_path / "data" / label / f"{label}{patient}" / name.format(n=n)
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray((noise(str(path)) % 256).astype("u1")).save(path)
    cohort = build(tmp_path / "data", "data.patient_folder=2")
    assert len(cohort.samples) == 12
    assert cohort.remarks.left_out == {"mask of a picture beside it": 6}
