import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hydra._internal.hydra import Hydra
from joblib.externals.loky import get_reusable_executor

from tests.figures import figures_drawn
from tests.support import failure, gepoc, outcome, results, table, tiny


def by_size(folder):
    return {results(path.parent)["pairs"]: path.parent for path in folder.glob("*/run.json")}


def test_a_sweep_survives_a_failing_job_and_ends_with_a_table(phantoms, capsys):
    with figures_drawn():
        message = failure(capsys, "train", "-m", *tiny(phantoms), "data.pairs=12,500,20")
    assert "1 of 3 jobs failed" in message

    runs = by_size(Path("runs"))
    (sweep,) = Path("runs").glob("sweep-*")
    summary = pd.read_csv(sweep / "sweep.csv")
    assert summary["state"].tolist() == ["complete", "complete", "failed"]
    summary = summary[:2]
    assert summary["slices_per_class"].tolist() == [12, 20]
    assert summary["mean"].tolist() == pytest.approx(
        [results(runs[n])["estimate"]["mean"] for n in (12, 20)]
    )
    assert (sweep / "figures" / "accuracy_by_size.pdf").exists()

    small, large = (table(runs[n] / "splits.csv").set_index("path")["part"] for n in (12, 20))
    assert small.equals(large[small.index])

    gepoc("status", sweep)
    assert capsys.readouterr().out.count("4/4") == 2
    (sweep / "report.html").unlink()
    (edited := sweep / "figures" / "accuracy_by_size_final.pdf").touch()
    gepoc("report", sweep)
    assert edited.exists()
    assert "2 finished runs" in (sweep / "report.html").read_text()

    gepoc("train", *tiny(phantoms), "data.pairs=12")  # a single run finds the sweep's
    assert "resuming after fold 4" in capsys.readouterr().out


def test_runs_on_labels_that_were_corrected_since_are_marked_and_not_ranked(phantoms, capsys):
    data = shutil.copytree(phantoms, "data")
    sweep = ["train", "-m", *tiny(data, "out"), "cv.folds=3"]
    gepoc(*sweep, "train.epochs=1,2,3")
    earlier = set(table("out/sweep.csv")["run"])
    shutil.move(min(Path("data/control").iterdir()), "data/appendicitis")
    capsys.readouterr()
    gepoc(*sweep, "train.epochs=1,2")
    assert capsys.readouterr().out.count("ranks first") == 1
    rows = table("out/sweep.csv")
    assert set(rows["run"][rows["state"] == "data changed since"]) == earlier
    assert rows["state"].tolist()[:2] == ["complete"] * 2


def test_runs_with_other_settings_get_lines_of_their_own(phantoms, tmp_path):
    gepoc("train", *tiny(phantoms), "-m", "seed=0,1", f"output_dir={tmp_path}/seed${{seed}}")
    assert results(tmp_path / "seed1")["finished"]
    gepoc("report", tmp_path)
    assert table(tmp_path / "sweep.csv")["settings"].tolist() == ["seed=0", "seed=1"]


def test_a_sweep_does_not_overwrite_a_single_run(phantoms, reference_run, tmp_path, capsys):
    run = shutil.copytree(reference_run, tmp_path / "run")
    assert "single run" in failure(capsys, "train", "-m", *tiny(phantoms, run), "seed=0,1")
    assert (run / "report.html").read_text() == (reference_run / "report.html").read_text()


def test_the_papers_preset_sweeps_without_being_told_to(phantoms, tmp_path):
    gepoc("train", "experiment=gepoc_paper", *tiny(phantoms, tmp_path), "data.pairs=8,12")
    assert [results(run)["group_by"] for run in by_size(tmp_path).values()] == ["slice"] * 2


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_a_sweep_runs_and_resumes_under_a_launcher(phantoms, tmp_path, capsys, launcher):
    """One job has to start its run, and the other to train a fold that its run has lost."""
    sweep = ["-m", *tiny(phantoms, tmp_path), "data.pairs=12,20"]
    gepoc("train", *sweep)
    runs = by_size(tmp_path)
    before = {size: outcome(run) for size, run in runs.items()}
    lost = runs[20] / "folds" / f"fold-{results(runs[20])['folds'][-1]['fold']}"
    for folder in (lost, runs[12]):
        shutil.rmtree(folder)
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/folds/*/record.json")}

    capsys.readouterr()
    gepoc("train", *sweep, f"hydra/launcher={launcher}")
    get_reusable_executor(reuse=True).shutdown()  # joblib keeps its workers for minutes
    assert "Slices per class" in capsys.readouterr().out
    assert lost.exists() and by_size(tmp_path) == runs
    assert {size: outcome(run) for size, run in runs.items()} == before
    assert {path: path.stat().st_mtime_ns for path in kept} == kept


def test_a_job_returns_its_metric_to_the_sweeper(phantoms, tmp_path, capsys, monkeypatch):
    returned, multirun = [], Hydra.multirun
    monkeypatch.setattr(Hydra, "multirun", lambda *given: returned.extend(multirun(*given)[0]))
    failure(capsys, "train", "-m", *tiny(phantoms, tmp_path), "metric=auc", "data.pairs=12,500")
    (run,) = by_size(tmp_path).values()
    assert [job.return_value for job in returned] == [results(run)["estimate"]["mean"], 0]


def test_a_job_trains_as_alone_whatever_came_before_it(phantoms, reference_run, tmp_path):
    shared = [each for each in tiny(phantoms, tmp_path) if "learning_rate" not in each]
    gepoc("train", "-m", *shared, "cv.seed=0", "seed=1,0", "train.learning_rate=1e-2,3e-3")
    stored = {path.parent: json.loads(path.read_text()) for path in tmp_path.glob("*/run.json")}
    (last,) = (
        run
        for run, each in stored.items()
        if (each["config"]["seed"], each["config"]["train"]["learning_rate"]) == (0, 3e-3)
    )
    assert outcome(last) == outcome(reference_run)
