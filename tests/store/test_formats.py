"""The `format_1` folders were stored by release 0.1.0. Never regenerate them: add a migration."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest
import torch

import gepoc as package
from gepoc.config.compose import load
from gepoc.config.schema import Config
from gepoc.config.training import TrainSettings
from gepoc.store.identity import Identity
from gepoc.store.results import Results
from gepoc.store.run import Run
from gepoc.study.opening import open_run
from tests.figures import figures_drawn
from tests.support import failure, fold_stamps, gepoc, results, table, tiny, with_model


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "run")


@pytest.fixture
def sweep(tmp_path):
    """Its first run has an external test. The second was interrupted in its second fold."""
    return shutil.copytree(Path(__file__).with_name("format_1_sweep"), tmp_path / "sweep")


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def leaves(value, path=""):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, inner in items for k, v in leaves(inner, f"{path}/{key}").items()}


def test_a_run_of_format_1_opens_whole(phantoms, run):
    stored, predictions = results(run), table(run / "predictions.csv")

    with figures_drawn():
        gepoc("report", run)
    assert f"{stored['estimate']['mean']:.1%}" in (run / "report.html").read_text()
    assert len(package.predict(run, phantoms).slices) == 48

    gepoc("train", *tiny(phantoms, run), "cv.holdout=0.2")
    resumed = table(run / "predictions.csv")
    assert len(resumed) > len(predictions)
    assert resumed[: len(predictions)].equals(predictions)


def test_ct_of_format_1_is_still_ct_without_uids(run):
    edit(run / "run.json", lambda stored: stored["cohort"]["slices"].update(uid=[""] * 48))
    assert Run.open(run).cohort.slices.is_ct.all()


@pytest.mark.usefixtures("figures")
def test_a_sweep_of_format_1_keeps_every_figure_and_repeats_no_step(
    phantoms, sweep, monkeypatch, capsys
):
    (finished,), (interrupted,) = sweep.glob("*pairs9-*"), sweep.glob("*pairs12-*")
    before = leaves(results(finished)) | {"/format_version": 2, "/estimate/metric": "accuracy"}
    assert "/external/site B/auc/value" in before
    migrated = Results.read(finished / "results.json").model_dump(mode="json")
    assert before.items() <= (leaves(migrated) | {"/format_version": 2}).items()
    gepoc("status", sweep)
    assert "1/3" in capsys.readouterr().out

    kept, steps, step = fold_stamps(finished), [], torch.optim.Adam.step
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: steps.append(step(self)))
    gepoc("train", "-m", *tiny(phantoms, sweep), "cv.folds=3", "data.pairs=9,12")

    assert sorted(sweep.glob("cohort-*")) == sorted([finished, interrupted])
    assert fold_stamps(finished) == kept
    after = leaves(results(finished))
    # The changelog lists what is computed in another way now.
    anew = r"/(metrics|validation)/(patient_level/.*|.*/(lower|upper|reason))"
    anew += r"|.*/ranges/predictive/.*|.*/outdated"
    same = {key: value for key, value in before.items() if not re.fullmatch(anew, key)}
    assert {key: after[key] for key in same} == pytest.approx(same)
    assert "release 0.1.0" in after["/metrics/patients_withheld"]
    assert after["/external/site B/outdated"]
    assert len(steps) == 3 * 3 - 5  # three folds of three steps, five of them taken before
    assert table(sweep / "sweep.csv")["state"].tolist() == ["complete"] * 2


@pytest.mark.parametrize(
    ("model", "more", "name"),
    [
        ("small_cnn", [], "cohort-small_cnn-17fc6787"),
        ("alexnet", ["data.size=64"], "cohort-alexnet-5b7ae38a"),
        ("timm", ["model.name=test_resnet"], "cohort-test_resnet-7ebcfef7"),
        (
            "small_cnn",
            ["seed=5", "cv.seed=5", "cv.group_by=slice", "cv.holdout=0.2", "data.pairs=20"],
            "cohort-small_cnn-pairs20-2f9bb8e4",
        ),
    ],
)
def test_default_folders_have_the_names_that_format_1_gave_them(phantoms, model, more, name):
    config = load([*with_model(tiny(phantoms), model), "model.weights=none", *more])
    with open_run(config, Path("runs")) as candidate:
        assert candidate.run.folder.name == name


def test_a_new_setting_at_its_implied_value_leaves_old_runs_as_they_are(run):
    class Train(TrainSettings):
        label_smoothing: float = 0.0

    class Newer(Config):
        train: Train

    stored = Run.open(run)
    network = {key: stored.identity.fingerprints[key] for key in ("layers", "starting weights")}

    def identity(**added):
        settings = stored.config.model_dump()
        settings["train"] |= added
        return Identity.of(Newer.model_validate(settings), stored.cohort, network)

    assert identity() == identity(label_smoothing=0) == stored.identity
    assert identity(label_smoothing=0.1) != stored.identity


def test_a_newer_format_is_refused(phantoms, run, capsys):
    edit(run / "run.json", lambda manifest: manifest.update(format_version=99))
    assert "Upgrade gepoc" in failure(capsys, "train", *tiny(phantoms, run))
    assert "Upgrade gepoc" in failure(capsys, "report", run)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("run.json", lambda stored: stored["config"]["train"].pop("epochs"), "train.epochs"),
        ("run.json", lambda stored: stored["cohort"]["slices"].pop("uid"), "it has no 'uid'"),
        ("run.json", lambda stored: stored.update(format_version="one"), "run.json is damaged"),
        ("folds/fold-2/record.json", lambda stored: stored.update(fold="two"), "(fold: "),
    ],
)
def test_damage_is_named(run, capsys, file, change, cause):
    edit(run / file, change)
    assert cause in failure(capsys, "report", run)


def test_a_file_name_that_is_not_unicode_is_stored_as_it_is(phantoms, tmp_path):
    data, name = shutil.copytree(phantoms, tmp_path / "data"), os.fsdecode(b"R\xf6ntgen.dcm")
    path = next(data.rglob("*.dcm"))
    path = path.rename(path.with_name(name))
    gepoc("train", *tiny(data, tmp_path / "run"))
    assert path.relative_to(data).as_posix() in Run.open(tmp_path / "run").cohort.slices.path
