"""A line for each epoch, the time left, and TensorBoard's files as its own reader sees them."""

import re
from pathlib import Path
from types import SimpleNamespace

from gepoc.store.tasks import Task
from gepoc.study.events import FoldAccepted, Planned, RunEpochEnded
from gepoc.study.time_left import TimeLeft
from tests.support import results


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
