import csv
import tracemalloc
import zipfile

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
        ("id,label\n1,#REF!\n#NAME?,b\n", r"(?s)B2 \(row 2, label\): #REF!.*A3 .*#NAME"),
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


@pytest.fixture
def sheet():
    sheet = openpyxl.Workbook().active
    for line in CLEAN.splitlines():
        sheet.append(line.split(","))
    return sheet


def read_sheet(sheet, replacements=(), **options):
    """`replacements` in the XML give what only other programs write."""
    sheet.parent.save("plain.xlsx")
    with zipfile.ZipFile("plain.xlsx") as plain, zipfile.ZipFile("table.xlsx", "w") as edited:
        for name in plain.namelist():
            content = plain.read(name).replace(b"<v />", b"<v></v>").replace(b"<v/>", b"<v></v>")
            for old, new in replacements:
                content = content.replace(old, new)
            edited.writestr(name, content)
    return read_table("table.xlsx", ["id", "label"], **options).to_dict("list")


@pytest.mark.parametrize("last", ["Z1048576", "XFD1048576"])
def test_a_formatted_cell_at_the_end_of_a_sheet_costs_nothing(sheet, last):
    sheet[last].fill = openpyxl.styles.PatternFill("solid", "FFFF00")
    whole_column = b'</sheetData><mergeCells><mergeCell ref="D1:F1048576"/></mergeCells>'
    tracemalloc.start()
    table = read_sheet(sheet, [(b"</sheetData>", whole_column)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert table == EXPECTED
    assert peak < 5e6


def test_merged_cells_take_their_value(sheet):
    sheet.insert_rows(1)
    sheet["A1"] = "Label"
    sheet.merge_cells("A1:B1")
    sheet.merge_cells("B3:B4")
    assert read_sheet(sheet) == EXPECTED | {"label": ["a", "a", "c"]}


def test_a_formula_needs_a_stored_result_where_it_is_read(sheet):
    sheet["C1"], sheet["C2"] = "notes", "#DIV/0!"
    assert read_sheet(sheet)["label"] == EXPECTED["label"]
    with pytest.raises(GepocError, match=r"C2 .*#DIV/0!"):
        read_sheet(sheet, optional=["Notes"])

    sheet["B3"] = "=1+1"
    assert read_sheet(sheet, [(b"<v></v>", b"<v>2</v>")])["label"] == ["a", "2", "c"]
    assert read_sheet(sheet, [(b'r="B3"', b'r="B3" t="str"')])["label"] == ["a", "", "c"]
    for stand_in in (b"<v></v>", b"<v>0</v>"):
        with pytest.raises(GepocError, match=r"B3 .*no stored result"):
            read_sheet(sheet, [(b"<v></v>", stand_in)])


def test_hidden_sheets_are_no_rivals_and_hidden_rows_are_mentioned(sheet):
    old = sheet.parent.copy_worksheet(sheet)
    old["B2"], old.sheet_state = "outdated", "hidden"
    sheet.row_dimensions[3].hidden = True
    warnings = []
    assert read_sheet(sheet, warn=warnings.append) == EXPECTED
    assert "1 row(s) of the table are hidden or filtered, from row 3" in warnings[0]
    sheet["B1"] = "truth"
    with pytest.raises(GepocError, match="only the hidden sheet Sheet Copy"):
        read_sheet(sheet)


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
