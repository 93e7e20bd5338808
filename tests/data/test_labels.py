import shutil
from itertools import product

import openpyxl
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
        ("StudyInstanceUID,label", "{tags.StudyInstanceUID},{label}", []),
        ("path,label", "{path.parent}/{path.stem},{label}", []),
        ("path,label", "{path.parent.name}/00{path.name},{label}", []),
        ("folder,label", "{path.parent.name},{label}", []),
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
        (["No", "no ", "No"], ["Yes", "YES.", "Yes"], ("No", "Yes")),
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
    ids = ["007", "NAN1", "1e5", "True", "1.0", "=x"]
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


@pytest.fixture
def two_visits(tmp_path):
    """Each patient has an `early` study, and a `late` one. Each study has one series."""
    for number, (_, patient) in enumerate(PATIENTS):
        for visit, name in enumerate(["early", "late"]):
            tags = {
                "PatientID": patient,
                "StudyInstanceUID": f"1.2.{number}.{visit}",
                "AccessionNumber": f"00{number + 1}{visit}",
                "SeriesInstanceUID": f"1.3.{number}.{visit}",
                "SeriesNumber": visit + 1,
            }
            for instance in (1, 2):
                path = tmp_path / "data" / patient / name / f"{instance}.dcm"
                write_ct(path, InstanceNumber=instance, **tags)
    return tmp_path / "data"


def each_patient(row):
    return [
        row.format(patient=patient, label=label, number=number, next=number + 1)
        for number, (label, patient) in enumerate(PATIENTS)
    ]


@pytest.mark.parametrize(
    ("header", "row", "others"),
    [
        ("patient_id,series_id", "{patient},1.3.{number}.1", []),
        ("patient_id,series_id", "{patient},2.0", []),
        ("patient_id,series_id", "{patient},\uff12", []),
        ("patient_id,series_id", "{patient},late", []),
        ("patient_id,study_id", "{patient},1.2.{number}.1", []),
        ("patient,study", "{patient},late", []),
        ("patient,Accession No.", "{patient},{next}1", []),
        ("AccessionNumber", "00{next}1", []),
        ("study_uid,series_number", "1.2.{number}.1,2", []),
        ("folder,series", "{patient},2", []),
        ("patient,order", "{patient},00{next}1", ["data.columns.study=order"]),
    ],
)
def test_a_label_goes_only_to_the_scan_that_is_named(two_visits, header, row, others):
    cohort = build_from(two_visits, f"{header},label", each_patient(row + ",{label}"), *others)
    expected = [f"{patient}/late/{n}.dcm" for _, patient in PATIENTS for n in (1, 2)]
    assert listed(cohort)["path"].tolist() == expected


@pytest.mark.parametrize(
    ("column", "cell", "role"),
    [
        ("CT date", "2024-03-01", "study"),
        ("order", "00{next}1", "study"),
        ("which", "late", "study"),
        ("study", "second", "study"),
        ("study", "", "study"),
        ("phase", "venous", "series"),
    ],
)
def test_a_label_is_not_spread_past_a_column_that_tells_scans_apart(two_visits, column, cell, role):
    table = (two_visits, f"patient,{column},label", each_patient(f"{{patient}},{cell},{{label}}"))
    with pytest.raises(GepocError, match=rf"(?s)several (studies|series).*columns.{role}=none"):
        build_from(*table)
    assert len(listed(build_from(*table, f"data.columns.{role}=none"))) == 24


def test_other_columns_do_not_stop_a_label_for_all_of_a_patients_scans(two_visits):
    rows = each_patient("{patient},1950-01-01,2,GE,{label}")
    assert len(listed(build_from(two_visits, "patient,birth date,grade,scanner,label", rows))) == 24


def test_a_study_column_that_names_no_scan_is_set_aside_only_as_a_whole(root):
    rows = each_patient("{patient},NLST,{label}")
    cohort = build_from(root, "patient,study,label", rows)
    assert_frame_equal(listed(cohort), listed(build(root)))
    assert "column study names nothing" in cohort.remarks.warnings[0]
    rows[0] = f"no0,{pydicom.dcmread(root / 'no/no0/1.dcm').StudyInstanceUID},no"
    with pytest.raises(GepocError, match="row 3: no1 has no study NLST"):
        build_from(root, "patient,study,label", rows)


def test_a_row_that_finds_nothing_names_each_of_its_ids(root):
    with pytest.raises(GepocError, match="row 2: no file has the study A1 or the patient x"):
        build_from(root, "patient,accession,label", ["x,A1,no"])


def test_a_count_of_slices_is_not_taken_for_an_instance_number(tmp_path):
    root = write_classes(tmp_path / "data", slices=4)
    table = (root, "patient,label,slices", each_patient("{patient},{label},4"))
    with pytest.raises(GepocError, match=r"number of slices.*slices=none.*columns.slices=slices"):
        build_from(*table)
    assert len(listed(build_from(*table, "data.columns.slices=none"))) == 24
    assert len(listed(build_from(*table, "data.columns.slices=slices"))) == 6
    assert len(listed(build_from(*table[:2], each_patient("{patient},{label},2")))) == 6


@pytest.mark.parametrize("pair", ['"2, 5"', "2;5", '"[2, 5]"'])
def test_a_pair_of_numbers_is_a_range_or_a_list_as_told(tmp_path, pair):
    root, rows = (
        write_classes(tmp_path / "data", slices=6),
        each_patient("{patient},{label}," + pair),
    )
    with pytest.raises(GepocError, match=r"range 2-5 or a list.*comma_means=range"):
        build_from(root, "patient,label,slices", rows)
    for meaning, instances in [("range", {2, 3, 4, 5}), ("list", {2, 5})]:
        cohort = build_from(root, "patient,label,slices", rows, f"data.comma_means={meaning}")
        assert set(listed(cohort)["instance"]) == instances
    rows[0] = "no0,no,1-2"
    assert set(listed(build_from(root, "patient,label,slices", rows))["instance"]) == {1, 2, 5}


def test_a_range_needs_one_acquisition_but_allows_a_copy(root):
    table = (root, "patient,label,range", each_patient("{patient},{label},1-2"))
    shutil.copy(root / "no/no0/2.dcm", root / "no/no0/copy")
    assert len(listed(build_from(*table))) == 12
    write_ct(root / "no/no1/again", PatientID="no1", InstanceNumber=2)
    with pytest.raises(GepocError, match=r"row 3: no1 has several slices numbered 2"):
        build_from(*table)


def test_a_folders_range_may_be_merged_but_not_forgotten(series):
    workbook, path = openpyxl.Workbook(), series.parent / "labels.xlsx"
    for row in [["folder", "label", "slices"], ["p/p0", "yes", "2-3"], ["p/p1", "yes"]]:
        workbook.active.append(row)
    workbook.active.append(["p/p2", "yes", "2-3"])
    workbook.save(path)
    with pytest.raises(GepocError, match="row 3: no range, unlike other rows"):
        build(series, f"data.labels={path}", "data.outside_range=no")
    workbook.active.merge_cells("C2:C3")
    workbook.active.row_dimensions[4].hidden = True
    workbook.save(path)
    cohort = build(series, f"data.labels={path}", "data.outside_range=no")
    assert listed(cohort)["label"].tolist() == ["no", "yes", "yes", "no", "no", "no"] * 3
    assert "hidden or filtered, from row 4" in cohort.remarks.warnings[0]


@pytest.mark.parametrize("row", ["no/no0,no0,1,#REF!", "no/no0,#NAME?,1,no", "no/no0,no0,#NUM!,no"])
def test_a_failed_formula_is_named_by_its_cell(root, row):
    with pytest.raises(GepocError, match=r"[B-D]2 \(row 2, \w+\): #"):
        build_from(root, "folder,patient,slices,label", [row])


@pytest.mark.parametrize(("header", "cells"), [("Key images", "1-2"), ("from,to", "1,2")])
def test_ranges_under_an_unknown_name_are_not_ignored(root, header, cells):
    table = (root, f"folder,label,{header}", each_patient("{label}/{patient},{label}," + cells))
    with pytest.raises(GepocError, match="seem to hold ranges"):
        build_from(*table)
    assert build_from(*table, "data.columns.slices=none").remarks.warnings == ()


@pytest.mark.parametrize("missing", ["NA", "n/a", "#N/A", "null", "-", "?", "Unknown"])
def test_any_spelling_of_missing_is_a_missing_patient(root, missing):
    rows = each_patient("{label}/{patient},{patient},{label}")
    rows[0] = f"no/no0,{missing},no"
    with pytest.raises(GepocError, match=r"(?s)2 slice\(s\) have no patient.*no/no0/1.dcm"):
        build_from(root, "folder,patient,label", rows)


def test_an_id_is_matched_where_only_one_can_be_meant(tmp_path):
    for number in range(6):
        write_ct(tmp_path / f"data/06{number}/1.dcm", PatientID=f"tag{number}")
    rows = each_patient("6{number},{label}")
    table = (tmp_path / "data", "patient,label", rows, "data.patient_folder=1")
    assert listed(build_from(*table))["label"].tolist() == ["no"] * 3 + ["yes"] * 3
    with pytest.raises(GepocError, match=r"patient 60, but a folder .* data.patient_folder=1"):
        build_from(*table[:3])
    rows.append("060,no")
    with pytest.raises(GepocError, match=r"row 2: no file has the patient 60 \(near misses: 060\)"):
        build_from(*table)
    write_ct(tmp_path / "data/0061/1.dcm")
    with pytest.raises(GepocError, match=r"row 3: .* 61 \(near misses: 0061, 061\)"):
        build_from(*table)


@pytest.mark.parametrize(
    ("cell", "near"),
    [
        ("no/no0/1", "no/no0/1.dcm, no/no0/1.ima"),
        ("no/no1/1.png", "no/no1/1.dcm"),
        ("C:\\data\\no\\no1\\2.dcm", "no/no1/2.dcm"),
        ("no2/1.dcm", "no/no2/1.dcm"),
    ],
)
def test_a_path_that_could_mean_something_else_names_its_near_misses(root, cell, near):
    write_ct(root / "no/no0/1.ima")
    with pytest.raises(GepocError, match=rf"row 2: no file .*\(near misses: {near}\)"):
        build_from(root, "path,label", [f"{cell},no", "yes,yes"])


@pytest.mark.parametrize(
    ("header", "cells", "named"),
    [
        ("slices,Slices 2", "2-3,5-6", ["data.columns.slices=slices"]),
        (
            "start,end,start_2,end_2",
            "2,3,5,6",
            ["data.columns.first=start", "data.columns.last=end"],
        ),
    ],
)
def test_a_second_lesions_columns_are_not_passed_over(series, header, cells, named):
    table = f"patient,label,{header}", [f"p{n},bleed,{cells}" for n in range(3)]
    with pytest.raises(GepocError, match="further ranges"):
        build_from(series, *table, "data.outside_range=normal")
    cohort = build_from(series, *table, "data.outside_range=normal", *named)
    assert (cohort.samples.label == "bleed").sum() == 6


def test_a_second_pass_through_the_range_is_not_called_normal(tmp_path):
    for n, instance in product(range(3), range(1, 9)):
        place = {"InstanceNumber": instance, "ImagePositionPatient": [0, 0, (instance - 1) % 4]}
        write_ct(tmp_path / f"data/p{n}/{instance}.dcm", PatientID=f"p{n}", **place)
    rows = [f"p{n},bleed,2-3" for n in range(3)]
    cohort = build_from(
        tmp_path / "data", "patient,label,slices", rows, "data.outside_range=normal"
    )
    assert set(listed(cohort).query("label == 'normal'")["instance"]) == {1, 4, 5, 8}


def test_a_row_for_one_site_does_not_label_the_same_id_at_another(tmp_path):
    for site, n in product("AB", range(6)):
        uids = {f"{kind}InstanceUID": f"{ord(site)}.{n}" for kind in ("Study", "Series")}
        write_ct(tmp_path / f"data/site{site}/{n + 1}/1.dcm", PatientID=str(n + 1), **uids)
    rows = [f"{n + 1},siteA,{n % 2}" for n in range(6)]
    with pytest.raises(GepocError, match="column site could tell them apart"):
        build_from(tmp_path / "data", "patient,site,label", rows)
