import gzip
import itertools
import os
import tracemalloc
from collections import Counter

import nibabel
import nrrd
import numpy as np
import pytest
from PIL import ImageDraw

from gepoc import GepocError, predict, read_ct
from gepoc.data.cache import load_inputs
from gepoc.data.cohort.assembly import build_unlabelled
from gepoc.data.formats.registry import read_header
from gepoc.data.preprocessing import Preprocessing
from tests.data.scans import build, listed, overrides, write_classes
from tests.data.volumes import TO_RAS, blob, body, placed, tilted, write_series, write_volume
from tests.support import gepoc, table, tiny

HU = body("one")
STORAGES = list(
    itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3))
)


def seen(path, tmp_path):
    """The model's inputs, and where the slices lie."""
    settings = Preprocessing(windows=[(-600, 1500)], size=24)
    cohort = build_unlabelled([path], settings, tmp_path / "cache")
    return load_inputs(cohort, tmp_path / "cache"), cohort.slices.position.astype(float)


def write_cases(root, template="{label}/case{number}.nii.gz", count=6):
    for number in range(count):
        write_volume(root / template.format(label=("no", "yes")[number % 2], number=number))
    return root


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
@pytest.mark.parametrize("affine", [placed(), tilted(20)], ids=["straight", "tilted"])
def test_all_48_axis_orders_and_flips_equal_the_dicom_series(tmp_path, suffix, affine):
    inputs, positions = seen(write_series(tmp_path / "dicom", HU, affine), tmp_path)
    for number, (order, flips) in enumerate(STORAGES):
        path = write_volume(tmp_path / f"all/{number}{suffix}", HU, affine, order, flips)
        assert np.array_equal(read_ct(path), HU)
    theirs, places = seen(tmp_path / "all", tmp_path)
    assert np.array_equal(theirs, np.concatenate([inputs] * 48))
    assert np.allclose(places, np.tile(positions, 48), atol=0.01)


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image, nibabel.Nifti1Pair])
@pytest.mark.parametrize("dtype", ["<u2", ">i2", "<i4", ">f8"])
def test_nifti_of_any_kind_type_and_scaling(tmp_path, kind, dtype):
    header = kind.header_class(endianness=dtype[0])
    image = kind(
        ((HU.T + 1024) * 2).astype(dtype)[..., None], TO_RAS @ placed(), header, dtype=dtype
    )
    image.header.set_slope_inter(0.5, -1024)
    nibabel.save(image, path := tmp_path / ("a.hdr" if kind is nibabel.Nifti1Pair else "a.nii"))
    assert np.array_equal(read_ct(path), HU)


def test_the_sform_goes_first_and_the_qform_stands_in(tmp_path):
    image, path = nibabel.Nifti1Image(HU.T, None), tmp_path / "a.nii"
    image.set_qform(TO_RAS @ placed() @ np.diag([1, 1, -1, 1]), 1)
    nibabel.save(image, path)
    assert np.array_equal(read_ct(path), HU[::-1])
    image.set_sform(TO_RAS @ placed(), 2)
    nibabel.save(image, path)
    assert np.array_equal(read_ct(path), HU)


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2"])
@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr"])
@pytest.mark.parametrize("space", ["RAS", "right-anterior-superior"])
def test_nrrd_of_any_encoding_and_space(tmp_path, encoding, suffix, space):
    path = write_volume(
        tmp_path / f"a{suffix}", HU, TO_RAS @ placed(), encoding=encoding, space=space
    )
    assert np.array_equal(read_ct(path), HU)


def test_a_detached_file_is_no_archive_and_a_change_to_it_is_seen(tmp_path):
    root = write_cases(tmp_path / "data", "{label}/case{number}.nhdr")
    before = build(root)
    assert before.remarks.left_out == {"voxels of a detached header": 6}
    (root / "no/case0.raw.gz").write_bytes(gzip.compress(HU.tobytes()))
    assert len(set(build(root).slices.digest) - set(before.slices.digest)) == len(HU)


@pytest.mark.parametrize("outside", [-3024, np.nan])
def test_what_lies_outside_the_field_of_view_is_air_as_in_dicom(tmp_path, outside):
    padded = HU.copy()
    padded[:, :, :2] = -3024
    series = write_series(tmp_path / "dicom", padded, PixelPaddingValue=-2000)
    volume = write_volume(tmp_path / "a.nii", np.where(padded == -3024, outside, HU).astype("f4"))
    assert np.array_equal(seen(volume, tmp_path)[0], seen(series, tmp_path)[0])


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ((HU - HU.mean()) / HU.std(), "normalised"),
        ((HU + 1000) / 1200, "normalised"),
        (np.where(HU == -1000, 3, HU * 2 + 500).astype("u2"), "as in MR"),
        (((HU.clip(-160, 240) + 160) * 0.63).astype("u1"), "a windowed scan"),
        (HU + 1024, "lost its intercept"),
        (HU - 1024, "too low"),
    ],
)
def test_values_that_are_not_hu_are_refused(tmp_path, values, cause):
    root = write_cases(tmp_path / "data")
    write_volume(root / "yes/case9.nii.gz", values)
    with pytest.raises(GepocError, match=rf"(?s)check_values=false.*case9.nii.gz: .*{cause}"):
        build(root)
    assert len(build(root, "data.check_values=false").samples) == 42


def test_a_clipped_scan_and_a_crop_without_air_pass(tmp_path):
    for values in (HU.clip(-100, 150), HU[:, 1:] // 10 + 60):
        assert np.array_equal(read_ct(write_volume(tmp_path / "a.nii", values)), values)


@pytest.mark.parametrize("encoding", ["raw", "gzip"])
def test_a_header_that_declares_too_few_voxels_is_refused(tmp_path, encoding):
    path, (slices, rows, columns) = tmp_path / "a.nrrd", HU.shape
    place = {"space": "left-posterior-superior", "space directions": np.eye(3)}
    nrrd.write(str(path), HU.T, place | {"encoding": encoding})
    whole, expected = path.read_bytes(), read_ct(path)
    if encoding == "raw":
        path.write_bytes(whole + b"\n")
        assert np.array_equal(read_ct(path), expected)
    for wrong in ((columns - 1, rows, slices), (columns, rows, slices - 1)):
        sizes = (b"sizes: %d %d %d" % each for each in ((columns, rows, slices), wrong))
        path.write_bytes(whole.replace(*sizes))
        with pytest.raises(GepocError, match="more voxels than its header declares"):
            read_ct(path)


def test_every_unusable_volume_is_named_with_its_cause(tmp_path):
    root = write_cases(tmp_path / "data")
    folder = root / "yes"
    write_volume(folder / "a.nii.gz", np.stack([HU, HU]))
    nibabel.save(nibabel.Nifti1Image(HU.T, None), folder / "b.nii")
    nrrd.write(str(folder / "c.nrrd"), HU.T, {"spacings": [1, 1, 2]})
    for name in ("d.nii", "e.nii.gz", "f.nrrd"):
        os.truncate(write_volume(folder / name), (folder / name).stat().st_size - 6)
    write_volume(folder / "g.nhdr").with_suffix(".raw.gz").unlink()
    huge = nibabel.Nifti1Header()
    huge.set_data_shape((2000, 2000, 2000))
    (folder / "h.nii.gz").write_bytes(gzip.compress(huge.binaryblock))
    nibabel.save(nibabel.AnalyzeImage(HU.T, placed()), folder / "i.hdr")
    (folder / "j.nii.gz").write_bytes(b"")
    causes = [
        *("more than three dimensions", "no orientation", "no orientation"),
        *("truncated", "truncated", "truncated", "g.raw.gz, which is missing"),
        *("too large", "Analyze", "damaged"),
    ]
    with pytest.raises(GepocError) as raised:
        build(root)
    lines = str(raised.value).split("Replace or remove these files:\n")[1].splitlines()
    assert [cause in line for cause, line in zip(causes, lines, strict=True)] == [True] * 10


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize("name", ["case1_mask.nii.gz", "tumour.nrrd", "liver.nii"])
def test_a_mask_among_the_images_is_no_scan(tmp_path, name, dtype):
    root = write_cases(tmp_path / "data")
    write_volume(root / "yes" / name, (blob([3]) + blob([4], 2)).astype(dtype))
    write_volume(root / "no" / name, blob([]).astype(dtype))
    # Neither a name nor an empty first slice makes a scan a mask.
    write_volume(root / "yes/case7_masked.nii.gz", np.concatenate([0 * HU[:1], HU[1:]]))
    cohort = build(root)
    assert (len(cohort.samples), cohort.remarks.left_out) == (42, {"mask": 2})


@pytest.mark.parametrize("others", [[], ["data.pairs=4"], ["data.pairs=30"]])
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_each_volume_is_decompressed_once(tmp_path, monkeypatch, suffix, others):
    root, hu = tmp_path / "data", body("", (20, 32, 32))
    for number in range(6):
        hu = body(number, hu.shape)
        hu[-3:] = -1000  # blank slices make a draw go on
        write_volume(root / ("no", "yes")[number % 2] / f"case{number}{suffix}", hu)
    amounts, read = Counter(), gzip.GzipFile.read

    def counted(file, *size):
        amounts[file.name] += len(content := read(file, *size))
        return content

    monkeypatch.setattr(gzip.GzipFile, "read", counted)
    read_header(root / f"no/case0{suffix}")
    assert 0 < amounts.total() < hu.nbytes / 10
    amounts.clear()
    for _ in range(2):
        cohort = build(root, *others)
        for each in filter(None, (cohort, cohort.undrawn)):
            load_inputs(each, tmp_path / "cache")
    assert [round(amount / hu.nbytes, 0) for amount in amounts.values()] == [1] * 6


def test_memory_does_not_grow_with_the_volumes(tmp_path):
    peaks, shape = [], (4, 384, 384)
    for count in (6, 6, 24):  # the first pays for the imports
        root = tmp_path / f"{len(peaks)}/data"
        for number in range(count):
            write_volume(root / f"{number % 2}/case{number}.nii", body(number, shape))
        tracemalloc.start()
        build(root)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < body(0, shape).nbytes


@pytest.mark.parametrize(
    ("template", "scans", "first"),
    [
        ("imagesTr/liver_{n}", [""], "liver_0"),
        ("imagesTr/liver_{n:03}_{scan}", ["0000", "0001"], "liver_000"),
        ("ct_{n:04}", [""], "ct_0000"),
        ("kits/case_{n:05}/imaging", [""], "case_00000"),
        ("s{n:04}/ct", [""], "s0000"),
        ("CT-{label}/study_{n:04}", [""], "study_0000"),
        ("{label}/{n}", [""], "0"),
        ("LUNG1-{n:03}", [""], "LUNG1-000"),
        ("TCGA-0{site}-{n:04}", [""], "TCGA-00-0000"),
        ("site{site}/{n}", [""], "0"),
        ("sub-{n:02}/ses-{scan}/anat/sub-{n:02}_ses-{scan}_ct", ["1", "2"], "sub-00"),
        ("train/train_{n}/train_{n}_{scan}/train_{n}_{scan}_1", ["a", "b"], "train_0"),
        ("LIV{n:03}_{scan}", ["arterial", "2020-01-05", "scan2", "1", "again"], "LIV000"),
        ("{label}/{name}/{scan}", ["1", "2"], "a"),
        ("{label}/{name}_{scan}", ["baseline", "followup"], "a"),
        ("{scan}/p{n}", ["before", "after"], "p0"),
        ("scan_{n}_{scan}", ["1", "2"], "scan_0"),
    ],
)
def test_the_patient_of_a_volume_is_read_from_its_path(tmp_path, template, scans, first):
    owners = {}
    for n, scan in itertools.product(range(14), scans):
        path = template.format(n=n, scan=scan, label=n % 2, site=n % 7, name=chr(97 + n)) + ".nii"
        owners[write_volume(tmp_path / "data" / path, HU[:1] + len(owners)).as_posix()] = n
    settings = Preprocessing(windows=[(40, 400)], size=8)
    found = build_unlabelled([tmp_path / "data"], settings, tmp_path / "cache").table()
    pairs = {(owners[f"{tmp_path}/data/{row.path}"], row.patient) for row in found.itertuples()}
    assert len(pairs) == found["patient"].nunique() == 14
    assert (0, first) in pairs


def test_volumes_of_one_name_share_a_part_unless_told_otherwise(tmp_path):
    for label, number in itertools.product(("no", "yes"), range(4)):
        write_volume(tmp_path / f"data/{label}/{number}.nii.gz")
    cohort = build(tmp_path / "data")
    assert listed(cohort).groupby("patient")["part"].nunique().tolist() == [1] * 4
    assert "8 volumes are of 4 patients" in cohort.remarks.warnings[0]
    assert "4 of those patients have volumes in several classes" in cohort.remarks.warnings[1]
    assert build(tmp_path / "data", "data.check_patients=false").samples.patient_count == 8


def test_a_volume_beside_dicom_is_that_patients_and_a_copy_counts_once(tmp_path):
    root = write_classes(tmp_path / "data")
    write_series(root / "yes/a/dicom", HU, PatientID="A")
    before = listed(build(root))
    write_volume(root / "yes/a/ct.nii.gz", HU[:, ::-1, ::-1])
    assert listed(build(root)).equals(before)
    write_volume(root / "yes/a/followup.nii.gz", None, placed(corner=(0, 0, 0)))
    assert Counter(build(root).samples.patient)["A"] == 12


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        ("path", "imagesTr/liver_{}_0000.nii.gz"),
        ("file name", "liver_{}_0000.nii.gz"),
        ("file", "liver_{}_0000"),
        ("case_id", "liver_{}"),
        ("ID", "liver_{}"),
        ("patient", "liver_{}"),
        ("patient", "liver_{}_0000"),
        ("series", "liver_{}"),
    ],
)
def test_a_table_names_volumes_in_any_usual_way(tmp_path, column, cell):
    root = write_cases(tmp_path / "data", "imagesTr/liver_{number}_0000.nii.gz")
    for number in range(6):
        write_volume(root / f"labelsTr/liver_{number}.nii.gz", blob([1]))
    rows = [f"{cell.format(number)},{number % 2}" for number in range(6)]
    (root / "labels.csv").write_text("\n".join([f"{column},label", *rows]))
    found = listed(build(root, "data.labels=labels.csv")).groupby("path")
    assert found["label"].agg("".join).tolist() == ["000000", "111111"] * 3
    assert found["part"].nunique().max() == 1


def test_one_volume_under_two_patients_stays_in_one_part(tmp_path):
    root = write_cases(tmp_path / "data", "v{number}.nii")
    rows = [f"v{n},{n}{half},{n % 2},{s}" for n in range(6) for half, s in ("a1", "b2")]
    (root / "labels.csv").write_text("\n".join(["path,patient,label,slice", *rows]))
    assert build(root, "data.labels=labels.csv").samples.patient_count == 6


def test_slice_numbers_count_from_the_feet_and_the_sheet_shows_them(tmp_path, monkeypatch, capsys):
    root = tmp_path / "data"
    for number in range(3):
        hu = body(number)
        hu[1:3, 5:7] = 900
        write_volume(root / f"case{number}.nii.gz", hu, flips=(1, 1, (-1) ** number))
    (root / "t.csv").write_text("case,label,slices\ncase0,yes,2-3\ncase1,yes,2-3\ncase2,yes,2-3")
    others = ["data.labels=t.csv", "data.outside_range=no", "data.window=800/400"]
    cohort = build(root, *others, "data.check_values=false")
    is_bright = load_inputs(cohort, tmp_path / "cache").any(axis=(1, 2, 3))
    assert is_bright.tolist() == (cohort.samples.label == "yes").tolist()

    captions = []
    monkeypatch.setattr(
        ImageDraw.ImageDraw, "text", lambda _, __, text, *___: captions.append(text)
    )
    gepoc("inspect", *overrides(root, *others[:2]))
    assert captions[-2:] == ["14: slice 2 from the feet", "15: slice 3 from the feet"]
    assert "counted from 1 at the foot end" in capsys.readouterr().out


def test_every_command_takes_volumes_as_it_takes_dicom(phantoms, reference_run, tmp_path, capsys):
    root, run = tmp_path / "data", tmp_path / "run"
    for folder in phantoms.glob("*/*"):
        hu = np.concatenate([read_ct(path) for path in sorted(folder.iterdir())])
        path = root / f"{folder.relative_to(phantoms)}.nii.gz"
        write_volume(path, hu, placed((5, 1, 1)), (2, 0, 1), (-1, 1, -1))
    gepoc("train", *tiny(root, run))
    ours, theirs = (table(each / "predictions.csv") for each in (run, reference_run))
    assert ours.drop(columns=["path", "frame"]).equals(theirs.drop(columns=["path", "frame"]))

    scored = predict(run, path)
    assert (scored.slices["instance"].tolist(), len(scored.patients)) == ([1, 2], 1)
    gepoc(
        "evaluate",
        run,
        f"data.root={write_cases(tmp_path / 'other')}",
        f"data.rename={{no:{ours['label'].max()},yes:appendicitis}}",
    )
    assert len(table(next(run.glob("external/*.csv")))) == 36
    gepoc("convert", *tiny(root, tmp_path / "png"))
    assert table(tmp_path / "png/labels.csv").groupby("patient").size().tolist() == [2] * 24


@pytest.mark.parametrize("patient", ["STS_001", "STS_002"])
def test_the_sarcoma_volumes_equal_their_dicom(real_data, tmp_path, patient):
    folder = real_data / "volumes/sarcoma" / patient
    ours, theirs = (seen(folder / name, tmp_path) for name in ("CT_image.nii.gz", "dicom"))
    assert np.array_equal(ours[0], theirs[0])
    assert np.allclose(ours[1], theirs[1], atol=0.01)


def test_the_chest_volume_has_its_spine_at_the_bottom(real_data):
    hu = read_ct(real_data / "volumes/chest_nrrd/CTChest4.nrrd")
    bone = (hu[10:25, :, 58:70] > 200).sum(axis=(0, 2))
    assert hu.shape == (34, 128, 128)
    assert bone[64:].sum() > 2 * bone[:64].sum()


def test_a_volume_and_its_dicom_are_one_person_though_only_its_filling_became_air(tmp_path):
    root, scans = tmp_path / "data", [body(n) for n in range(8)]
    scans[0][:, :2, :2] = -2048  # as GE leaves it, whatever its padding tag says
    for n, hu in enumerate(scans):
        write_series(root / ("no", "yes")[n % 2] / str(n), hu, PatientID=f"p{n}")
    write_volume(root / "no/case_1.nii.gz", scans[0])
    found = listed(build(root))
    assert found["patient"].nunique() == 9 and found["person"].nunique() == 8
