import json
import math
import sys
from contextlib import ExitStack

import numpy as np
import pytest

from gepoc.config.compose import load
from gepoc.report.study_report import write_study_report
from gepoc.results import predictions
from gepoc.study import candidate
from gepoc.study.candidate import Job
from gepoc.study.events import FoldAccepted
from gepoc.study.opening import open_run
from gepoc.study.policy import Plan, in_turn
from gepoc.study.study import run_study
from gepoc.training.events import EpochEnded
from tests.support import failure, fold_stamps, gepoc, outcome, results, table, tiny


def decisions(run):
    stored = json.loads((run / "decisions.json").read_text())["decisions"]
    return [(each["finished_folds"], each["next"], each["reason"]) for each in stored]


def in_step_dropping_the_second(candidates):
    """All take their first two folds in step, and then only the first goes on."""
    first, second = candidates
    dropped = len(second.ledger.folds) >= 2
    going = [first] if dropped else candidates
    jobs = [Job(each, task) for each in going for task in each.ledger.missing_tasks()]
    jobs.sort(key=lambda job: job.candidate.run.tasks.index(job.task))
    return Plan(jobs, {first: "leads", second: "dropped" if dropped else "may yet win"})


def check_a_study_of_two(phantoms, reference_run, folder, *executor):
    settings = {"first": [], "second": ["seed=1", "cv.seed=0"]}
    events = []
    with ExitStack() as stack:
        candidates = [
            stack.enter_context(
                open_run(load([*tiny(phantoms, folder / name), *own, *executor]), folder)
            )
            for name, own in settings.items()
        ]
        run_study(candidates, in_step_dropping_the_second, events.append)
        _, summary = write_study_report(folder).table()

    accepted = [event.folder.name for event in events if isinstance(event, FoldAccepted)]
    assert accepted == ["first", "second", "first", "second", "first", "first"]
    assert outcome(folder / "first") == outcome(reference_run)
    assert decisions(folder / "second")[-1] == (2, None, "dropped")
    assert [row[2] for row in summary] == ["4/4", "2/4"]

    # A dropped candidate is an ordinary run.
    before = fold_stamps(folder / "second")
    for name in ("second", "alone"):
        gepoc("train", *tiny(phantoms, folder / name), *settings["second"])
    assert before.items() < fold_stamps(folder / "second").items()
    assert outcome(folder / "second") == outcome(folder / "alone")


def test_a_policy_interleaves_candidates_and_drops_one(phantoms, reference_run, tmp_path):
    check_a_study_of_two(phantoms, reference_run, tmp_path)


def test_decisions_are_kept_across_resumes_and_changes_of_rule(phantoms, tmp_path):
    loose = [*tiny(phantoms, tmp_path), "stopping=predictive", "stopping.max_width=0.9"]
    gepoc("train", *loose)
    gepoc("train", *loose)
    stop = results(tmp_path)["estimate"]["reason"]
    gepoc("train", *tiny(phantoms, tmp_path))

    first, second, third, last = (f"fold-{fold['fold']}" for fold in results(tmp_path)["folds"])
    assert decisions(tmp_path) == [
        (0, first, "no fold has finished"),
        (1, second, "no stop before fold 3"),
        (2, third, "no stop before fold 3"),
        (3, None, stop),
        (3, last, "every fold is run"),
        (4, None, "all folds are done"),
    ]


def test_events_tell_of_every_epoch_and_name_no_patient(phantoms, tmp_path):
    events = []
    with open_run(load(tiny(phantoms, tmp_path)), tmp_path) as candidate:
        run_study([candidate], in_turn, events.append)

    epochs = [event.figures for event in events if isinstance(event, EpochEnded)]
    assert epochs == [epoch for fold in results(tmp_path)["folds"] for epoch in fold["history"]]
    for secret in ("SYNTHETIC-", ".dcm", "1.2.826"):
        assert secret not in repr(events)


def test_a_folds_figures_are_resampled_once(phantoms, tmp_path, monkeypatch):
    sizes, measure = [], predictions.measure
    monkeypatch.setattr(
        predictions,
        "measure",
        lambda labels, *rest: sizes.append(len(labels)) or measure(labels, *rest),
    )
    monkeypatch.setattr(candidate, "SHARE_FOR_FIGURES", np.inf)  # as between slow folds
    gepoc("train", *tiny(phantoms, tmp_path))
    # Each fold's own, and after it the pooled test and validation sets, by slice and by patient.
    # The first fold's test patients have no other fold to take their threshold from.
    # Each class's come once, at the end.
    assert len(sizes) == 4 * (1 + 4) - 1 + 2


def test_validation_scores_are_those_of_the_tested_epoch(phantoms, tmp_path):
    gepoc("train", *tiny(phantoms, tmp_path), "train.epochs=6", "train.learning_rate=3e-2")
    folds, scored = results(tmp_path)["folds"], table(tmp_path / "validation_predictions.csv")
    assert any(fold["best_epoch"] < len(fold["history"]) for fold in folds)
    for fold in folds:
        own = scored[scored["fold"] == fold["fold"]]
        losses = [-math.log(row[f"probability_{row['label']}"]) for _, row in own.iterrows()]
        tested = fold["history"][fold["best_epoch"] - 1]
        assert np.mean(losses) == pytest.approx(tested["validation_loss"], abs=1e-4)


def test_a_missing_dask_is_named_before_any_data_is_read(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "gepoc.study.dask_executor", None)
    assert "[dask] extra" in failure(capsys, "train", *tiny(tmp_path / "absent"), "executor=dask")
