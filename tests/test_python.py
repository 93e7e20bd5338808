"""The commands as functions: the same results, in a process that is left as it was."""

import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import hydra
import nbformat
import pandas as pd
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra
from nbclient import NotebookClient

import gepoc
from gepoc.training.denormals import flushing_denormals
from gepoc.training.trainer import Trainer
from tests.support import PROJECT, fold_stamps, outcome, results, table, tiny


def share_flushed():
    """Of quotients too small for a normal float32, and enough for each thread to get some."""
    quotients = torch.full((2**20,), 2e-38, dtype=torch.float32) / 4
    return (quotients.view(torch.int32) == 0).float().mean().item()


def process_state():
    logger = logging.getLogger("gepoc")
    return [
        (logger.level, logger.propagate, list(logger.handlers), logging.raiseExceptions),
        [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)],
        (GlobalHydra.instance().hydra, str(hydra.version.getbase()), dict(os.environ)),
        (torch.get_num_threads(), torch.get_rng_state().tolist(), torch.get_default_dtype()),
        (torch.get_float32_matmul_precision(), torch.backends.mkldnn.matmul.fp32_precision),
        (torch.is_inference_mode_enabled(), torch.is_autocast_enabled("cpu"), share_flushed()),
    ]


@pytest.fixture
def busy_process(monkeypatch):
    """A caller with a Hydra app, and settings that would each change or break a fold."""
    logger, threads = logging.getLogger("gepoc"), torch.get_num_threads()
    for name, value in {"level": logging.ERROR, "propagate": True, "handlers": []}.items():
        monkeypatch.setattr(logger, name, value)
    monkeypatch.setattr(logging, "raiseExceptions", True)
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    torch.set_num_threads(2)
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    with hydra.initialize(version_base="1.2"), torch.inference_mode(), torch.autocast("cpu"):
        yield
    torch.set_float32_matmul_precision("highest")
    torch.set_default_dtype(torch.float32)
    torch.set_num_threads(threads)


def test_an_interrupted_call_loses_nothing_and_leaves_the_process_as_it_was(
    phantoms, reference_run, tmp_path, busy_process, monkeypatch
):
    steps, step = [], Trainer._step

    def counted(*arguments):
        steps.append(step(*arguments))
        if len(steps) == 14:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Trainer, "_step", counted)
    before = process_state()
    with pytest.raises(KeyboardInterrupt):
        gepoc.train(*tiny(phantoms, tmp_path))
    assert process_state() == before
    assert "after 1 of 4 folds" in repr(gepoc.open(tmp_path))

    run = gepoc.train(*tiny(phantoms, tmp_path))
    assert process_state() == before
    assert outcome(run.folder) == outcome(reference_run)
    assert len(steps) == 4 * 3 * 3 and "fold 4/4" in (tmp_path / "train.log").read_text()


@pytest.mark.parametrize("caller_flushes", [False, True])
def test_every_thread_flushes_denormals_while_it_trains(
    phantoms, tmp_path, monkeypatch, request, caller_flushes
):
    shares, step = set(), Trainer._step

    def watched(*arguments):
        shares.add(share_flushed())
        step(*arguments)

    monkeypatch.setattr(Trainer, "_step", watched)
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(3)
    assert share_flushed() == 0  # so the workers exist, and inherit nothing
    with flushing_denormals() if caller_flushes else nullcontext():
        gepoc.train(*tiny(phantoms, tmp_path), "train.epochs=1", "compute.threads=3")
        assert (shares, share_flushed()) == ({1}, caller_flushes)


def test_threads_take_turns_and_a_table_labels_as_folders_do(phantoms, reference_run, tmp_path):
    files = [file.relative_to(phantoms) for file in phantoms.rglob("*.dcm")]
    labels = pd.Series([file.parts[0] for file in files], pd.Index(files, name="path"))
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(gepoc.train, *tiny(phantoms, tmp_path), labels=labels) for _ in "12"]
    first, second = (call.result() for call in calls)
    assert outcome(tmp_path) == outcome(reference_run)
    assert first.results == second.results and first.report.exists()

    stamps = fold_stamps(tmp_path)
    labels.iloc[0] = "control" if labels.iloc[0] != "control" else "appendicitis"
    with pytest.raises(gepoc.GepocError, match="the labels differ"):
        gepoc.train(*tiny(phantoms, tmp_path), labels=labels)
    assert fold_stamps(tmp_path) == stamps


def test_a_missing_cell_makes_no_fractions_of_a_tables_whole_numbers(phantoms):
    files = sorted(file.relative_to(phantoms) for file in phantoms.rglob("*.dcm"))
    grades = [None, *(int(file.parts[0] != "control") for file in files[1:])]
    labels = pd.DataFrame({"path": files, "label": grades}).dropna()
    found = gepoc.inspect(*tiny(phantoms), "data.positive=1", labels=labels)
    assert found.classes == ("0", "1") and (len(found.slices), len(found.left_out)) == (47, 1)
    assert found.contact_sheet.exists() and "SYNTHETIC" not in repr(found)


def test_a_stored_run_is_typed_and_displays_no_patient(reference_run):
    run = gepoc.open(str(reference_run))
    predictions, auc = run.predictions, results(reference_run)["metrics"]["auc"]["value"]
    assert run.results.metrics["auc"].value == auc
    right = (predictions["label"] == predictions["prediction"]).groupby(predictions["fold"]).sum()
    assert right.to_dict() == {fold.fold: fold.correct for fold in run.results.folds}
    pd.testing.assert_frame_equal(predictions, table(reference_run / "predictions.csv"))
    assert f"{auc:.3f}" in run._repr_html_() and "SYNTHETIC" not in run._repr_html_()


def test_predict_takes_a_run_as_it_was_returned(phantoms, reference_run, monkeypatch):
    monkeypatch.setenv("HOME", str(phantoms))
    assert len(gepoc.predict(gepoc.open(reference_run), "~/control").slices) == 24


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gepoc.train("train.epoch=3"), "Did you mean train.epochs"),
        (lambda: gepoc.train("seed=0,1"), "make 2 runs"),
        (lambda: gepoc.train("experiment=gepoc_paper"), "make 5 runs"),
        (lambda: gepoc.train(["seed=1"]), "a text of its own"),
        (lambda: gepoc.train("data.labels=a.csv", labels=pd.DataFrame()), "not both"),
        (lambda: gepoc.inspect(labels="labels.csv"), "takes a pandas table"),
        (lambda: gepoc.inspect(labels=pd.DataFrame({"slices": [[1, 2]]})), "slices holds lists"),
        (lambda: gepoc.inspect(f"cache_dir={__file__}/cache"), "cannot write to the cache"),
        (lambda: gepoc.race("seed=0"), "needs candidates"),
        (lambda: gepoc.compare(".", metric="f2"), "choose from"),
        (lambda: gepoc.open("."), "not a run folder"),
    ],
)
def test_bad_input_raises_gepocs_error(call, message):
    with pytest.raises(gepoc.GepocError, match=message):
        call()


def test_the_example_notebook_runs(tmp_path):
    notebook = nbformat.read(PROJECT / "examples" / "notebook.ipynb", as_version=4)
    check = """
        assert race.winner.folder == run.folder and len(race.table) == 2
        assert race.comparison.table["value"][0] == race.winner.results.metrics["auc"].value
        assert gepoc.compare(race.folder).table["runs"][0] == [run.folder]
    """
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, timeout=240, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    shown = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert "<b>AUC is" in shown and "wins the race" in shown
