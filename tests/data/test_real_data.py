import numpy as np
import pydicom
import pytest

from gepoc import GepocError, read_ct
from gepoc.config.compose import load
from gepoc.data.cohort.assembly import build_cohort, build_unlabelled
from gepoc.data.preprocessing import Preprocessing
from tests.data.scans import listed


def build_example(name, real_data, *others):
    config = load([f"data={name}", f"data.root='{real_data / name}'", *others])
    return build_cohort(config.data, config.cv, config.seed, config.cache_dir)


@pytest.mark.parametrize("name", ["tcga_contrast", "ct_ich"])
def test_an_example_config_asks_for_its_root(name):
    with pytest.raises(GepocError, match=r"data\.root"):
        load([f"data={name}"])


def test_tcga_contrast(real_data):
    cohort = build_example("tcga_contrast", real_data)
    assert cohort.classes == ("no_contrast", "contrast")
    assert (len(listed(cohort)), listed(cohort)["patient"].nunique()) == (94, 54)
    assert (listed(cohort)["label"] == "contrast").equals(
        listed(cohort)["path"].str.contains("_1_")
    )
    duplicates = [(f.path, f.same_as) for f in cohort.remarks.left_out_files if f.same_as]
    pairs = sorted(sorted(int(path.split("_")[2]) for path in pair) for pair in duplicates)
    assert pairs == [[3, 6], [10, 13], [32, 34], [65, 66], [84, 85], [98, 99]]
    assert "goes with the vendor" in cohort.remarks.warnings[0]


def test_tcga_hounsfield_units_are_pydicoms_apart_from_the_padding(real_data):
    padded = 0
    for path in (real_data / "tcga_contrast/dicom_dir").iterdir():
        dataset = pydicom.dcmread(path)
        expected = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
        if dataset.get("PixelPaddingValue") in (-2000, 63536):
            expected[dataset.pixel_array == -2000] = -1000
            padded += dataset.PixelPaddingValue == 63536
        assert np.abs(read_ct(path)[0] - expected).max() < 0.001, path.name
    assert padded == 12


def test_ct_ich(real_data):
    cohort = build_example("ct_ich", real_data, "data.pairs=124")
    assert cohort.classes == ("no_haemorrhage", "haemorrhage")
    assert len(listed(cohort)) + cohort.remarks.left_out["not drawn (data.pairs)"] == 2501
    assert set(listed(cohort).groupby(["part", "label"]).size()) == {12, 13}
    with pytest.raises(GepocError, match="haemorrhage 318, no_haemorrhage 2,183"):
        build_example("ct_ich", real_data, "data.pairs=3000")


def test_unlabelled_series(real_data, tmp_path):
    settings = Preprocessing(windows=[(40, 400)], size=32)
    series = build_unlabelled([real_data / "abdomen_series"], settings, tmp_path)
    assert listed(series)["path"].tolist() == [f"1-{n:02d}.dcm" for n in range(93, 0, -1)]
    mixed = build_unlabelled([real_data / "non_axial"], settings, tmp_path)
    assert listed(mixed)["path"].str.contains("_axial_").tolist() == [True]
    assert [reason.split()[0] for reason in mixed.remarks.left_out] == [
        "coronal",
        "localizer",
        "sagittal",
    ]


@pytest.mark.parametrize("name", ["tcga_contrast", "ct_ich", "abdomen_series", "non_axial"])
def test_no_real_image_raises_a_false_alarm(real_data, tmp_path, name):
    settings = Preprocessing(windows=[(40, 400)], size=8)
    cohort = build_unlabelled([real_data / name], settings, tmp_path, plane="any")
    assert set(cohort.remarks.left_out) <= {
        "localizer",
        "not a DICOM, NIfTI, NRRD, PNG, TIFF or JPEG file",
    }
