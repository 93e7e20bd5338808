"""Room is checked for a whole study, and pruning frees it without costing a result."""

import json
import os
import shutil
from collections import namedtuple

import pytest

from gepoc import predict
from gepoc.store.lock import exclusive
from gepoc.study import disk
from tests.support import failure, fold_stamps, gepoc, outcome, results, table, tiny


@pytest.fixture
def run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "run")


def contents(folder, pattern="*"):
    files = [each for each in folder.rglob(pattern) if each.is_file() and each.name != ".lock"]
    return {str(each.relative_to(folder)): each.read_bytes() for each in files}


def weights(folder):
    return contents(folder, "*.safetensors")


def test_nothing_goes_before_it_is_listed_and_agreed_to(run, capsys, monkeypatch):
    before = contents(run)
    gepoc("prune", run)
    assert "4 file(s) of weights" in capsys.readouterr().out and contents(run) == before

    with exclusive(run):
        gepoc("prune", run, "--yes")
    assert "in use" in capsys.readouterr().out and contents(run) == before

    def begin_a_fit_and_agree(_):
        (run / "work" / "refit-2-epochs").mkdir(parents=True)
        return "y"

    monkeypatch.setattr("sys.stdin", namedtuple("terminal", "isatty")(lambda: True))
    monkeypatch.setattr("builtins.input", begin_a_fit_and_agree)
    gepoc("prune", run)
    assert "left as it is" in capsys.readouterr().out and contents(run) == before

    monkeypatch.setattr("builtins.input", lambda _: "y")
    gepoc("prune", run)
    kept = {name: content for name, content in contents(run).items() if "pruned" not in name}
    assert kept == {name: content for name, content in before.items() if "weights" not in name}


def test_a_pruned_run_resumes_and_gets_its_weights_back(phantoms, reference_run, tmp_path, capsys):
    command = ["train", *tiny(phantoms, run := tmp_path / "run")]
    gepoc(*command, "stopping=gepoc", "stopping.max_width=0.99")
    gepoc("prune", run, "--yes")
    first = fold_stamps(run)
    gepoc("status", run)
    assert "stopped early, pruned" in capsys.readouterr().out

    gepoc(*command)
    assert first.items() < fold_stamps(run).items() and outcome(run) == outcome(reference_run)
    for needs_weights in (["predict", run, phantoms], ["export", run]):
        assert f"`gepoc restore {run}`" in failure(capsys, *needs_weights)

    before = contents(run, "*.json")
    gepoc("restore", run)
    assert weights(run) == weights(reference_run) and contents(run, "*.json") == before
    assert not list(run.rglob("*.pruned"))


def test_frozen_layers_and_a_refit_come_back_from_moved_data(phantoms, tmp_path, capsys):
    data = shutil.copytree(phantoms, tmp_path / "data")
    own = ["model.freeze=block1", "cv.folds=3", "cv.holdout=0.2", "train.epochs=1"]
    own += ["final_model=refit", f"cache_dir={tmp_path / 'cache'}"]
    gepoc("train", *tiny(data, run := tmp_path / "run"), *own)
    before = weights(run)
    gepoc("prune", run, "--cache=0", "--cache-dir", tmp_path / "cache", "--yes")
    assert not weights(run) and "frozen.safetensors" in before

    gepoc("evaluate", run, "--holdout")  # from the stored scores

    data.rename(tmp_path / "moved")
    assert str(data) in failure(capsys, "restore", run)
    gepoc("restore", run, "--data-root", tmp_path / "moved")
    assert weights(run) == before
    assert len(predict(run, tmp_path / "moved", "cpu").slices) == 48


def test_weights_that_give_other_figures_are_not_taken(run, capsys):
    gepoc("prune", run, "--yes")
    stored = json.loads((record := run / "folds/fold-0/record.json").read_text())
    stored["training"]["history"][-1]["training_loss"] += 1e-7  # as on another processor
    record.write_text(json.dumps(stored))
    before = contents(run)
    assert "fold-0 comes out otherwise" in failure(capsys, "restore", run)
    assert contents(run) == before


def test_the_cache_gives_up_its_oldest_entries_and_nothing_else(phantoms, tmp_path, capsys):
    gepoc("inspect", *tiny(phantoms), f"cache_dir={(cache := tmp_path / 'cache')}")
    slices = sorted(cache.glob("slices/*/*"))
    for age, path in enumerate(slices):
        os.utime(path, (2e9 - age, 2e9 - age))
    others = [slices[0].with_name(name) for name in (".being-written.partial", "notes.txt")]
    for path in others:
        path.touch()

    gepoc("prune", "--cache-dir", cache, "--yes")
    assert "in 48 files" in capsys.readouterr().out and all(path.exists() for path in slices)
    room = f"{10.5 * slices[0].stat().st_size / 1000}kB"
    gepoc("prune", "--cache-dir", cache, "--cache", room, "--yes")
    assert {path for path in cache.rglob("*") if path.is_file()} == {*slices[:10], *others}


def room_for(copies, reference_run, monkeypatch):
    size = next(reference_run.glob("folds/*/weights*")).stat().st_size
    header = int.from_bytes(next(reference_run.glob("folds/*/weights*")).read_bytes()[:8], "little")
    usage = namedtuple("usage", "free")(copies * (size - header - 8))
    monkeypatch.setattr(disk, "ROOM_FOR_RESULTS", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)


def test_a_sweep_is_refused_whole_and_finished_runs_need_no_room(
    phantoms, reference_run, tmp_path, monkeypatch, capsys
):
    sweep = ["train", "-m", *tiny(phantoms, f"{tmp_path}/${{seed}}"), "seed=0,1"]
    room_for(4 + disk.CHECKPOINT_COPIES, reference_run, monkeypatch)  # one run
    assert "the sweep needs up to" in failure(capsys, *sweep)
    assert not list(tmp_path.iterdir())

    shutil.copytree(reference_run, tmp_path / "0")
    gepoc(*sweep)
    assert results(tmp_path / "1")["finished"]


def test_a_race_checks_its_room_and_only_its_losers_are_pruned(
    phantoms, reference_run, tmp_path, monkeypatch, capsys
):
    race = ["race", *tiny(phantoms, tmp_path), "train.learning_rate=1e-9,3e-4,1e-2", "metric=auc"]
    room_for(5 + disk.CHECKPOINT_COPIES, reference_run, monkeypatch)
    assert "the race needs up to" in failure(capsys, *race)
    assert not weights(tmp_path)
    room_for(6 + disk.CHECKPOINT_COPIES, reference_run, monkeypatch)
    gepoc(*race)
    assert "if it drops nobody" in capsys.readouterr().err

    summary = table(tmp_path / "sweep.csv")
    winner, *losers = (tmp_path / name for name in summary["run"])
    gepoc("prune", tmp_path, "--dropped", "--yes")
    assert [bool(weights(each)) for each in (winner, *losers)] == [True, False, False]
    room_for(0, reference_run, monkeypatch)
    gepoc(*race)
    assert table(tmp_path / "sweep.csv").equals(summary) and not weights(losers[0])
