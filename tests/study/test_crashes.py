"""Kills real runs. GEPOC_TEST_KILLS=60 makes the short test a long one."""

import os
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import nullcontext

import pytest
import torch

from gepoc.cli import main
from tests.figures import figures_drawn
from tests.forks import spawn
from tests.support import failure, gepoc, outcome, results, tiny, wait_until

KILLS = int(os.environ.get("GEPOC_TEST_KILLS", "6"))
EVERY_STEP = "compute.checkpoint_seconds=0"


def checkpoint(run):
    return next(run.glob("work/*/checkpoint.safetensors"), None)


def test_runs_killed_at_random_moments_end_as_the_uninterrupted_one(
    phantoms, reference_run, tmp_path
):
    def command(name):
        folder = tmp_path / str(name)
        return folder / "run", [*tiny(phantoms, folder / "run"), f"cache_dir={folder}", EVERY_STEP]

    # Each phase begins with a file, so a kill can be aimed at it however fast the machine is.
    phases = {
        "caching": lambda run: (run.parent / "slices").exists(),
        "training": lambda run: (run / "run.json").exists(),
        "writing results": lambda run: len(list(run.glob("folds/*"))) == 4,
    }
    run, overrides = command("timed")
    process = spawn(*overrides)
    starts = [
        wait_until(lambda begun=begun: begun(run)) and time.monotonic() for begun in phases.values()
    ]
    process.join()
    ends = [*starts[1:], time.monotonic()]
    lengths = {phase: end - start for phase, start, end in zip(phases, starts, ends, strict=True)}

    rng, landed, attempt = random.Random(0), Counter(), 0
    while landed["kills"] < KILLS:
        phase = ["caching", "training", "writing results", "training"][attempt % 4]
        run, overrides = command(attempt := attempt + 1)
        process = spawn(*overrides)
        wait_until(lambda run=run, phase=phase: phases[phase](run))
        time.sleep(rng.uniform(0, lengths[phase]))
        process.kill()
        process.join()
        if process.exitcode == -signal.SIGKILL:
            landed.update(["kills", phase])
            landed["half-written file"] += any(run.parent.rglob("*.partial"))
            landed["from a checkpoint"] += checkpoint(run) is not None

        # A figure may be what the kill left half written.
        with figures_drawn() if (run / "figures").exists() else nullcontext():
            gepoc("train", *overrides)
        assert outcome(run) == outcome(reference_run)
        assert not (run / "work").exists()
        assert not any(run.rglob("*.partial"))
    print("\nKills that landed:", dict(landed))


def with_long_folds(phantoms, run):
    rule = ["stopping=predictive", "stopping.max_width=0.99"]
    return [*tiny(phantoms, run), "train.epochs=60", "train.patience=null", *rule]


@pytest.fixture(scope="module")
def long_run(phantoms, tmp_path_factory):
    gepoc("train", *with_long_folds(phantoms, run := tmp_path_factory.mktemp("long")))
    return run


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_fold_in_progress(phantoms, long_run, tmp_path, ending):
    overrides = with_long_folds(phantoms, tmp_path)
    process, log = spawn(*overrides), tmp_path / "train.log"
    wait_until(lambda: log.exists() and "epoch 1" in log.read_text())
    assert not checkpoint(tmp_path)
    os.kill(process.pid, ending)
    process.join()
    assert process.exitcode == (130 if ending == signal.SIGINT else -ending)
    assert checkpoint(tmp_path)

    gepoc("train", *overrides)
    assert outcome(tmp_path) == outcome(long_run)


def interrupt_after(steps, monkeypatch):
    """Raise SIGINT in a given step, and return the list that counts the steps."""
    taken, step = [], torch.optim.Adam.step

    def counted(self):
        taken.append(None)
        if len(taken) == steps:
            signal.raise_signal(signal.SIGINT)
        return step(self)

    monkeypatch.setattr(torch.optim.Adam, "step", counted)
    return taken


@pytest.mark.parametrize("step", [3, 5])  # the last of an epoch, and within one
def test_resuming_repeats_no_step(phantoms, reference_run, tmp_path, monkeypatch, step):
    taken = interrupt_after(step, monkeypatch)
    assert main(["train", *tiny(phantoms, tmp_path)]) == 130
    gepoc("train", *tiny(phantoms, tmp_path))

    assert outcome(tmp_path) == outcome(reference_run)
    epochs = sum(len(fold["history"]) for fold in results(tmp_path)["folds"])
    assert len(taken) == epochs * 3  # 24 training slices in batches of 8


def test_a_truncated_checkpoint_costs_only_its_fold(
    phantoms, reference_run, tmp_path, monkeypatch, capsys
):
    interrupt_after(14, monkeypatch)
    assert main(["train", *tiny(phantoms, tmp_path)]) == 130
    os.truncate(checkpoint(tmp_path), checkpoint(tmp_path).stat().st_size // 2)

    gepoc("train", *tiny(phantoms, tmp_path))
    assert "checkpoint is damaged" in capsys.readouterr().err
    assert outcome(tmp_path) == outcome(reference_run)


@pytest.mark.parametrize("largest_file", [1_000, 20_000, 60_000])  # cache, checkpoint, report
def test_a_write_that_fails_midway_loses_nothing(phantoms, reference_run, tmp_path, largest_file):
    overrides = [*tiny(phantoms, tmp_path / "run"), f"cache_dir={tmp_path}", EVERY_STEP]
    process = spawn(*overrides, largest_file=largest_file)
    process.join()
    assert process.exitcode == 1

    gepoc("train", *overrides)
    assert outcome(tmp_path / "run") == outcome(reference_run)


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_disk_that_fills_up_mid_run(phantoms, reference_run, small_disk, monkeypatch, capsys):
    run, filler = small_disk / "run", small_disk / "filler"

    def fill_disk(*_):
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(2**25))

    interrupt_after(14, monkeypatch)
    previous = signal.signal(signal.SIGINT, fill_disk)
    try:
        assert "No space left" in failure(capsys, "train", *tiny(phantoms, run), EVERY_STEP)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(results(run)["folds"]) == 1

    filler.unlink()
    gepoc("train", *tiny(phantoms, run))
    assert outcome(run) == outcome(reference_run)
