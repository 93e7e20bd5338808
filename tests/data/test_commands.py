import shlex

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from gepoc import GepocError
from gepoc.cli import main
from gepoc.data.cache import load_inputs
from gepoc.inference.overlap import refuse_overlap
from gepoc.io.tables import read_table
from tests.data.scans import build, listed, overrides, write_classes, write_ct
from tests.support import failure, gepoc


def run(command, root, output, *others):
    return main([command, *overrides(root, f"output_dir='{output}'", *others)])


def test_inspect_prints_the_cohort_and_shows_the_inputs(root, tmp_path, capsys):
    (root / "yes/copy").write_bytes((root / "yes/yes0/1.dcm").read_bytes())
    assert run("inspect", root, tmp_path / "out") == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "part 2 2 (1) 2 (1) 4 (2) all 6 (3) 6 (3) 12 (6)" in printed
    assert "1 duplicate of another slice" in printed
    assert "yes/copy" in printed
    assert len(read_table(tmp_path / "out/inspected_slices.csv")) == 12
    assert len(read_table(tmp_path / "out/left_out.csv")) == 1

    sheet = np.asarray(Image.open(tmp_path / "out/contact_sheet.png").convert("L"))
    tiles = np.lib.stride_tricks.sliding_window_view(sheet, (16, 16))
    for image in load_inputs(build(root), tmp_path / "cache"):
        assert (tiles == image[0] >> 8).all(axis=(2, 3)).sum() == 1


@pytest.mark.parametrize("others", [[], ["data.window=[lung,abdomen,brain]"], ["data.pairs=4"]])
def test_converted_slices_read_back_to_the_same_inputs(tmp_path, capsys, others):
    root, output = write_classes(tmp_path / "data", classes=["=a", "b"]), tmp_path / "PNG (new)"
    others = [*others, "data.positive='=a'", "data.size=20"]
    assert run("convert", root, output, *others, "--key", "key.csv") == 0
    printed_overrides = shlex.split(capsys.readouterr().out.splitlines()[-1])[2:]
    original, converted = build(root, *others), build(output, *printed_overrides)
    assert converted.classes == original.classes == ("b", "=a")
    rows = pd.Index(listed(original)["path"]).get_indexer(read_table("key.csv")["source"])
    assert sorted(rows) == list(range(len(original.samples)))
    expected = original.samples[rows].renumbered()
    assert_array_equal(converted.samples.label, expected.label)
    assert_array_equal(converted.samples.person, expected.person)
    inputs = [load_inputs(each, tmp_path / "cache") for each in (converted, original)]
    assert_array_equal(inputs[0], inputs[1][rows])


@pytest.mark.parametrize(
    ("folder", "tags", "others"),
    [
        ("a,b [2024] ${x} 'q'", {}, []),
        ("2024_01", {}, ["data.window=0/8000"]),
        ("png", {"PatientID": ""}, ["cv.group_by=slice", "cv.holdout=0.2"]),
    ],
)
def test_the_command_that_convert_prints_runs_as_printed(tmp_path, capsys, folder, tags, others):
    root = write_classes(tmp_path / "data", patients=4, **tags)
    gepoc("convert", f"data.root={root}", f"output_dir={folder}", "data.size=16", *others)
    _, *command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    gepoc(*command, "model=small_cnn", "model.widths=[4]", "train.epochs=1", "output_dir=run")
    assert len(read_table("run/splits.csv")) == 16


def test_convert_numbers_patients_in_an_order_that_cannot_be_rebuilt(tmp_path):
    root, orders = write_classes(tmp_path / "data", patients=10, slices=1), set()
    for name in "ab":
        assert run("convert", root, tmp_path / name, "--key", f"{name}.csv") == 0
        key = read_table(f"{name}.csv")
        assert key["patient"].is_monotonic_increasing and key["path"].is_monotonic_increasing
        orders.add(tuple(key["source_patient"]))
    assert len(orders) == 2


@pytest.mark.parametrize(
    ("names", "tag", "others"),
    [
        (["Smith", "Jones", "Meyer"], "id of {}", []),
        (["Smith", "Jones", "Meyer"], "", ["cv.group_by=slice"]),
        (["Smith", "control"], "{}", []),
    ],
)
def test_convert_refuses_patients_folders_as_classes(tmp_path, capsys, names, tag, others):
    for name in names:
        write_ct(tmp_path / "data" / name / "1.dcm", PatientID=tag.format(name))
    assert run("convert", tmp_path / "data", tmp_path / "out", *others) == 1
    assert "data.labels=TABLE" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_converted_slices_are_no_external_set_for_their_sources(root, tmp_path):
    assert run("convert", root, tmp_path / "png") == 0
    sources, converted = build(root), build(tmp_path / "png", "data.labels=labels.csv")
    others = build(write_classes(tmp_path / "other", classes=["neg", "pos"]))
    refuse_overlap(converted, others, False, tmp_path / "cache")
    for own, external in [(sources, converted), (converted, sources)]:
        with pytest.raises(GepocError, match="12 external images are in the run's own cohort"):
            refuse_overlap(own, external, False, tmp_path / "cache")


def test_convert_does_not_lose_who_is_who(tmp_path, capsys):
    root = write_classes(tmp_path / "data", PatientID="ANONYMOUS")
    assert run("convert", root, tmp_path / "out") == 1
    assert "data.patient_folder=2" in capsys.readouterr().err


def test_convert_carries_over_no_metadata(tmp_path):
    root, output, key = tmp_path / "data", tmp_path / "out", tmp_path / "key.csv"
    for label in ("no", "yes"):
        write_ct(root / label / "Smith.dcm", PatientID="Smith42", PatientName="Smith^Jo")
    assert run("convert", root, output, "data.size=227", "--key", str(key)) == 0
    assert (output / "labels.csv").read_text().splitlines() == [
        "path,patient,label",
        "images/0000001.png,P00001,no",
        "images/0000002.png,P00001,yes",
    ]
    with Image.open(output / "images/0000001.png") as image:
        assert (image.mode, image.size, image.text) == ("I;16", (227, 227), {})
    assert len(list(output.rglob("*"))) == 4
    assert read_table(key)["source"].tolist() == ["no/Smith.dcm", "yes/Smith.dcm"]


def test_convert_refuses_burned_in_text_unless_told(root, tmp_path, capsys):
    write_ct(root / "yes/text", BurnedInAnnotation="YES")
    assert run("convert", root, tmp_path / "out") == 1
    assert "--allow-burned-in" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
    assert run("convert", root, tmp_path / "out", "--allow-burned-in") == 0


def test_convert_restarts_but_never_overwrites(root, tmp_path, capsys):
    output = tmp_path / "out"
    write_ct(output / ".images.partial/left by a kill")
    assert run("convert", root, output) == 0
    assert len(list(output.glob("*/*"))) == 12
    assert run("convert", root, output) == 1
    assert "is not empty" in capsys.readouterr().err
    assert run("convert", root, tmp_path / "new", "--key", str(tmp_path / "new/key.csv")) == 1
    assert "outside output_dir" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["inspect", "convert"])
def test_nothing_is_written_into_the_data(root, command, capsys):
    assert run(command, root, root / "out") == 1
    assert "inside data.root" in capsys.readouterr().err
    assert not (root / "out").exists()


def test_inspect_does_not_replace_its_own_table_of_labels(root, capsys):
    settings = [*overrides(root), "output_dir=out"]
    gepoc("inspect", *settings)
    message = failure(capsys, "inspect", *settings, "data.labels=out/inspected_slices.csv")
    assert "would replace" in message
