import pydicom
import pytest
from pandas.testing import assert_frame_equal

from gepoc import GepocError
from tests.data.scans import build, listed, noise, write_classes, write_ct

PATIENTS = [(label, f"{label}{number}") for label in ("no", "yes") for number in range(3)]


def build_from(root, header, rows, *others):
    (root.parent / "labels.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return build(root, "data.labels=../labels.csv", *others)


def each_file(root, row):
    """`row`, filled in for each file."""
    return [
        row.format(path=path.relative_to(root), label=path.parts[-3], tags=pydicom.dcmread(path))
        for path in sorted(root.glob("*/*/*.dcm"))
    ]


@pytest.fixture
def series(tmp_path):
    """Patients p0 to p2, with instances 1 to 6."""
    return write_classes(tmp_path / "data", slices=6, classes=["p"])


@pytest.mark.parametrize(
    ("header", "row", "others"),
    [
        ("path,label", "{path},{label}", []),
        (" File Name ;DIAGNOSIS", "./{path} ; {label}", []),
        ("path,label", "{tags.filename},{label}", []),
        ("path,label", "{label}\\{path.parent.name}\\{path.name},{label}", []),
        ("folder,label", "{path.parent}/,{label}", []),
        ("SOP Instance UID,label", "{tags.SOPInstanceUID},{label}", []),
        ("SeriesInstanceUID,label", "{tags.SeriesInstanceUID},{label}", []),
        ("Patient ID,label", "{tags.PatientID},{label}", []),
        ("patient,slice,label", "{tags.PatientID},{tags.InstanceNumber},{label}", []),
        ("path,id,label", "x,{tags.SOPInstanceUID},{label}", ["data.columns.uid=id"]),
        (
            "Who,No.,Truth",
            "{tags.PatientID},0{tags.InstanceNumber},{label}",
            ["data.columns.label=truth", "data.path_template='{truth}/{who}/{no:d}.dcm'"],
        ),
    ],
)
def test_every_way_to_pick_slices_gives_the_same_cohort(root, header, row, others):
    rows = each_file(root, row)[::-1]
    assert_frame_equal(listed(build_from(root, header, rows, *others)), listed(build(root)))


@pytest.mark.parametrize(
    ("negatives", "positives", "classes"),
    [
        (["No", "no ", "No"], ["Yes", "YES", "Yes"], ("No", "Yes")),
        (["0", "0.0", "0"], ["1.0", "1.0", "1"], ("0", "1")),
    ],
)
def test_spellings_of_a_label_are_one_class(root, negatives, positives, classes):
    rows = [f"{p},{label}" for (_, p), label in zip(PATIENTS, negatives + positives, strict=True)]
    cohort = build_from(root, "patient,label", rows)
    assert cohort.classes == classes
    assert listed(cohort)["label"].tolist() == [classes[0]] * 6 + [classes[1]] * 6


@pytest.mark.parametrize("column", ["No_Hemorrhage", "isNormal"])
def test_an_inverted_column_needs_its_positive_named(root, column):
    rows = [f"{patient},{label == 'no'}" for label, patient in PATIENTS]
    table = (root, f"patient,{column}", rows, f"data.columns.label={column}")
    with pytest.raises(GepocError, match="not evident"):
        build_from(*table)
    assert build_from(*table, "data.positive=false").classes == ("True", "False")


def test_a_patient_column_is_text_and_replaces_the_tag(root):
    ids = ["007", "NA", "1e5", "null", "1.0", "=x"]
    rows = [f"{label}/{p},{id_},{label}" for (label, p), id_ in zip(PATIENTS, ids, strict=True)]
    assert listed(build_from(root, "path,patient,label", rows))["patient"].unique().tolist() == ids


def test_accents_match_however_they_are_composed(root):
    write_ct(root / "e\u0301.dcm")
    cohort = build_from(root, "path,label", ["no,no", "yes,yes", "\u00e9.dcm,yes"])
    assert len(listed(cohort)) == 13


def test_faulty_rows_are_all_given_by_number(root):
    rows = ["no,no", "yes,yes", "", "gone.dcm,yes", "no/no0/1.dcm,", "no/no1,yes", ",no", "no,N/A"]
    with pytest.raises(GepocError) as error:
        build_from(root, "path,label", rows)
    for fault in [
        "row 5: no file has the path gone.dcm",
        "row 6: the label is empty",
        "rows 2 and 7: two labels",
        "row 8: the path is empty",
        "row 9: the label is N/A",
    ]:
        assert fault in str(error.value)


@pytest.mark.parametrize(
    ("header", "span"),
    [("slices", "2-4"), ("Range", '"2\u20133, 4"'), ("first,last", "2,4.0")],
)
def test_slices_outside_a_range_are_left_out_unless_given_a_class(series, header, span):
    rows = [f"p{number},yes,{span}" for number in range(3)]
    cohort = build_from(series, f"patient,label,{header}", rows, "data.outside_range=no")
    assert listed(cohort)["label"].tolist() == ["no", "yes", "yes", "yes", "no", "no"] * 3

    write_classes(series, classes=["q"])
    rows += [f"q{number},no," for number in range(3)]
    cohort = build_from(series, f"patient,label,{header}", rows)
    assert listed(cohort)["label"].value_counts().to_dict() == {"yes": 9, "no": 6}
    assert cohort.remarks.left_out == {"outside the labelled range": 9}


@pytest.mark.parametrize(
    ("span", "message"),
    [("40-52", "only has slices 1 to 6"), ("4-2", "is no range"), ("04-Feb", "is no range")],
)
def test_a_range_that_picks_nothing(series, span, message):
    with pytest.raises(GepocError, match=f"row 2: .*{message}"):
        build_from(series, "patient,slices,label", [f"p0,{span},yes", "p1,,no"])


def test_a_forgotten_range_does_not_label_the_whole_series(series):
    with pytest.raises(GepocError, match="row 3: no range, unlike other rows"):
        build_from(series, "patient,slices,label", ["p0,2-3,yes", "p1,,Yes", "p2,,no"])


def test_a_range_needs_one_series(series):
    for number in range(3):
        tags = {"SeriesInstanceUID": f"1.2.{number}", "SeriesNumber": 7, "PatientID": f"p{number}"}
        for instance in (1, 2):
            write_ct(series / f"late/{number}/{instance}", InstanceNumber=instance, **tags)
    rows = [f"p{number},7,2-9,yes" for number in range(3)]
    with pytest.raises(GepocError, match="row 2: p0 has several series"):
        build_from(series, "patient,other,slices,label", rows)
    cohort = build_from(series, "patient,series,slices,label", rows, "data.outside_range=no")
    assert listed(cohort)["label"].tolist() == ["no", "yes"] * 3
    assert cohort.remarks.left_out == {"not in the label table": 18}
    assert "3 row(s) give a range that runs past" in cohort.remarks.warnings[0]


def test_a_range_picks_frames_of_a_multi_frame_file(tmp_path):
    for name in "abc":
        write_ct(tmp_path / "data" / name, noise(name, (3, 16, 16)), PatientID=name)
    rows = [f"{name},3,yes" for name in "abc"]
    slices = listed(
        build_from(tmp_path / "data", "path,frame,label", rows, "data.outside_range=no")
    )
    assert slices.loc[slices["label"] == "yes", "frame"].tolist() == [2, 2, 2]
    assert len(slices) == 9


def test_a_range_column_that_is_not_recognised_is_pointed_out(root):
    rows = [f"{patient},1,{label}" for label, patient in PATIENTS]
    (warning,) = build_from(root, "patient,Key images,label", rows).remarks.warnings
    assert "key images are not used" in warning


def test_a_damaged_file_matters_only_if_it_is_labelled(root):
    (root / "empty.dcm").touch()
    rows = ["no,no", "yes,yes"]
    assert build_from(root, "path,label", rows).remarks.left_out == {
        "unreadable, and not labelled": 1
    }
    with pytest.raises(GepocError, match=r"empty\.dcm: damaged"):
        build_from(root, "path,label", [*rows, "empty.dcm,no"])


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("path,x,truth", "data.columns.label"),
        ("path,class,label", "any of the columns label, class"),
        ("x,y,label", "no column says which slices"),
        ("patient,first,label", "both data.columns.first and data.columns.last"),
    ],
)
def test_unclear_columns_are_refused(root, header, message):
    with pytest.raises(GepocError, match=message):
        build_from(root, header, ["no,1,no"])
