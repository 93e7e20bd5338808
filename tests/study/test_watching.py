"""A line for each epoch, the time left, and TensorBoard's files as its own reader sees them."""

import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.hparams.metadata import (
    SESSION_START_INFO_TAG,
    parse_session_start_info_plugin_data,
)
from tensorboard.util.tensor_util import make_ndarray

from gepoc.cli import console, main
from gepoc.store.tasks import Task
from gepoc.study.events import FoldAccepted, Planned, RunEpochEnded
from gepoc.study.time_left import TimeLeft
from tests.support import failure, gepoc, outcome, results, table, tiny


def check_epoch_lines(run):
    pattern = r"fold (\d+)/\d+, epoch (\d+)/\d+: training loss (\S+), .* up to about .* left"
    assert sorted(re.findall(pattern, (run / "train.log").read_text())) == [
        (str(done), str(epoch), f"{figures['training_loss']:.4g}")
        for done, fold in enumerate(results(run)["folds"], 1)
        for epoch, figures in enumerate(fold["history"], 1)
    ]


def test_each_epoch_has_its_line(reference_run):
    check_epoch_lines(reference_run)


def test_the_time_left_follows_each_runs_pace_and_the_plan():
    tasks = [Task(f"fold-{n}", "", n, epochs=10) for n in range(3)]
    quick, slow, left = Path("quick"), Path("slow"), TimeLeft()
    left(Planned([(run, task) for task in tasks for run in (quick, slow)], 1))
    assert left.seconds() is None
    for epoch, seconds in enumerate([30, 2, 2, 2], 1):  # with a warm-up
        left(RunEpochEnded(quick, tasks[0], epoch, {}, seconds))
    assert left.seconds() == (60 - 4) * 2

    left(FoldAccepted(quick, SimpleNamespace(folds=[SimpleNamespace(history=[{}] * 4)])))
    left(Planned([(slow, tasks[0]), (quick, tasks[1]), (slow, tasks[1])], 1))
    left(RunEpochEnded(slow, tasks[0], 1, {}, 5))
    assert left.seconds() == 19 * 5 + 4 * 2
    left(Planned([(slow, tasks[0]), (slow, tasks[1])], 8))
    assert left.seconds() == 10 * 5  # no fold is shared among workers


def curves(run):
    """Each folder's figures by tag, as steps and values."""
    reader = EventMultiplexer(tensor_size_guidance={"scalars": 0})
    reader.AddRunsFromDirectory(str(run / "tensorboard")).Reload()
    return {
        name: {
            tag: [
                (each.step, float(make_ndarray(each.tensor_proto)))
                for each in reader.Tensors(name, tag)
            ]
            for tag in tags
        }
        for name, tags in reader.PluginRunToTagToContent("scalars").items()
    }


def check_curves(run):
    stored, shown = results(run), curves(run)

    def by_step(values):
        return [(step, pytest.approx(value)) for step, value in enumerate(values, 1)]

    for fold in stored["folds"]:
        history = fold["history"]
        expected = {tag: by_step(epoch[tag] for epoch in history) for tag in history[0]}
        assert shown[f"fold-{fold['fold']}"] == expected
    means = [fold["running_mean"] for fold in stored["folds"]]
    assert shown["stopping"][f"{stored['metric']}/so_far"] == by_step(means)
    assert shown["."]["final/auc"] == [(0, pytest.approx(stored["metrics"]["auc"]["value"]))]
    return shown


def test_curves_are_live_and_resume_without_doubling(phantoms, tmp_path, monkeypatch):
    command = ["train", *tiny(phantoms, tmp_path), "tracker=tensorboard"]
    line = console._epoch_line

    def interrupt(event):  # with no checkpoint, so that the fold starts again
        if (event.task.title, event.epoch) == ("fold 2/4", 3):
            raise KeyboardInterrupt
        return line(event)

    with monkeypatch.context() as patch:
        patch.setattr(console, "_epoch_line", interrupt)
        assert main(command) == 130
    live = [len(own["training_loss"]) for name, own in curves(tmp_path).items() if "fold" in name]
    assert sorted(live) == [2, 3]
    for file in tmp_path.glob("tensorboard/fold-*/*"):  # as a power cut leaves them
        file.write_bytes(file.read_bytes()[:-5])

    gepoc(*command, "stopping=gepoc", "stopping.max_width=0.99")
    shown, second = check_curves(tmp_path), results(tmp_path)["folds"][1]["ranges"]["gepoc"]
    assert shown["stopping"]["accuracy/gepoc_lower"] == [(2, pytest.approx(second["lower"]))]
    gepoc(*command, "metric=auc")
    shown = check_curves(tmp_path)
    assert not shown["stopping"].get("accuracy/so_far")


def test_a_finished_run_gets_its_files_once_and_they_name_nobody(phantoms, reference_run, tmp_path):
    def files():
        return {str(each.relative_to(run)): each.read_bytes() for each in run.glob("**/events.*")}

    run = shutil.copytree(reference_run, tmp_path / "MARKER")
    gepoc("train", *tiny(phantoms, run), "tracker=tensorboard")
    check_curves(run)
    written = files()
    gepoc("train", *tiny(phantoms, run), "tracker=tensorboard")
    assert files() == written

    reader = EventAccumulator(str(run / "tensorboard")).Reload()
    content = reader.PluginTagToContent("hparams")[SESSION_START_INFO_TAG]
    settings = parse_session_start_info_plugin_data(content).hparams
    assert settings["train.learning_rate"].number_value == 3e-3
    assert settings["model"].string_value == "small_cnn"
    patients = table(run / "splits.csv")["patient"]
    for secret in ("MARKER", phantoms.name, ".dcm", *patients):
        assert not any(secret.encode() in each for each in written.values())


def test_a_failing_tracker_ends_no_run_and_a_missing_one_starts_none(
    phantoms, reference_run, tmp_path, monkeypatch, capsys
):
    command = ["train", *tiny(phantoms, tmp_path), "tracker=tensorboard"]
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "gepoc.study.tensorboard_files", None)
        assert "[tensorboard] extra" in failure(capsys, *command)
    assert not (tmp_path / "folds").exists()

    (tmp_path / "tensorboard").touch()
    gepoc(*command)
    assert capsys.readouterr().err.count("the tracker failed") == 1
    assert outcome(tmp_path) == outcome(reference_run)
