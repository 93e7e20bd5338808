"""Which slices make up a scan, and which are a slice's neighbours."""

import shutil

import numpy as np
import pytest
from PIL import Image

from gepoc.data.cache import load_inputs
from gepoc.data.cohort.assembly import build_external
from gepoc.data.preprocessing import Preprocessing
from gepoc.errors import GepocError
from tests.data.scans import build, configure, noise, write_ct

SCAN = "data.sample=scan"


def write_series(folder, patient, slices=4, series=None, **tags):
    """Neither the names nor the instance numbers follow the position, which is the pixels' mean."""
    for height in range(slices):
        write_ct(
            folder / f"{(height + 2) % slices}.dcm",
            noise((patient, series, height)) // 8 + 900 + 20 * height,
            PatientID=patient,
            InstanceNumber=slices - height,
            ImagePositionPatient=[0, 0, 5 * height],
            **({"SeriesInstanceUID": series} if series else {}),
            **tags,
        )


def write_study(root, lengths=(4,) * 6):
    for number, length in enumerate(lengths):
        write_series(root / ("no", "yes")[number % 2] / f"p{number}", f"p{number}", length)
    return root


def write_table(root, rows, header="patient,label,slices"):
    (path := root.parent / "labels.csv").write_text("\n".join([header, *rows]))
    return f"data.labels={path}"


def heights(cohort):
    return [tuple(cohort.slices.position[list(rows)] // 5) for rows in cohort.samples.slices]


@pytest.fixture
def root(tmp_path):
    return tmp_path / "data"


def test_a_series_is_a_scan_from_feet_to_head_and_a_patients_scans_stay_together(root):
    write_series(write_study(root) / "yes" / "p0-later", "p0", 3, series="1.2.3")
    cohort = build(root, SCAN)
    table = cohort.splits_table()
    assert sorted(heights(cohort)) == [(0, 1, 2)] + [(0, 1, 2, 3)] * 6
    own = table[table["patient"] == "p0"]
    assert own[["path", "label", "slices"]].to_numpy().tolist() == [
        ["no/p0", "no", 4],
        ["yes/p0-later", "yes", 3],
    ]
    assert own["part"].nunique() == 1


@pytest.mark.parametrize("outside", [[], ["data.outside_range=no"]])
def test_a_scan_is_whole_and_positive_where_only_a_range_is_labelled(root, outside):
    """Or the positive scans alone would be cropped to their finding."""
    rows = [f"p{n},yes,2-2" if n % 2 else f"p{n},no," for n in range(6)]
    if not outside:
        rows = [row.replace("no,", "no,1-4") for row in rows]
    cohort = build(write_study(root), SCAN, write_table(root, rows), *outside)
    assert heights(cohort) == [(0, 1, 2, 3)] * 6
    assert sorted(cohort.samples.patient[cohort.labels == 1]) == ["p1", "p3", "p5"]
    assert not cohort.remarks.left_out


def test_a_scan_with_a_label_that_is_left_out_does_not_become_normal(root):
    rows = [f"p{n},{'yes' if n % 2 else 'no'},1-4" for n in range(6)]
    table = write_table(root, [*rows, "p6,no,1-3", "p6,unsure,4-4"])
    cohort = build(write_study(root, [4] * 7), SCAN, table, "data.rename={unsure:null}")
    assert "p6" not in cohort.samples.patient
    assert sum(cohort.remarks.left_out.values()) == 4


def test_slices_of_several_findings_need_a_background(root):
    write_study(root, [4] * 9)
    rows = [f"p{n},{'abc'[n % 3]},1-3" for n in range(9)] + [f"p{n},a,4-4" for n in range(9)]
    with pytest.raises(GepocError, match="none of the classes is evidently the background"):
        build(root, SCAN, write_table(root, rows))
    cohort = build(root, SCAN, write_table(root, rows), "data.rename={a:normal}")
    assert sorted(cohort.samples.label) == ["b"] * 3 + ["c"] * 3 + ["normal"] * 3


def test_a_second_export_adds_no_slices_and_may_not_have_another_label(root):
    shutil.copytree(write_study(root) / "no/p0", root / "no/p0-again")
    assert heights(build(root, SCAN)) == [(0, 1, 2, 3)] * 6
    (root / "no/p0-again").rename(root / "yes/p0-again")
    with pytest.raises(GepocError, match="under another label"):
        build(root, SCAN)


def test_a_slice_count_that_goes_with_the_label_is_warned_of(root, tmp_path):
    def warnings(root, lengths):
        return " ".join(build(write_study(root, lengths), SCAN).remarks.warnings)

    assert "number of slices in a scan (on average: no 2, yes 5)" in warnings(root, [2, 5] * 5)
    assert not warnings(tmp_path / "even", [2, 2, 5, 5] * 2)


def test_a_draw_takes_whole_scans(root):
    cohort = build(write_study(root, [4] * 10), SCAN, "data.pairs=3")
    assert (len(cohort.samples), len(cohort.undrawn.samples)) == (6, 4)
    assert cohort.remarks.left_out == {"not drawn (data.pairs)": 16}


def write_pictures(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((noise(name) % 256).astype(np.uint8)).save(root / name)


def test_pictures_go_by_their_numbers_and_masks_among_them_are_no_neighbours(root):
    write_pictures(root, [f"p{n}/{s}.png" for n in range(6) for s in (9, 10, 11, "10_mask")])
    rows = [f"p{n}/10.png,p{n},{n % 2}" for n in range(6)]
    table = write_table(root, rows, "path,patient,label")
    for mode in (SCAN, "data.context=1"):
        cohort = build(root, table, mode)
        own = cohort.slices.path[list(cohort.samples.slices[0])]
        assert own.tolist() == ["p0/9.png", "p0/10.png", "p0/11.png"]


def test_pictures_in_one_folder_never_join_another_patients_scan(root):
    write_pictures(root, [f"{n}-{s}.png" for n in range(6) for s in range(3)])
    rows = [f"{n}-{s}.png,p{n},{n % 2}" for n in range(6) for s in range(2)]
    cohort = build(root, write_table(root, rows, "path,patient,label"), "data.context=1")
    for rows in cohort.samples.slices:
        assert len({path[0] for path in cohort.slices.path[list(rows)]}) == 1
    unknown = write_table(root, [f"{n}-0.png,{n % 2}" for n in range(6)], "path,label")
    with pytest.raises(GepocError, match="nothing says which of them make up a scan"):
        build(root, unknown, "data.context=1", "cv.group_by=slice")


@pytest.mark.parametrize(("step", "expected"), [(1, (3, 4, 5)), (2, (2, 4, 5))])
def test_neighbours_are_found_by_position_though_unlabelled(root, step, expected):
    table = write_table(root, [f"p{n},{n % 2},2-2" for n in range(6)])
    cohort = build(write_study(root, [6] * 6), table, f"data.context={step}")
    assert heights(cohort) == [expected] * 6
    inputs = load_inputs(cohort, root.parent / "cache")
    steps = np.diff(inputs.mean((0, 2, 3))) / 65535 * 400 / 20
    assert steps == pytest.approx(np.diff(expected), abs=0.2)


def test_context_within_a_scan_and_its_refusal_of_three_windows(root):
    cohort = build(write_study(root), SCAN, "data.context=1")
    first = cohort.slices.position[cohort.images[:4]] // 5
    assert first.tolist() == [[0, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 3]]
    with pytest.raises(GepocError, match="give one window"):
        build(root, "data.context=1", "data.window=[brain,bone,lung]")


@pytest.mark.parametrize("mode", [SCAN, "data.context=1"])
def test_a_scans_pictures_may_not_be_sorted_into_class_folders(root, mode):
    """Its pieces would be short, and lack neighbours, just where the finding is."""
    label = {(n, s): "yes" if n % 2 and s == 2 else "no" for n in range(6) for s in range(4)}
    write_pictures(root, [f"{name}/p{n}/{s}.png" for (n, s), name in label.items()])
    with pytest.raises(GepocError, match=r"(?s)sorted by class.*no/p1, yes/p1"):
        build(root, mode, "data.patient_folder=2")
    assert not build(root, "data.patient_folder=2").labels_whole_scans


def test_an_external_sets_class_folders_are_no_scans(root):
    write_pictures(root, [f"{name}/{n}.png" for name in ("no", "yes") for n in range(3)])
    data, inputs = configure(root).data, Preprocessing.of(configure(root, "data.context=1").data)
    with pytest.raises(GepocError, match="nothing says which of them make up a scan"):
        build_external(data, ("no", "yes"), inputs, 0, root.parent / "cache")


def test_scans_that_are_cropped_to_their_finding_are_warned_of(root):
    cohort = build(write_study(root, [8, 2] * 4), "data.context=1")
    assert "goes with lacking a neighbour" in " ".join(cohort.remarks.warnings)


def test_a_follow_up_with_another_label_leaves_the_labels_those_of_whole_scans(root):
    write_series(write_study(root) / "yes" / "p0-later", "p0", series="1.2.3")
    cohort = build(root)
    assert (cohort.is_focal, cohort.labels_whole_scans) == (True, True)
