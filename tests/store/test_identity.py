import shutil
from collections import namedtuple
from pathlib import Path

import pydicom
import pytest

import gepoc as package
from gepoc.inference import final_model
from gepoc.store import identity
from tests.forks import spawn
from tests.support import (
    failure,
    fold_stamps,
    gepoc,
    outcome,
    results,
    table,
    tiny,
    wait_until,
)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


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


def test_training_seeds_vary_on_the_folds_that_cv_seed_fixes(phantoms, tmp_path):
    def train(name, *seeds):
        gepoc("train", *tiny(phantoms, tmp_path / name), "data.pairs=16", *seeds)
        order = [fold["fold"] for fold in results(tmp_path / name)["folds"]]
        return (tmp_path / name / "splits.csv").read_text(), order

    assert train("plain", "seed=3") == train("retrained", "seed=1", "cv.seed=3")
    assert outcome(tmp_path / "plain") != outcome(tmp_path / "retrained")
    assert all(a != b for a, b in zip(train("plain", "seed=3"), train("other"), strict=True))

    before = fold_stamps(tmp_path / "plain")
    train("plain", "seed=3", "cv.seed=3")  # the value that it implied
    assert fold_stamps(tmp_path / "plain") == before

    gepoc("report", tmp_path)
    names = ["seed=0, cv.seed=0", "seed=1, cv.seed=3", "seed=3, cv.seed=3"]
    assert sorted(table(tmp_path / "sweep.csv")["settings"]) == names


def test_other_preprocessing_is_another_run(phantoms, run, monkeypatch, capsys):
    for module in (identity, final_model):
        monkeypatch.setattr(module, "PREPROCESSING_VERSION", 3)
    assert "preprocessing version: 2 there, 3 now" in failure(capsys, "train", *tiny(phantoms, run))
    assert "version 2 of gepoc's preprocessing" in package.predict(run, phantoms).warnings[0]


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
        ("cv.seed=1", "cv.seed: 0 there, 1 now"),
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


def test_a_second_process_is_refused_and_a_dead_one_leaves_no_lock(phantoms, tmp_path, capsys):
    endless = [*tiny(phantoms, tmp_path), "train.epochs=100000", "train.patience=null"]
    first = spawn(*endless)
    try:
        wait_until((tmp_path / "results.json").exists)
        assert "another process" in failure(capsys, "train", *endless)
        gepoc("status", tmp_path)
        assert "running" in capsys.readouterr().out
    finally:
        first.kill()
        first.join()
    gepoc("status", tmp_path)
    assert "unfinished" in capsys.readouterr().out
    assert "a different run" in failure(capsys, "train", *tiny(phantoms, tmp_path))


def test_too_little_disk_is_found_before_training(phantoms, tmp_path, monkeypatch, capsys):
    usage = namedtuple("usage", "total used free")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(10**9, 10**9, 10**6))
    assert "GB free" in failure(capsys, "train", *tiny(phantoms, tmp_path))
    assert not (tmp_path / "folds").exists()
