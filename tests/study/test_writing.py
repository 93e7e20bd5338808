"""Weights are written while the next fold trains, and figures wait between quick folds."""

import threading
from types import SimpleNamespace

import pytest

from gepoc.cli import main
from gepoc.cli.console import Console
from gepoc.models import weight_files
from gepoc.study import candidate, fold_runner
from gepoc.study.candidate import SHARE_FOR_FIGURES
from gepoc.study.events import FoldAccepted
from gepoc.training.events import FitEnded, StepEnded
from tests.support import failure, fold_stamps, gepoc, outcome, results, tiny


@pytest.fixture(autouse=True)
def all_weights_count_as_large(monkeypatch):
    monkeypatch.setattr(fold_runner, "SLOW_TO_WRITE", 0)
    monkeypatch.setattr(candidate, "SHARE_FOR_FIGURES", 1e-9)


def on_events(monkeypatch, listener):
    show = Console.__call__
    monkeypatch.setattr(Console, "__call__", lambda own, e: (show(own, e), listener(e)))


def test_a_fold_trains_while_the_last_is_written_and_nothing_on_disk_runs_ahead(
    phantoms, reference_run, tmp_path, monkeypatch
):
    has_stepped, overlaps, save = threading.Event(), [], weight_files.save_snapshot

    def held_back(*arguments):
        if len(overlaps) < 3:  # the last fold has none after it
            overlaps.append(has_stepped.wait(60))
            has_stepped.clear()
        save(*arguments)

    accepted = []

    def listen(event):
        if isinstance(event, FoldAccepted):
            accepted.append(event)
        if isinstance(event, StepEnded) and len(accepted) > len(overlaps):
            has_stepped.set()
        assert len(results(tmp_path)["folds"]) <= len(fold_stamps(tmp_path))

    monkeypatch.setattr(weight_files, "save_snapshot", held_back)
    on_events(monkeypatch, listen)
    gepoc("train", *tiny(phantoms, tmp_path))
    assert overlaps == [True] * 3
    assert outcome(tmp_path) == outcome(reference_run)


def test_a_failed_write_ends_the_run_and_counts_nothing_after_it(
    phantoms, reference_run, tmp_path, monkeypatch, capsys
):
    writes, save = [], weight_files.save_snapshot

    def second_fails(*arguments):
        writes.append(arguments)
        if len(writes) == 2:
            raise OSError("No space left on device")
        save(*arguments)

    monkeypatch.setattr(weight_files, "save_snapshot", second_fails)
    assert "No space" in failure(capsys, "train", *tiny(phantoms, tmp_path))
    assert len(results(tmp_path)["folds"]) == len(fold_stamps(tmp_path)) == 1
    gepoc("train", *tiny(phantoms, tmp_path))
    assert outcome(tmp_path) == outcome(reference_run)


def test_figures_that_waited_are_written_when_a_run_is_interrupted(phantoms, tmp_path, monkeypatch):
    def interrupt(event):
        if isinstance(event, FoldAccepted) and len(event.results.folds) == 2:
            assert event.results.metrics is None
            raise KeyboardInterrupt

    on_events(monkeypatch, interrupt)
    assert main(["train", *tiny(phantoms, tmp_path)]) == 130
    assert results(tmp_path)["metrics"]["cases"] == 24


@pytest.mark.parametrize(("seconds", "folds_with_figures"), [(1, [4]), (60, [1, 2, 3, 4])])
def test_figures_wait_between_quick_folds_only(
    phantoms, tmp_path, monkeypatch, seconds, folds_with_figures
):
    fits, found = [], []

    def note(event):
        if isinstance(event, FitEnded):
            fits.append(event)
        if isinstance(event, FoldAccepted) and event.results.metrics:
            found.append(len(event.results.folds))

    monkeypatch.setattr(candidate, "SHARE_FOR_FIGURES", SHARE_FOR_FIGURES)
    monkeypatch.setattr(candidate, "time", SimpleNamespace(monotonic=lambda: seconds * len(fits)))
    on_events(monkeypatch, note)
    gepoc("train", *tiny(phantoms, tmp_path))
    assert found == folds_with_figures
