import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest
import yaml

import gepoc as package
from gepoc.config.base import flatten
from gepoc.config.compose import load
from gepoc.data.demo import write_cohort
from tests.support import (
    PROJECT,
    failure,
    gepoc,
    outcome,
    results,
    table,
    tiny,
    with_model,
)


def test_the_run_folder_holds_what_scripts_rely_on(reference_run):
    stored = results(reference_run)
    predictions, splits = (table(reference_run / f"{n}.csv") for n in ("predictions", "splits"))

    assert stored["format_version"] == 2
    assert not stored["stopped_early"]
    assert sorted(fold["fold"] for fold in stored["folds"]) == [0, 1, 2, 3]
    for fold in stored["folds"]:
        tested = predictions[predictions["fold"] == fold["fold"]]
        assert set(tested["path"]) == set(splits["path"][splits["part"] == fold["fold"]])
        assert fold["correct"] == (tested["label"] == tested["prediction"]).sum()
        assert fold["accuracy"] == fold["correct"] / len(tested)
    assert stored["estimate"]["mean"] == pytest.approx(
        np.mean([fold["accuracy"] for fold in stored["folds"]])
    )
    assert splits.groupby("patient")["part"].nunique().max() == 1
    assert np.allclose(predictions.filter(like="probability_").sum(axis=1), 1)
    assert yaml.safe_load((reference_run / "config.yaml").read_text())["cv"]["folds"] == 4
    assert "fold 4/4" in (reference_run / "train.log").read_text()
    assert not (reference_run / "work").exists()


@pytest.mark.usefixtures("figures")
def test_the_demo_learns_skips_folds_and_says_that_it_is_synthetic(capsys):
    quick = ["model=small_cnn", "model.widths=[4,8]", "data.size=32", "train.learning_rate=3e-3"]
    gepoc("train", *quick, "compute.threads=1", "device=cpu")

    (run,) = Path("runs").iterdir()
    stored, output = results(run), capsys.readouterr().out
    assert stored["synthetic"]
    assert "Synthetic" in output
    assert 0.75 < stored["estimate"]["mean"] < 1
    assert stored["stopped_early"]
    order = [fold["fold"] for fold in stored["folds"]]
    assert order != sorted(order)
    assert re.search(r"fold +3/10 .* mean .* G-EPOC .* predictive .* go on", output)
    assert "the predictive method would" in output

    counts = [[fold[key] for fold in stored["folds"]] for key in ("correct", "total")]
    width = stored["stopping"]["max_width"]
    last = package.estimate(*counts, max_width=width)
    assert last.stop
    assert (last.lower, last.upper) == (stored["estimate"]["lower"], stored["estimate"]["upper"])
    assert not package.estimate(*(column[:-1] for column in counts), max_width=width).stop

    splits, tested = table(run / "splits.csv"), table(run / "predictions.csv")
    untested = set(splits["patient"]) - set(tested["patient"])
    assert set(table(run / "untested.csv")["patient"]) == untested


def test_the_demo_recipe_never_applies_to_real_data():
    real = load(["data.root=somewhere"])
    assert (real.train.epochs, real.stop_rule([0]).width_limit, real.data.size) == (10, 0.20, 227)
    assert load(["data.root=somewhere", "stopping=predictive"]).stopping.max_width == 0.10


def test_a_target_stops_the_run(phantoms, tmp_path):
    rule = ["stopping=predictive", "stopping.max_width=0.001", "stopping.target=0.02"]
    gepoc("train", *tiny(phantoms, tmp_path), *rule)
    assert results(tmp_path)["stopped_early"]
    assert "above the target" in results(tmp_path)["estimate"]["reason"]


def test_test_slices_never_steer_training(phantoms, reference_run, tmp_path):
    """Other pixels in a fold's test part must leave its weights as they were."""
    first = results(reference_run)["folds"][0]["fold"]
    changed = shutil.copytree(phantoms, tmp_path / "data")
    splits = table(reference_run / "splits.csv")
    for path in splits["path"][splits["part"] == first]:
        image = pydicom.dcmread(changed / path)
        image.PixelData = image.pixel_array[::-1].tobytes()
        image.save_as(changed / path)
    gepoc("train", *tiny(changed, tmp_path / "run"))

    weights = Path("folds", f"fold-{first}", "weights.safetensors")
    assert (tmp_path / "run" / weights).read_bytes() == (reference_run / weights).read_bytes()
    assert outcome(tmp_path / "run") != outcome(reference_run)


def test_the_best_epoch_is_the_one_tested_and_patience_ends_the_fold(phantoms, tmp_path):
    gepoc("train", *tiny(phantoms, tmp_path / "long"), "train.epochs=40", "train.patience=1")
    fold = results(tmp_path / "long")["folds"][0]
    losses = [epoch["validation_loss"] for epoch in fold["history"]]
    assert len(losses) == fold["best_epoch"] + 1 < 40
    assert losses[fold["best_epoch"] - 1] == min(losses)

    gepoc("train", *tiny(phantoms, tmp_path / "short"), f"train.epochs={fold['best_epoch']}")
    weights = Path("folds", f"fold-{fold['fold']}", "weights.safetensors")
    assert (tmp_path / "long" / weights).read_bytes() == (tmp_path / "short" / weights).read_bytes()


@pytest.mark.usefixtures("figures")
def test_three_classes_and_three_windows(tmp_path):
    write_cohort(tmp_path / "data", patients=16, slices=1)
    write_cohort(tmp_path / "more", patients=16, slices=1, seed=1)
    (tmp_path / "more" / "control").rename(tmp_path / "data" / "other")
    three = ["data.positive=null", "data.window=[abdomen,bone,lung]"]
    gepoc("train", *tiny(tmp_path / "data", tmp_path / "run"), *three)

    assert np.shape(results(tmp_path / "run")["metrics"]["confusion_matrix"]) == (3, 3)
    assert table(tmp_path / "run" / "predictions.csv").filter(like="probability_").shape == (24, 3)


@pytest.mark.usefixtures("figures")
def test_folds_by_slice_say_that_patients_overlap(phantoms, tmp_path):
    gepoc("train", *tiny(phantoms, tmp_path), "cv.group_by=slice")
    assert results(tmp_path)["patients_overlap"]
    assert "patients overlap" in (tmp_path / "report.html").read_text()


def test_a_loss_that_is_not_finite_is_an_error_and_no_fold(phantoms, tmp_path, capsys):
    message = failure(capsys, "train", *tiny(phantoms, tmp_path), "train.learning_rate=1e30")
    assert "not finite" in message
    assert results(tmp_path)["folds"] == []


def test_own_config_folder_and_own_model(phantoms, tmp_path):
    Path("my_networks.py").write_text(
        "from torch import nn\n"
        "class Probe(nn.Module):\n"
        "    def __init__(self, num_classes, grid):\n"
        "        super().__init__()\n"
        "        self.pool = nn.AdaptiveAvgPool2d(grid)\n"
        "        self.linear = nn.Linear(3 * grid * grid, num_classes)\n"
        "    def forward(self, x):\n"
        "        return self.linear(self.pool(x).flatten(1))\n"
    )
    Path("conf/model").mkdir(parents=True)
    Path("conf/model/probe.yaml").write_text(
        "_target_: my_networks.Probe\nweights: none\nfreeze: none\ngrid: 4\n"
    )
    gepoc("train", "--config-dir", "conf", *with_model(tiny(phantoms, tmp_path), "probe"))
    assert results(tmp_path)["model"] == "Probe"
    assert load(["model=probe"], Path("conf")).model.options == {"grid": 4}


def test_paths_need_no_quoting(phantoms, reference_run, tmp_path):
    root, run = tmp_path / "Röntgen 腹部 (2024)", tmp_path / "Läufe (1)"
    root.symlink_to(phantoms)
    gepoc("train", *tiny(root, run))
    assert outcome(run) == outcome(reference_run)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ("train.epoch=3", "Did you mean train.epochs?"),
        ("+train.epoch=3", "Did you mean train.epochs?"),
        ("train.epochs=many", "train.epochs=many"),
        ("train.epochs=0", "greater than 0"),
        ("stopping=predictiv", "gepoc, none, predictive"),
        ("stopping.max_width=20", "between 0 and 1"),
        ("data.pairs=4,6", "-m"),
        ("epochs", "key=value"),
        ("device=gpu", "cuda"),
        ("device=cuda:63", "device=cpu"),
        ("model.freeze=conv9", "block1"),
        ("model.weights=missing.pth", "no file missing.pth"),
        ("model.weights=imagenet", "a file or none"),
        ("model._target_=no_such.Net", "no_such"),
    ],
)
def test_a_mistake_gets_one_line_before_any_training(phantoms, tmp_path, capsys, mistake, advice):
    message = failure(capsys, "train", *tiny(phantoms, tmp_path / "run"), mistake)
    assert advice in message
    assert "\n" not in message
    assert not (tmp_path / "run").exists()


def test_gepoc_refuses_too_many_folds_before_reading_data(capsys):
    assert "predictive" in failure(capsys, "train", "data.root=nowhere", "cv.folds=20")


def test_a_public_data_set_needs_its_root(capsys):
    assert "data.root must be set" in failure(capsys, "train", "data=ct_ich")


@pytest.mark.parametrize("path", sorted(PROJECT.glob("configs/*/*.yaml")), ids=lambda p: p.stem)
def test_every_config_composes_with_its_own_values(path):
    group, written = path.parent.name, yaml.safe_load(path.read_text())
    composed = load([f"{group}={path.stem}", "data.root=somewhere"]).model_dump(mode="json")
    composed = flatten(composed if group == "experiment" else composed[group])
    literal = {
        key: value
        for key, value in flatten(written).items()
        if value is not None and not re.search(r"^(defaults|hydra|window)|\$", f"{key} {value}")
    }
    assert literal or path.stem == "auto"  # which only picks another; test_own_split.py has it
    assert {key: composed[key] for key in literal} == literal


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        (["--help"], "usage: gepoc train"),
        (["--hydra-help"], "--multirun,-m : "),
        (["seed=7", "--cfg", "job"], "seed: 7"),
        (["-c", "job", "--resolve", "-p", "cv", "cv.folds=6"], "folds: 6"),
        (["--info", "defaults"], "model/alexnet"),
        (["-sc", "install=bash"], "complete -o"),
    ],
)
def test_hydras_flags_print_and_train_nothing(capsys, flags, shown):
    gepoc("train", *flags)
    assert shown in capsys.readouterr().out
    assert not Path("runs").exists()


def test_quick_commands_never_import_torch(reference_run):
    program = (
        "import sys, gepoc; from gepoc.cli import main;"
        "gepoc.estimate([8, 9], [10, 10]);"
        "assert main(['estimate', '8/10', '9/10']) == 0;"
        f"assert main(['status', {str(reference_run)!r}]) == 0;"
        f"assert main(['replay', {str(reference_run)!r}]) == 0;"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)


def test_real_ct_trains_from_pretrained_convolutions(real_data, tmp_path):
    gepoc(
        "train",
        "data=tcga_contrast",
        f"data.root={real_data / 'tcga_contrast'}",
        f"model.weights={real_data / 'alexnet_features.safetensors'}",
        "model.freeze=all_but_last",
        "train.augment=false",
        "train.learning_rate=3e-3",
        "cv.folds=4",
        "compute.threads=1",
        f"output_dir={tmp_path}",
    )
    assert table(tmp_path / "splits.csv").groupby("patient")["part"].nunique().max() == 1
    assert results(tmp_path)["metrics"]["auc"]["value"] > 0.6

    series = package.predict(tmp_path, real_data / "abdomen_series")
    assert len(series.slices) == series.patients["slices"].item() == 93
