import csv

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gepoc import GepocError
from gepoc.io.tables import read_table, write_csv

CLEAN = "id,label\n007,a\nNA,b\n1e5,c\n"
EXPECTED = {"id": ["007", "NA", "1e5"], "label": ["a", "b", "c"]}


def read(tmp_path, content, required=("id", "label")):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, required)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n\n,,\n"),
        CLEAN.replace("id,label", '" ID ","Label"'),
        "Labels, by reader, in March\n\n" + CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        ",id,label\n0,007,a\n1,NA,b\n2,1e5,c",
    ],
)
def test_ordinary_variants_give_the_same_text(tmp_path, text):
    assert read(tmp_path, text).to_dict("list") == EXPECTED


def test_rows_keep_the_numbers_that_a_spreadsheet_shows(tmp_path):
    table = read(tmp_path, 'Title\nID,Label,Notes\n\n1,a,"two\nlines"\n2,b\n', ["Id"])
    assert list(table) == ["Id", "label", "notes"]
    assert table["notes"].to_dict() == {4: "two\nlines", 5: ""}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,label\nMüller,a\n".encode("cp1252"), "line 2: the encoding is not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.encode("utf-16-le"), "not UTF-8"),
        ("", "is empty"),
        ("id,label\n", "no rows"),
        ("id,class\n1,a\n", "no column named label. Its header reads: id, class"),
        ("id,label,Label\n1,a,b\n", "more than one column named label"),
        ("id,label\n1,a\n2,b,c\n", "row 3: more cells"),
        ('id,label\n1,"a\n2,b\n', "row 2: check the quotes"),
    ],
)
def test_what_cannot_be_read_names_the_cause(tmp_path, content, message):
    with pytest.raises(GepocError, match=message):
        read(tmp_path, content)


def test_workbook(tmp_path):
    path, workbook = tmp_path / "table.xlsx", openpyxl.Workbook()
    workbook.active.append(["Read the next sheet"])
    sheet = workbook.create_sheet("Labels")
    for row in [["Study"], ["ID", "Label"], [7, 1.0], [], ["NA", True]]:
        sheet.append(row)
    sheet["A3"].number_format = "000"
    workbook.save(path)
    assert read_table(path, ["id", "label"]).to_dict("index") == {
        3: {"id": "007", "label": "1"},
        5: {"id": "NA", "label": "True"},
    }
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(GepocError, match="any of the sheets Labels, Labels Copy"):
        read_table(path, ["id", "label"])
    path.write_text(CLEAN)
    with pytest.raises(GepocError, match="not a readable workbook"):
        read_table(path)


def test_formulas_are_escaped_and_numbers_are_not(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "@a", "-b", "-1"], "value": [-1.5, 2, 3, 4]})
    write_csv(tmp_path / "out.csv", frame)
    assert list(csv.reader((tmp_path / "out.csv").read_text().splitlines())) == [
        ["'=name", "value"],
        ["'=1+1", "-1.5"],
        ["'@a", "2.0"],
        ["'-b", "3.0"],
        ["-1", "4.0"],
    ]


@given(st.lists(st.text("'=+-@\",;1 é\n", max_size=6).map(str.strip), min_size=1, max_size=5))
def test_what_is_written_reads_back(tmp_path_factory, cells):
    path = tmp_path_factory.mktemp("table") / "out.csv"
    write_csv(path, pd.DataFrame({"id": range(len(cells)), "label": cells}))
    assert read_table(path, ["id", "label"])["label"].tolist() == cells
