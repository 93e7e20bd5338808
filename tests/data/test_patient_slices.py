"""What a cohort knows of its patients beyond the drawn, labelled slices."""

import pytest

from gepoc.data.cohort.traits import trait
from tests.data.scans import build, write_classes


def test_undrawn_slices_lie_in_their_patients_parts(tmp_path):
    cohort = build(write_classes(tmp_path / "data", patients=9, slices=3), "data.pairs=4")
    drawn, undrawn = cohort.table(), cohort.undrawn.table()
    assert len({*drawn["path"], *undrawn["path"]}) == len(drawn) + len(undrawn) == 54
    placed = {
        (patient, person, part)
        for each in (cohort, cohort.undrawn)
        for patient, person, part in zip(
            each.samples.patient, each.samples.person, each.split.parts, strict=True
        )
    }
    assert len(placed) == len({person for _, person, _ in placed}) == 18


def test_a_finding_is_focal_where_its_labels_cover_a_part_of_the_scan(tmp_path):
    root = write_classes(tmp_path / "data", slices=6)
    assert not build(root).is_focal

    rows = [
        f"{name}{n},{name},{span}"
        for name, span in [("no", "all"), ("yes", "1-2")]
        for n in range(3)
    ]
    (labels := tmp_path / "labels.csv").write_text("\n".join(["patient,label,slices", *rows]))
    assert build(root, f"data.labels={labels}").is_focal
    assert build(root, f"data.labels={labels}", "data.outside_range=no", "data.pairs=3").is_focal

    for path in root.glob("yes/*/[1256].dcm"):
        path.unlink()
    assert build(root).is_focal


@pytest.mark.parametrize(
    ("stated", "age"), [("061Y", 61), ("018M", 1.5), ("000Y", None), ("", None)]
)
def test_traits_from_headers(tmp_path, stated, age):
    tags = {"PatientAge": stated, "PatientSex": "F", "PatientPosition": "FFP"}
    cohort = build(write_classes(tmp_path / "data", **tags))
    found = [set(trait(name, cohort.samples, cohort.slices)) for name in ("Age", "sex", "posture")]
    assert found == [{age}, {"female"}, {"prone"}]
