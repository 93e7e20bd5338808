"""Values that cannot be HU, pictures that hold HU, and slices with nothing to see."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gepoc import GepocError, read_ct
from gepoc.data.cache import load_inputs
from gepoc.data.cohort.assembly import build_unlabelled
from gepoc.data.preprocessing import Preprocessing
from tests.data.scans import build, listed, noise, write_classes, write_ct


def head(seed=0):
    """Brain, skull and scalp in air, in HU."""
    radius = np.hypot(*np.ogrid[-32:32, -32:32])
    random = np.random.default_rng(seed)
    skull = random.uniform(400, 1600, radius.shape)
    layers = np.select([radius < 20, radius < 23, radius < 25], [30, skull, -80], -1000)
    return random.normal(layers, 6).astype("i2")


# Each gives the stored values and the tags of a file that is wrong about these HU.
FAULTS = {
    "12 signed bits as unsigned": lambda hu: (hu.view("u2") & 0xFFF, {"BitsStored": 12}),
    "16 signed bits as unsigned": lambda hu: (hu.view("u2"), {}),
    "intercept lost": lambda hu: ((hu + 1024).clip(0).astype("u2"), {}),
    "intercept of 32768 lost": lambda hu: (hu.view("u2") ^ 0x8000, {}),
    "intercept twice": lambda hu: (hu, {"RescaleIntercept": -1024}),
    "intercept's sign lost": lambda hu: (hu + 1024, {"RescaleIntercept": 1024}),
    "slope wrong": lambda hu: (hu + 1024, {"RescaleSlope": 2, "RescaleIntercept": -1024}),
    "windowed": lambda hu: ((hu * 3).clip(0, 255).astype("u2"), {}),
}


def write_wrong(path, fault, hu):
    stored, tags = FAULTS[fault](hu)
    return write_ct(path, stored, **{"RescaleIntercept": 0} | tags)


@pytest.mark.parametrize("fault", FAULTS)
def test_values_that_cannot_be_hu_are_listed_unless_asked_for(root, fault):
    paths = [write_wrong(root / f"yes/bad{n}", fault, head(n)) for n in range(2)]
    for _ in ("decoded", "remembered"):
        with pytest.raises(GepocError, match=r"(?s)cannot be Hounsfield.*yes/bad0: .*yes/bad1: "):
            build(root)
    assert len(listed(build(root, "data.check_values=false"))) == 14
    with pytest.raises(GepocError, match="bad0: "):
        read_ct(paths[0])
    assert read_ct(paths[0], check_values=False).shape == (1, 64, 64)
    with pytest.raises(GepocError, match="bad0: "):
        build_unlabelled(paths, Preprocessing(windows=[(40, 400)], size=8), root.parent / "cache")


def test_a_lost_intercept_shows_in_a_crop_and_beside_declared_padding(tmp_path):
    padded = head() + 1024
    padded[:8] = -2000
    for stored in (head()[20:44, 20:44] + 1024, padded):
        with pytest.raises(GepocError, match="intercept or offset is lost"):
            read_ct(write_ct(tmp_path / "a", stored, RescaleIntercept=0, PixelPaddingValue=-2000))


def test_crops_and_unusual_scans_are_no_false_alarm(root):
    random, metal = np.random.default_rng(0), head()
    metal[28:36, 28:36] = random.uniform(2000, 30000, (8, 8))
    valid = {
        "brain": head()[20:44, 20:44],
        "brain and skull": head()[10:32, 24:40],
        "bone": random.normal(700, 300, (16, 16)),
        "lung": random.normal(-850, 40, (16, 16)),
        "air": random.normal(-1000, 8, (16, 16)),
        "metal": metal,
        "crop of metal": metal[24:40, 24:40],
        "undeclared padding": np.pad(head(), 16, constant_values=-3024),
        "without its skull": np.where(abs(head() - 30) < 29, head(), 0),
    }
    for name, hu in valid.items():
        write_ct(root / "yes" / name, hu.astype("i2"), RescaleIntercept=0)
    assert len(listed(build(root))) == 12 + len(valid)


def test_real_slices_and_their_crops_pass_and_their_faults_do_not(real_data, tmp_path):
    folders = ("tcga_contrast/dicom_dir", "abdomen_series")
    for path in [p for folder in folders for p in sorted((real_data / folder).glob("*.dcm"))[::9]]:
        hu = read_ct(path)[0].astype("i2")
        for top, left in np.random.default_rng(0).integers(100, 364, (10, 2)):
            read_ct(write_ct(tmp_path / "a", hu[top:, left:][:48, :48], RescaleIntercept=0))
        for fault in [name for name in FAULTS if name != "slope wrong"]:
            with pytest.raises(GepocError, match="check_values"):
                read_ct(write_wrong(tmp_path / "a", fault, hu.clip(-1024)))


def test_a_window_that_misses_the_values_is_refused(tmp_path):
    root = write_classes(tmp_path / "data", RescaleIntercept=-1800)
    with pytest.raises(GepocError, match=r"(?s)no contrast in the window.*data.window.*no/no0"):
        build(root)
    assert len(listed(build(root, "data.window=lung"))) == 12


@pytest.mark.parametrize(
    ("suffix", "offset", "dtype"),
    [(".png", 32768, "u2"), (".tif", 1024, "u2"), (".png", 5000, "u2"), (".tif", 0, "f4")],
)
def test_pictures_that_hold_ct_values_need_their_offset(tmp_path, suffix, offset, dtype):
    for number in range(6):
        name, hu = f"{('no', 'yes')[number % 2]}/{number}/1", head(number).clip(-1024)
        write_ct(tmp_path / "dicom" / name, hu, RescaleIntercept=0, PatientID=str(number))
        (path := tmp_path / "pictures" / f"{name}{suffix}").parent.mkdir(parents=True)
        Image.fromarray((hu.astype(int) + offset).astype(dtype)).save(path)

    pictures = (tmp_path / "pictures", "data.patient_folder=2", "data.window=brain")
    with pytest.raises(GepocError, match=r"data\.picture_offset"):
        build(*pictures)
    with pytest.raises(GepocError, match=rf"Check data\.picture_offset={offset - 1024}"):
        build(*pictures, f"data.picture_offset={offset - 1024}")
    cohorts = (
        build(*pictures, f"data.picture_offset={offset}"),
        build(tmp_path / "dicom", "data.window=brain"),
    )
    assert cohorts[0].slices.is_ct.all()
    assert_array_equal(*(load_inputs(each, tmp_path / "empty cache") for each in cohorts))


def test_one_picture_of_ct_values_is_found_among_windowed_ones(root):
    windowed = (head().clip(0, 80).astype("u2") * 819, np.zeros((8, 8), "u2"), noise("faint"))
    for number, pixels in enumerate([*windowed, head().view("u2") ^ 0x8000]):
        (root / f"yes/yes0/{number}.png").write_bytes(imagecodecs.png_encode(pixels))
    with pytest.raises(GepocError, match=r"false:\s+yes/yes0/3.png: it seems to hold HU \+ 32768$"):
        build(root, "data.patient_folder=2")


@pytest.mark.parametrize("value", [0, 1024])
def test_blank_slices_conflict_with_nothing_and_join_nobody(tmp_path, value):
    root = write_classes(tmp_path / "data", patients=6)
    blank = np.full((16, 16), value, "u2")
    blank[0] = 4000
    for patient in ("no/no0", "no/no1", "yes/yes0"):
        tags = {"PatientID": patient.split("/")[1], "SOPInstanceUID": pydicom.uid.generate_uid()}
        write_ct(root / patient / "blank", blank, PixelPaddingValue=4000, **tags)
    cohort = build(root)
    assert cohort.samples.patient_count == 12
    assert cohort.remarks.left_out == {"blank, like another slice": 2}
