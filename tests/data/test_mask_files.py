"""Files that the libraries beneath the mask readers misread without complaint."""

import pytest

from gepoc import GepocError
from tests.data.test_masks import BLOB_AREA, is_of_area, marked
from tests.data.volumes import blob, body, rectangle, write_rtstruct, write_seg, write_volume

# How ROIContourSequence starts. Its value follows after 12 bytes.
CONTOURS_TAG = b"\x06\x30\x39\x00"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


@pytest.mark.parametrize("kept", [0, 12, 20, 32])
def test_a_structure_set_that_is_cut_short_does_not_make_its_scan_negative(root, kept):
    for name in ("a1", "a2"):
        write_volume(root / name / "ct.nii")
        path = write_rtstruct(root / name / "rs.dcm", {"GTV": [rectangle(1), rectangle(2)]})
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(CONTOURS_TAG) + kept])
    with pytest.raises(GepocError, match=r"a2/rs.dcm: truncated"):
        marked(root)


def test_a_binary_seg_whose_frames_start_within_a_byte(root):
    shape = (6, 11, 13)
    write_volume(root / "a/ct.nii", body("a", shape))
    write_seg(root / "a/seg.dcm", {"Liver": blob([0, 1, 2, 4, 5], shape=shape)})
    assert marked(root) == [[0, 1, 2, 4, 5]]
    assert is_of_area(root, BLOB_AREA)


def test_a_value_that_slicers_header_does_not_name_does_not_make_its_scan_negative(root):
    for name, value in (("a1", 1), ("a2", 255)):
        write_volume(root / f"{name}.nrrd")
        write_volume(root / f"{name}.seg.nrrd", blob([2], value), Segment0_Name="Tumour")
    with pytest.raises(GepocError, match=r"a2.seg.nrrd: it holds the value 255"):
        marked(root)
