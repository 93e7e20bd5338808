"""Small, real runs for the tests."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil

from gepoc.cli import main

PROJECT = Path(__file__).parents[1]
SCRIPT = PROJECT / "scripts" / "train.py"


def tiny(root, output_dir=None):
    """Overrides for a run of about a second. Later overrides win."""
    return [
        f"data.root={root}",
        "data.positive=appendicitis",
        "data.size=32",
        "model=small_cnn",
        "model.widths=[4,8]",
        "cv.folds=4",
        "train.epochs=3",
        "train.batch_size=8",
        "train.learning_rate=3e-3",
        "stopping=none",
        "device=cpu",
        "compute.threads=1",
        *([f"output_dir={output_dir}"] if output_dir else []),
    ]


def with_model(overrides, name):
    """The same overrides for another model, which has none of small_cnn's options."""
    return [*(o for o in overrides if not o.startswith("model")), f"model={name}"]


def gepoc(*arguments):
    assert main(list(map(str, arguments))) == 0


def failure(capsys, *arguments):
    """The message of a command that must fail without a traceback."""
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 1
    message = capsys.readouterr().err
    assert "Traceback" not in message
    assert "Error executing job" not in message
    return message[message.rindex("error: ") :].strip()


def start(*overrides, **options):
    """`python scripts/train.py` as a process of its own."""
    command = [sys.executable, SCRIPT, *map(str, overrides)]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def finish(process):
    output, _ = process.communicate(timeout=240)
    assert process.returncode == 0, output
    return output


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return found


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def results(run):
    return json.loads((run / "results.json").read_text())


def table(path):
    return pd.read_csv(path, dtype={"patient": str}, keep_default_na=False)


def outcome(run):
    """All that must not depend on how a run was carried out."""
    stored = results(run)
    folds = [{k: fold[k] for k in ("fold", "correct", "history")} for fold in stored["folds"]]
    predictions = [(run / f"{kind}predictions.csv").read_text() for kind in ("", "validation_")]
    return folds, stored["estimate"], stored["stopped_early"], stored["metrics"], predictions


def fold_stamps(run):
    return {path.parent.name: path.stat().st_mtime_ns for path in run.glob("folds/*/record.json")}
