import json
import shutil
from collections import namedtuple
from pathlib import Path

import pydicom
import pytest

import gepoc as package
from tests.support import failure, gepoc, outcome, results, start, table, tiny, wait_until


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def fold_stamps(run):
    return {path.parent.name: path.stat().st_mtime_ns for path in run.glob("folds/*/record.json")}


@pytest.fixture
def run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "moved run")


def test_moving_the_data_and_the_run_trains_nothing_again(phantoms, reference_run, run, tmp_path):
    before = fold_stamps(run)
    gepoc("train", *tiny(shutil.copytree(phantoms, tmp_path / "moved"), run), "device=auto")
    assert fold_stamps(run) == before
    assert outcome(run) == outcome(reference_run)


def test_the_default_folder_follows_from_the_settings(phantoms):
    gepoc("train", *tiny(phantoms))
    gepoc("train", *tiny(phantoms), "stopping=predictive")
    assert len(list(Path("runs").iterdir())) == 1
    gepoc("train", *tiny(phantoms), "seed=1")
    assert len(list(Path("runs").iterdir())) == 2


def test_a_stricter_rule_trains_only_the_missing_folds(phantoms, reference_run, tmp_path):
    loose = [*tiny(phantoms, tmp_path), "stopping=predictive", "stopping.max_width=0.9"]
    gepoc("train", *loose)
    before = fold_stamps(tmp_path)
    assert results(tmp_path)["stopped_early"]

    gepoc("train", *tiny(phantoms, tmp_path))
    assert before.items() < fold_stamps(tmp_path).items()
    assert outcome(tmp_path) == outcome(reference_run)

    gepoc("train", *loose)  # and a looser one discards nothing
    assert len(results(tmp_path)["folds"]) == 4


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ("train.epochs=4", "train.epochs: 3 there, 4 now"),
        ("seed=1", "the splits differ"),
        ("data.window=lung", "data.window"),
        ("data.pairs=20", "the images differ"),
        ("data.positive=control", "classes"),
        ("model.weights={run}/folds/fold-0/weights.safetensors", "the starting weights differ"),
    ],
)
def test_other_settings_are_refused_and_nothing_is_touched(phantoms, run, capsys, change, shown):
    before = contents(run)
    assert shown in failure(capsys, "train", *tiny(phantoms, run), change.format(run=run))
    assert contents(run) == before


def test_other_pixels_or_labels_are_refused(phantoms, run, tmp_path, capsys):
    data = shutil.copytree(phantoms, tmp_path / "data")
    patient = sorted((data / "control").iterdir())[0]
    moved = patient.rename(data / "appendicitis" / patient.name)
    message = failure(capsys, "train", *tiny(data, run))
    assert "the labels differ" in message
    assert "the images differ" not in message

    moved.rename(patient)
    image = pydicom.dcmread(patient / "1.dcm")
    image.RescaleIntercept = -1000
    image.save_as(patient / "1.dcm")
    assert "the images differ" in failure(capsys, "train", *tiny(data, run))


def test_someone_elses_files_are_not_overwritten(phantoms, reference_run, tmp_path, capsys):
    for name in {path.name for path in reference_run.iterdir()} - {"run.json", ".lock"}:
        (tmp_path / name).write_text("mine")
        assert name in failure(capsys, "train", *tiny(phantoms, tmp_path))
        assert (tmp_path / name).read_text() == "mine"
        (tmp_path / name).unlink()


def test_a_newer_format_is_refused(phantoms, run, capsys):
    manifest = json.loads((run / "run.json").read_text())
    (run / "run.json").write_text(json.dumps(manifest | {"format_version": 99}))
    assert "Upgrade gepoc" in failure(capsys, "train", *tiny(phantoms, run))
    assert "Upgrade gepoc" in failure(capsys, "report", run)


def test_a_run_of_format_1_opens_whole(phantoms, tmp_path):
    """`format_1` was stored by release 0.1.0. Never regenerate it: add a migration instead."""
    run = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "run")
    stored, predictions = results(run), table(run / "predictions.csv")

    gepoc("report", run)
    assert f"{stored['estimate']['mean']:.1%}" in (run / "report.html").read_text()
    assert len(package.predict(run, phantoms).slices) == 48

    gepoc("train", *tiny(phantoms, run), "cv.holdout=0.2")
    resumed = table(run / "predictions.csv")
    assert len(resumed) > len(predictions)
    assert resumed[: len(predictions)].equals(predictions)


def test_a_second_process_is_refused_and_a_dead_one_leaves_no_lock(phantoms, tmp_path, capsys):
    endless = [*tiny(phantoms, tmp_path), "train.epochs=100000", "train.patience=null"]
    with start(*endless) as first:
        try:
            wait_until((tmp_path / "results.json").exists)
            assert "another process" in failure(capsys, "train", *endless)
            gepoc("status", tmp_path)
            assert "running" in capsys.readouterr().out
        finally:
            first.kill()
    gepoc("status", tmp_path)
    assert "unfinished" in capsys.readouterr().out
    assert "a different run" in failure(capsys, "train", *tiny(phantoms, tmp_path))


def test_too_little_disk_is_found_before_training(phantoms, tmp_path, monkeypatch, capsys):
    usage = namedtuple("usage", "total used free")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(10**9, 10**9, 10**6))
    assert "GB free" in failure(capsys, "train", *tiny(phantoms, tmp_path))
    assert not (tmp_path / "folds").exists()
