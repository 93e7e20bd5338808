import re
import shlex
import shutil

import pytest

from gepoc import GepocError
from gepoc.config.compose import load
from tests.data.scans import build, listed, overrides
from tests.data.volumes import body, write_volume
from tests.figures import figures_drawn
from tests.support import gepoc, results, table, tiny

COLUMNS = {
    "site": lambda n: ["Bern", "bern ", "Chur", "Chur", "Aarau", "Aarau", "Zug", "Zug"][n % 8],
    "fold": lambda n: "Test" if n >= 20 else [2, 10, 1, "1.0", 7][n % 5],
    "split": lambda n: "test" if n >= 20 else "val" if n >= 16 else "train",
    "is_test": lambda n: int(n < 4),
    "ward": lambda n: n // 3,
}


@pytest.fixture
def root(tmp_path):
    """24 patients of two slices. Those of the site Zug are all normal."""
    lines = [",".join(["file", "patient", "label", *COLUMNS])]
    for n in range(24):
        write_volume(tmp_path / f"data/{n}.nii", body(n)[:2])
        label = "appendicitis" if n % 2 and n % 8 < 6 else "normal"
        lines.append(",".join(map(str, [n, f"P{n}", label, *(of(n) for of in COLUMNS.values())])))
    (tmp_path / "data/t.csv").write_text("\n".join(lines))
    return tmp_path / "data"


def parts(root, *others):
    """Each patient's, by number."""
    found = listed(build(root, "data.labels=t.csv", *others))
    pairs = sorted(set(zip(found["patient"].str[1:].astype(int), found["part"], strict=True)))
    return [part for _, part in pairs]


def edit(root, old, new):
    (root / "t.csv").write_text((root / "t.csv").read_text().replace(old, new, 1))


def test_a_column_gives_the_parts_and_the_held_out_set(root):
    assert parts(root, "cv.part_column=Fold") == [1, 3, 0, 0, 2] * 4 + [-1] * 4


@pytest.mark.parametrize(
    ("setting", "held"),
    [
        ("cv.part_column=split", [20, 21, 22, 23]),
        ("cv.held_out=is_test:1", [0, 1, 2, 3]),
        ("cv.held_out=site:zug", [6, 7, 14, 15, 22, 23]),
    ],
)
def test_a_column_marks_the_held_out_set_and_the_rest_is_dealt(root, setting, held):
    found = parts(root, setting)
    assert [n for n, part in enumerate(found) if part == -1] == held
    assert set(found) == {-1, 0, 1, 2}
    assert parts(root, setting, "cv.seed=1") != found


def test_each_site_is_a_part_if_there_are_folds_enough(root):
    assert parts(root, "cv.group_by=site", "cv.folds=10") == [1, 1, 2, 2, 0, 0, 3, 3] * 3
    held = parts(root, "cv.group_by=site", "cv.held_out=site:Zug", "data.pairs=6")
    assert set(held) == {-1, 0, 1, 2}


@pytest.mark.parametrize("seed", range(3))
def test_more_groups_than_folds_are_dealt_whole(root, seed):
    found = parts(root, "cv.group_by=ward", "cv.holdout=0.25", f"cv.seed={seed}")
    assert found[0::3] == found[1::3] == found[2::3]
    assert set(found) == {-1, 0, 1, 2}


@pytest.mark.parametrize(
    "setting", ["cv.part_column=fold", "cv.group_by=site", "cv.held_out=is_test:1"]
)
def test_a_patient_in_two_parts_is_an_error(root, setting):
    edit(root, "4,P4,", "4,p00,")
    with pytest.raises(GepocError, match=r"(?s)both trained and tested on.*P0 \(.*p00 \("):
        parts(root, setting)
    edit(root, "4,p00,", "4,P4,")
    hu = body(4)[:3]
    hu[0] = body(0)[0]
    write_volume(root / "4.nii", hu)
    with pytest.raises(GepocError, match=r"(?s)share an image.*P0 \(.*P4 \("):
        parts(root, setting)


@pytest.mark.parametrize(
    ("others", "cause"),
    [
        (["cv.group_by=centre"], "centre, which is no column"),
        (["cv.group_by=is_test"], "3 groups or more.*1 8, 0 40"),
        (["cv.part_column=is_test"], "cv.held_out=is_test:VALUE"),
        (["cv.held_out=site:Basel"], "no site is Basel. There are: bern 12"),
        (["cv.held_out=site"], "COLUMN:VALUE"),
        (["cv.held_out=site:Zug", "cv.holdout=0.2"], "remove cv.holdout"),
        (["cv.group_by=site", "cv.held_out=site:Bern"], "tests part 0 lacks: appendicitis"),
    ],
)
def test_a_split_that_cannot_be_meant_says_why(root, others, cause):
    with pytest.raises(GepocError, match=cause):
        parts(root, *others)


def test_a_row_without_a_part_is_an_error(root):
    edit(root, "Chur", "n/a")
    with pytest.raises(GepocError, match=r"These have no site:\n    2.nii$"):
        parts(root, "cv.group_by=site", "cv.folds=4")


def test_a_part_of_minus_one_has_two_readings(root):
    edit(root, "Bern,2,", "Bern,-1,")
    with pytest.raises(GepocError, match="replace -1 by test"):
        parts(root, "cv.part_column=fold")


def test_only_a_rule_that_was_asked_for_stops_on_sites():
    assert load([]).stopping.method == load(["cv.held_out=a:b"]).stopping.method == "gepoc"
    assert load(["cv.group_by=site"]).stopping.method == "none"
    assert load(["cv.part_column=fold"]).stopping.method == "none"
    assert load(["cv.group_by=site", "stopping=gepoc"]).stopping.method == "gepoc"


@pytest.mark.parametrize("sample", ["slice", "scan"])
def test_a_run_by_site_with_a_part_that_lacks_a_class(root, tmp_path, sample):
    own = ["data.labels=t.csv", "cv.group_by=site", "cv.folds=10", "cv.held_out=ward:7"]
    run = tmp_path / "run"
    command = [*tiny(root, run), *own, "metric=auc", "stopping=auto", f"data.sample={sample}"]
    with figures_drawn():
        gepoc("train", *command)
    assert len(results(run)["folds"]) == results(run)["planned_folds"] == 4
    assert results(run)["test"]
    page = (run / "report.html").read_text()
    assert "of 3 patients, chosen beforehand, were held out" in page
    assert "4 parts, one for each site" in page
    gepoc("train", *command)


def test_converted_pictures_keep_their_parts(root, tmp_path, capsys):
    png, key = tmp_path / "png", tmp_path / "key.csv"
    own = ["data.labels=t.csv", "cv.part_column=fold"]
    gepoc("convert", *overrides(root, *own), f"output_dir={png}", "--key", key)
    printed = shlex.split(re.search("gepoc train (.*)", capsys.readouterr().out)[1])
    before = parts(root, *own)
    shutil.rmtree(root)
    after = listed(build(png, *printed)).merge(table(key), on="path")
    assert after["part_x"].tolist() == [before[int(name[1:])] for name in after["source_patient"]]


def test_a_part_that_sounds_held_out_is_not_trained_on(root):
    (root / "t.csv").write_text((root / "t.csv").read_text().replace("Test", "external_test"))
    with pytest.raises(GepocError, match="external_test would be trained on"):
        parts(root, "cv.part_column=fold")


def test_a_race_on_sites_drops_nobody_before_the_last(root, tmp_path):
    own = ["data.labels=t.csv", "cv.group_by=site", "stopping=auto", "race.margin=0.9"]
    gepoc("race", *tiny(root, tmp_path / "race"), *own, "train.epochs=1,2")
    assert table(tmp_path / "race/sweep.csv")["folds_done"].tolist() == [4, 4]
