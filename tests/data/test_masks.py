import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gepoc import GepocError
from gepoc.data.cohort.assembly import build_cohort
from gepoc.data.formats.voxels import Voxels
from tests.data.scans import build, configure, item, listed
from tests.data.test_volumes import STORAGES
from tests.data.volumes import (
    TO_RAS,
    blob,
    body,
    placed,
    rectangle,
    tilted,
    write_rtstruct,
    write_seg,
    write_series,
    write_volume,
)
from tests.support import gepoc, results, tiny

BLOB_AREA = 3 * 0.8 * 4 * 0.5


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def marked(root, *others, masks=".", label="positive"):
    """For each scan, its slices of that label, counted from 0 at the feet."""
    config = configure(root, f"data.masks={masks}", *others)
    found = listed(build_cohort(config.data, None, 0, config.cache_dir))
    scans = [own.sort_values("position") for _, own in found.groupby("scan", sort=False)]
    return [np.flatnonzero(own["label"] == label).tolist() for own in scans]


def is_of_area(root, area, *others):
    """Whether the largest that is marked on a slice is this, to a hundredth of a mm²."""
    with pytest.raises(GepocError, match="Two or more classes are needed; found negative"):
        marked(root, f"data.mask_area={area + 0.01:.2f}", *others)
    return any(marked(root, f"data.mask_area={area - 0.01:.2f}", *others))


@pytest.mark.parametrize(
    ("scan", "mask", "masks"),
    [
        ("imagesTr/liver_{}.nii.gz", "labelsTr/liver_{}.nii.gz", "labelsTr"),
        ("imagesTr/liver_{:03}_0000.nii.gz", "labelsTr/liver_{:03}.nii.gz", "labelsTr"),
        ("case_{:05}/imaging.nii.gz", "case_{:05}/segmentation.nii.gz", "segmentation.nii.gz"),
        ("s{:04}/ct.nii.gz", "s{:04}/segmentations/liver.nii.gz", "segmentations"),
        ("batch1/volume-{}.nii", "segmentations/segmentation-{}.nii", "."),
        ("img/img{:04}.nii.gz", "label/label{:04}.nii.gz", "label"),
        ("p{}.nrrd", "p{}-label.nrrd", "*-label.nrrd"),
        ("p{}_ct.nii", "masks/tumour_p{:02}.nii", "masks/*.nii"),
        ("{}.nii", "../drawn/rater1/{}/lesion_1.nii", "../drawn"),
        ("p1/scan{}.nii", "p1/scan{}_mask.nii", "."),
        ("p{}/dicom", "masks/p{}.nii", "masks"),
        ("p{}/study/dicom", "p{}/liver.nii", "*/liver.nii"),
    ],
)
def test_masks_find_their_scans_although_all_share_one_grid(root, scan, mask, masks):
    cases = {1: [1], 10: [2, 3], 11: [], 2: [5]}
    for number, slices in cases.items():
        if scan.endswith("dicom"):
            write_series(root / scan.format(number), body(number), PatientID=f"ID{7 - number}")
        else:
            write_volume(root / scan.format(number))
        write_volume(root / mask.format(number), blob(slices))
    assert marked(root, masks=masks) == [cases[n] for n in sorted(cases, key=scan.format)]


@given(
    storage=st.sampled_from(STORAGES),
    slices=st.sets(st.integers(0, 5), min_size=1, max_size=5),
    finer=st.tuples(*[st.integers(1, 3)] * 3),
    crop=st.booleans(),
    affine=st.sampled_from([placed(), tilted(-25)]),
    suffix=st.sampled_from([".nii.gz", ".nrrd"]),
)
def test_a_mask_is_matched_by_its_place(
    tmp_path_factory, storage, slices, finer, crop, affine, suffix
):
    root, mask, finer = tmp_path_factory.mktemp("masks") / "data", blob(slices), np.array(finer)
    write_series(root / "a", body("a"), affine)
    # A tilted stack that is resampled along the table shifts within each slice.
    finer[0] = finer[0] if affine[2, 1] == 0 else 1
    mask, start = np.kron(mask, np.ones(finer, "u1")), np.zeros(3)
    if crop:
        start, end = np.argwhere(mask).min(axis=0), np.argwhere(mask).max(axis=0) + 1
        mask = np.pad(mask[tuple(map(slice, start, end))], ((0, 0), (1, 1), (1, 1)))
        start -= [0, 1, 1]
    resampled = np.diag([*1 / finer[::-1], 1])
    resampled[:3, 3] = ((start + 0.5) / finer - 0.5)[::-1]
    write_volume(root / f"a/mask{suffix}", mask, affine @ resampled, *storage)
    assert marked(root) == [sorted(slices)]
    assert is_of_area(root, BLOB_AREA)


def test_a_coarser_mask_marks_every_slice_that_it_covers_and_a_finer_loses_nothing(root):
    write_volume(root / "a.nii")
    coarse = placed((5, 0.8, 0.5), (-20, -30, 101.25))
    write_volume(root / "a_mask.nii", blob([1], shape=(3, 12, 16)), coarse)
    assert marked(root) == [[2, 3]]
    write_volume(root / "a_mask.nii", blob([7], shape=(26, 12, 16)), placed((0.5, 0.8, 0.5)))
    assert marked(root) == [[1]]


@pytest.mark.parametrize("step", [0.7, 1, 1.5, 2])
def test_a_resampled_mask_does_not_spill_onto_the_next_slice(root, step):
    write_volume(root / "a.nii")
    nearest = np.rint(np.arange(0, 12.6, step) / 2.5).astype(int)
    write_volume(root / "a_mask.nii", blob([2, 3])[nearest], placed((step, 0.8, 0.5)))
    assert marked(root) == [[2, 3]]


@pytest.mark.parametrize(
    ("mask", "affine", "cause"),
    [
        (blob([2]), placed(corner=(-20, -30, 102.5)), "edges are up to 2.5 mm"),
        (blob([2]), placed((1, 0.8, 0.5)), "edges are up to 7.5 mm"),
        (blob([2]), TO_RAS @ placed(), "wholly outside"),
        (blob([]), np.eye(4), "wholly outside"),
        (blob([1, 2])[:3], placed(corner=(-20, -30, 110)), "1.25 mm outside"),
    ],
)
def test_a_mask_that_does_not_fit_is_an_error(root, mask, affine, cause):
    write_volume(root / "a.nii")
    write_volume(root / "a_mask.nii", mask, affine)
    with pytest.raises(GepocError, match=f"a_mask.nii does not fit a.nii: .*{cause}"):
        marked(root)


def test_a_scan_without_a_mask_is_never_silently_negative(root):
    write_volume(root / "a1.nii"), write_volume(root / "a2.nii")
    write_volume(root / "a1_mask.nii", blob([2]))
    with pytest.raises(GepocError, match=r"(?s)no mask.*data.unmasked=negative.*\n    a2.nii$"):
        marked(root)
    assert marked(root, "data.unmasked=negative") == [[2], []]
    assert marked(root, "data.unmasked=skip") == [[2]]
    write_volume(root / "b2_mask.nii", blob([2]))
    with pytest.raises(GepocError, match=r"(?s)No scan was found.*b2_mask.nii"):
        marked(root, "data.unmasked=negative")


def test_a_damaged_mask_does_not_make_its_scan_negative(root):
    for name in ("a1", "a2"):
        write_volume(root / f"images/{name}.nii")
        path = write_volume(root.parent / f"masks/{name}.nii.gz", blob([2]))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(GepocError, match=r"masks/a2.nii.gz: truncated"):
        marked(root, "data.unmasked=negative", masks="../masks")


def test_a_mask_that_is_not_understood_does_not_make_its_scan_negative(root):
    for name in ("a1", "a2", "a3"):
        write_volume(root / f"{name}.nii")
    write_volume(root.parent / "masks/a1.nii", blob([2]))
    write_volume(root.parent / "masks/a2.nii", blob([2]).astype("i2") - 1)
    (root.parent / "masks/a3.mha").write_text("ObjectType = Image")
    with pytest.raises(GepocError, match=r"narrower pattern:\n +masks/a2.nii\n +masks/a3.mha"):
        marked(root, "data.unmasked=negative", masks="../masks")


def test_segments_are_chosen_by_value(root):
    write_volume(root / "a1.nii"), write_volume(root / "a2.nii")
    write_volume(root / "a1_seg.nii", (blob([1, 2]) + blob([2, 3], 2)).astype("f4"))
    write_volume(root / "a2_seg.nii", blob([4]))
    with pytest.raises(GepocError, match=r"1 in 2, 2 in 1, 3 in 1.*data.segments=all"):
        marked(root)
    assert marked(root, "data.segments=2") == [[3], []]
    assert marked(root, "data.segments=[2,3]") == [[2, 3], []]
    assert marked(root, "data.segments=all") == [[1, 2, 3], [4]]
    with pytest.raises(GepocError, match=r"No mask has data\.segments=4"):
        marked(root, "data.segments=[2,4]")


def test_a_folder_of_masks_is_chosen_from_by_name_and_overlaps_count_once(root):
    write_volume(root / "s1/ct.nii"), write_volume(root / "s2/ct.nii")
    for name, slices in {
        "kidney_left": [1, 2],
        "kidney_right": [2, 3],
        "kidney": [],
        "rib_1": [5],
    }.items():
        write_volume(root / f"s1/segmentations/{name}.nii.gz", blob(slices))
        write_volume(root / f"s2/s2_{name}_mask.nii.gz", blob(slices[:1]))
    assert marked(root, "data.segments=kidney_left") == [[1, 2], [1]]
    assert marked(root, "data.segments=[kidney,rib_1]") == [[5], [5]]
    assert marked(root, "data.segments=kidney_*") == [[1, 2, 3], [1, 2]]
    assert is_of_area(root, BLOB_AREA, "data.segments=kidney_*")
    (root / "s2/s2_rib_1_mask.nii.gz").unlink()
    with pytest.raises(GepocError, match=r"s2/ct.nii, whose masks hold kidney, kidney left"):
        marked(root, "data.segments=rib_1")


def test_probabilities_count_from_a_half_and_blended_labels_are_refused(root):
    write_volume(root / "a.nii")
    write_volume(root / "a_mask.nii", blob([1]) * 0.4 + blob([2]) * 0.6)
    assert marked(root) == [[2]]
    write_volume(root / "a_mask.nii", blob([1]) * 1.5 + blob([2]) * 2)
    with pytest.raises(GepocError, match="nearest neighbours"):
        marked(root)


@pytest.mark.parametrize("is_old", [False, True])
def test_slicers_segments_may_overlap_in_layers(root, is_old):
    import nrrd

    write_volume(root / "a.nrrd")
    header = nrrd.read_header(str(root / "a.nrrd"))
    fields = {"Segment0_Name": "Leber", "Segment1_Name": "L@sion 2"}
    if not is_old:
        fields |= {"Segment0_Layer": "1", "Segment1_Layer": "0", "Segment1_LabelValue": "7"}
    layers = [blob([1, 2, 3]), blob([2])] if is_old else [blob([2], 7), blob([1, 2, 3])]
    fields |= {key: header[key] for key in ("space", "space origin")}
    fields["space directions"] = np.vstack([[np.nan] * 3, header["space directions"]])
    nrrd.write(str(path := root / "Segmentation.seg.nrrd"), np.array([a.T for a in layers]), fields)
    path.write_bytes(path.read_bytes().replace(b"L@sion", "Läsion".encode(), 1))
    assert marked(root, "data.segments=leber") == [[1, 2, 3]]
    assert marked(root, "data.segments=Läsion 2") == [[2]]


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_dicom_seg(root, kind):
    write_series(root / "a", body("a"))
    liver, tumour = blob([0, 4]), blob([2, 3])
    if kind == "FRACTIONAL":
        liver, tumour = liver * 128, tumour * 255 + blob([5], 127)
    write_seg(root / "seg.dcm", {"Liver": liver, "Tumour": tumour}, kind)
    assert marked(root, "data.segments=liver") == [[0, 4]]
    assert marked(root, "data.segments=2") == [[2, 3]]
    assert is_of_area(root, BLOB_AREA, "data.segments=2")


def test_a_seg_of_overlapping_slices_marks_only_its_own(root):
    write_series(root / "a", body("a"), SliceThickness=6)
    write_seg(root / "seg.dcm", {"Nodule": blob([2])}, measures={"SliceThickness": 6})
    assert marked(root) == [[2]]


@pytest.mark.parametrize("affine", [placed(), tilted(20), placed() @ np.diag([-1, -1, 1, 1])])
@pytest.mark.parametrize("name", ["dicom", "ct.nii"])
def test_rtstruct_with_a_hole_on_any_scan(root, affine, name):
    (write_series if name == "dicom" else write_volume)(root / name, body("a"), affine)
    ring = [rectangle(1, affine=affine), rectangle(1, (5, 6), (9, 11), affine)]
    speck = rectangle(4, (5.1, 5.3), (5.1, 5.3), affine)
    whole = [rectangle(n, (0, 12), (0, 16), affine) for n in range(6)]
    write_rtstruct(root / "rs.dcm", {"BODY": whole, "GTV-1": [*ring, speck], "GTV-2": []})
    with pytest.raises(GepocError, match=r"BODY \(1\) in 1, GTV-1 \(2\) in 1"):
        marked(root)
    assert marked(root, "data.segments=gtv*") == [[1, 4]]
    assert is_of_area(root, BLOB_AREA * 10 / 12, "data.segments=gtv*")


@pytest.mark.parametrize(
    ("at", "cause"), [(1.5, "from the nearest slice"), (6, "outside the scan")]
)
def test_a_contour_off_the_slices_is_an_error(root, at, cause):
    write_series(root / "a", body("a"))
    write_rtstruct(root / "rs.dcm", {"GTV": [rectangle(2), rectangle(at)]})
    with pytest.raises(GepocError, match=f"rs.dcm does not fit the series of a/1.dcm: .*{cause}"):
        marked(root)


def test_a_structure_under_another_name_is_not_taken_for_absent(root):
    for patient, name in (("A", "GTV"), ("B", "Tumor")):
        write_series(root / patient, body(patient), PatientID=patient)
        write_rtstruct(root / f"rs/{name}.dcm", {name: [rectangle(len(name))]}, PatientID=patient)
    with pytest.raises(GepocError, match="Choose the finding"):
        marked(root)
    with pytest.raises(GepocError, match=r"B/1.dcm, whose masks hold Tumor \(1\)"):
        marked(root, "data.segments=GTV")
    assert marked(root, "data.segments=[GTV,tumor]") == [[3], [5]]


def test_two_scans_on_one_grid_are_told_apart_or_refused(root):
    for phase in ("arterial", "venous"):
        write_volume(root / f"p1/{phase}.nii")
    write_volume(root / "p1/chest.nii", None, placed(corner=(0, 0, 500)))
    mask = write_volume(root / "p1/mask.nii", blob([2]))
    with pytest.raises(GepocError, match=r"p1/mask.nii: p1/arterial.nii or p1/venous.nii$"):
        marked(root, "data.unmasked=skip")
    (root / "scans.csv").write_text("path\np1/venous.nii")
    assert marked(root, "data.labels=scans.csv") == [[2]]
    mask.rename(root / "p1/venous_mask.nii")
    assert marked(root, "data.unmasked=negative") == [[], [], [2]]


@pytest.mark.parametrize("name", ["p{}/arterial.nii", "liver_000{}.nii"])
def test_the_mask_of_an_absent_patient_goes_to_nobody_else(root, name):
    for number in (1, 2):
        affine = placed(corner=(0, 0, 100 * number))
        write_volume(root / "images" / name.format(number), None, affine)
        write_volume(root / "masks" / name.format(number), blob([number]), affine)
    write_volume(root / "masks" / name.format(3), blob([5]), affine)
    assert marked(root) == [[1], [2]]


def test_a_seg_goes_to_the_series_that_it_cites(root):
    for number in (1, 2):
        uids = {"SeriesInstanceUID": f"1.{number}", "StudyInstanceUID": f"2.{number}"}
        write_series(root / str(number), body(number), **uids)
    cited = [item(SeriesInstanceUID="1.2")]
    write_seg(root / "1/seg.dcm", {"Mass": blob([3])}, ReferencedSeriesSequence=cited)
    assert marked(root, "data.unmasked=negative") == [[], [3]]


def test_a_table_gives_patients_or_classes_beside_the_masks(root):
    for number, slices in enumerate([[1], [2, 3], [], None]):
        write_volume(root / f"v{number}.nii")
        if slices is not None:
            write_volume(root / f"v{number}_mask.nii", blob(slices))
    table = root / "t.csv"
    table.write_text("file,patient\nv0,A\nv1,A\nv2,B")
    config = configure(root, "data.masks=.", "data.labels=t.csv")
    found = listed(build_cohort(config.data, None, 0, config.cache_dir))
    assert found.groupby(["patient", "label"]).size().tolist() == [9, 3, 6]

    table.write_text("case,label\nv0,benign\nv1,malignant\nv2,normal\nv3,normal")
    assert marked(root, "data.labels=t.csv", label="malignant") == [[], [0, 1], [], []]
    others = marked(root, "data.labels=t.csv", "data.outside_range=normal", label="normal")
    assert list(map(len, others)) == [5, 4, 6, 6]
    table.write_text("case,label\nv0,0\nv1,1\nv2,1")
    with pytest.raises(GepocError, match=r"(?s)no mask marks it.*v2.nii: 1"):
        marked(root, "data.labels=t.csv")
    assert marked(root, "data.labels=t.csv", "data.unmasked=skip", label="0") == [[0], []]


def test_areas_are_remembered_until_a_mask_changes(root, monkeypatch):
    write_volume(root / "a.nii")
    write_volume(root / "a_mask.nii", blob([1]))
    assert marked(root) == [[1]]
    with monkeypatch.context() as patch:
        patch.delattr(Voxels, "planes")
        assert marked(root) == [[1]]
    write_volume(root / "a_mask.nii", blob([4]))
    assert marked(root) == [[4]]


def test_a_pattern_that_finds_no_mask_says_what_there_is(root):
    write_volume(root / "a.nii"), write_volume(root / "a_seg.nii", blob([1]))
    with pytest.raises(GepocError, match=r"names no NIfTI.*such as a_seg.nii"):
        marked(root, masks="*_mask.nii")


def test_training_on_masks(root, tmp_path):
    for number in range(8):
        write_volume(root / f"imagesTr/c_{number}.nii.gz")
        write_volume(root / f"labelsTr/c_{number}.nii.gz", blob([2, 3]))
    named = "data.rename={positive:appendicitis,negative:normal}"
    gepoc("train", *tiny(root / "imagesTr", tmp_path / "run"), f"data.masks={root}/labelsTr", named)
    assert results(tmp_path / "run")["classes"] == ["normal", "appendicitis"]
    assert build(root, "data.masks=labelsTr").is_focal


def test_the_sarcoma_contours_and_masks_mark_the_same_slices(real_data, root):
    shutil.copytree(real_data / "volumes/sarcoma", root)
    by_contours = marked(root, masks="RS.dcm")
    assert list(map(len, by_contours)) == [31, 16]
    assert marked(root, masks="CT_mask.nii.gz") == by_contours
    for area in (300, 1500):
        both = [marked(root, f"data.mask_area={area}", masks=m) for m in ("RS.dcm", "*_mask*")]
        assert both[0] == both[1] != by_contours


@pytest.mark.parametrize(
    ("seg", "nrrd"),
    [("liver.dcm", "liver_seg.nrrd"), ("partial_overlaps.dcm", "partial_overlaps-?.nrrd")],
)
def test_the_liver_seg_marks_as_many_pixels_as_its_nrrd(real_data, tmp_path, seg, nrrd):
    import nrrd as pynrrd

    root = shutil.copytree(real_data / "volumes/liver_seg", tmp_path / "data")
    layers = [pynrrd.read(str(path))[0] for path in root.glob(nrrd)]
    areas = np.any(layers, axis=0).sum(axis=(0, 1)) * 0.810547**2
    for masks in (seg, nrrd):
        for area in (np.sort(areas)[1] + 0.3, np.sort(areas)[1] - 0.3):
            found = marked(root, "data.segments=all", f"data.mask_area={area}", masks=masks)
            assert found == [np.flatnonzero(areas > area).tolist()]


def test_slicers_real_layers_agree_with_its_single_layer(real_data, root):
    shutil.copytree(real_data / "volumes/chest_nrrd", root)
    plain, layered = "Segmentation.seg.nrrd", "SegmentationOverlapping.seg.nrrd"
    lung = marked(root, "data.segments=right lung", masks=plain)
    assert marked(root, "data.segments=right lung", masks=layered) == lung
    assert marked(root, "data.segments=overlapping sphere", masks=layered) != lung


def write_cited(root, patient, series, marks=None, cites=None):
    """A series with a frame of reference of its own, and a SEG that cites it or another."""
    uids = {"PatientID": f"p{patient}", "StudyInstanceUID": f"1.{patient}"}
    own, cited = (f"1.{patient}.{number}" for number in (series, cites or series))
    if not cites:
        hu = body((patient, series))
        write_series(root / own, hu, SeriesInstanceUID=own, FrameOfReferenceUID=f"{own}.1", **uids)
    if marks:
        citing = {"ReferencedSeriesSequence": [item(SeriesInstanceUID=cited)]}
        segments = {"tumour": blob(marks)}
        write_seg(
            root / f"{cited}.dcm", segments, FrameOfReferenceUID=f"{cited}.1", **citing | uids
        )


def test_a_mask_that_was_drawn_on_another_scan_of_the_patient_marks_nothing(root):
    write_cited(root, 1, 1, marks=[1])
    write_cited(root, 1, 1, marks=[3, 4], cites=2)
    assert marked(root) == [[1]]


def test_masks_whose_uids_were_all_changed_go_by_the_patient_with_a_warning(root):
    write_cited(root, 1, 1)
    write_cited(root, 1, 1, marks=[3, 4], cites=2)
    config = configure(root, "data.masks=.")
    warnings = build_cohort(config.data, None, 0, config.cache_dir).remarks.warnings
    assert marked(root) == [[3, 4]] and "another frame of reference" in " ".join(warnings)


def test_another_reconstruction_of_a_marked_study_is_no_control(root):
    write_cited(root, 1, 1, marks=[1])
    write_cited(root, 1, 2)
    write_cited(root, 2, 1)
    assert marked(root, "data.unmasked=negative") == [[1], []]


@pytest.mark.parametrize(
    ("scan", "own", "stray"),
    [
        ("p{n}_baseline", "p{n}_baseline", "p1_followup"),
        ("p{n}_venous", "p{n}_venous_mask", "p1_arterial_mask"),
        ("{n}", "{n}_1", "9_1"),
    ],
)
def test_a_mask_whose_scan_is_absent_goes_to_no_other(root, scan, own, stray):
    for n in (1, 2, 3):
        write_volume(root / f"images/{scan.format(n=n)}.nii.gz")
        write_volume(root / f"masks/{own.format(n=n)}.nii.gz", blob([1]))
    write_volume(root / f"masks/{stray}.nii.gz", blob([3, 4]))
    assert marked(root, "data.segments=1", masks="masks") == [[1]] * 3


@pytest.mark.parametrize("name", ["seg1_{n:03}", "2021030{day}_{n:03}"])
def test_a_number_before_the_patients_does_not_take_their_masks(root, name):
    for n in (1, 2, 11, 12):
        write_volume(root / f"images/{n:03}.nii.gz")
        if n > 10:
            write_volume(root / f"masks/{name.format(n=n, day=n - 10)}.nii.gz", blob([1]))
    settings = "data.segments=1", "data.unmasked=negative"
    assert marked(root, *settings, masks="masks") == [[], [], [1], [1]]


def test_a_patients_only_mask_that_cites_another_scan_is_named_with_the_cause(root):
    write_cited(root, 1, 1, marks=[1])
    write_cited(root, 2, 1)
    write_cited(root, 2, 1, marks=[3], cites=2)
    with pytest.raises(GepocError, match=r"1\.2\.2\.dcm cites another frame of reference"):
        marked(root, "data.unmasked=negative")


def test_words_within_the_names_of_folders_are_no_visits(root):
    write_volume(root / "pre_processed/p1.nii.gz")
    write_volume(root / "masks_post_review/p1.nii.gz", blob([1]))
    assert marked(root, masks="masks_post_review") == [[1]]
