"""What reports, cards and tables say of a run is what it did."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import gepoc as package
from gepoc.data.demo import write_cohort
from gepoc.metrics.bootstrap import measure
from gepoc.report.cohort_tables import characteristics
from gepoc.report.flow import stages
from gepoc.report.formatting import probability
from gepoc.results.ledger import Ledger
from gepoc.store.run import Run
from tests.support import gepoc, results, table, tiny

QUICK = ["train.epochs=1", "cv.folds=3"]


def test_after_a_draw_the_patients_behind_the_figures_are_counted(phantoms, capsys):
    gepoc("train", *tiny(phantoms, run := Path("run")), *QUICK, "data.pairs=6")
    assert table(run / "splits.csv")["patient"].nunique() < 24
    assert results(run)["metrics"]["patient_level"]["cases"] == 24
    gepoc("export", run, "--bundle", "model.gepoc")
    for text in ((run / "report.html").read_text(), capsys.readouterr().out):
        assert "figures by patient are of 24 cross-validated patients" in text
    assert characteristics(Run.open(run))["Patients before the draw"] == ["24", "12", "12"]
    assert stages(Ledger(Run.open(run)), 24)[-1].text.startswith("24 patients")


def test_a_scan_and_its_patient_share_a_threshold_after_a_draw(phantoms):
    settings = ["data.sample=scan", "data.pairs=6", "report.threshold=specificity:0.5"]
    settings.append("train.learning_rate=1e-6")  # or every probability is 0 or 1
    gepoc("train", *tiny(phantoms, run := Path("run")), *QUICK, *settings)
    rule = results(run)["decision"]
    assert rule["threshold"] == rule["patient_threshold"] is not None
    scans, patients = (
        table(run / f"{kind}predictions.csv").set_index("patient")["prediction"]
        for kind in ("", "patient_")
    )
    assert scans.equals(patients[scans.index])


def test_the_card_of_a_split_by_slice_says_that_patients_overlap(phantoms, capsys):
    gepoc("train", *tiny(phantoms, "run"), *QUICK, "cv.group_by=slice")
    (overlap,) = (each for each in results(Path("run"))["warnings"] if "training and test" in each)
    capsys.readouterr()
    gepoc("export", "run", "--bundle", "model.gepoc")
    assert overlap in capsys.readouterr().out


def test_report_brings_an_unfinished_runs_tables_up_to_its_folds(reference_run):
    run = shutil.copytree(reference_run, Path("run"))
    last = results(run)["folds"][-1]["fold"]
    shutil.rmtree(next(run.glob(f"folds/*{last}")))
    gepoc("report", run)
    assert set(table(run / "predictions.csv")["fold"]) == set(range(4)) - {last}
    assert set(table(run / "untested.csv")["part"]) == {last}


@pytest.fixture
def pictures():
    """Noise, so that some are called wrongly. They pass for CT values with an offset of 1024."""
    rng = np.random.default_rng(0)
    for n in range(24):
        path = Path("pictures", ("appendicitis", "control")[n % 2], f"p{n}", "1.png")
        path.parent.mkdir(parents=True)
        Image.fromarray(rng.integers(900, 1300, (32, 32), "u2")).save(path)
    return [*tiny("pictures", "run"), *QUICK, "data.patient_folder=2", "data.check_values=false"]


@pytest.mark.parametrize("images", ["dicom", "all"])
def test_pictures_that_hold_ct_values_are_shown_only_if_asked_for(pictures, images):
    gepoc("train", *pictures, "data.picture_offset=1024", f"report.images={images}")
    assert any(Path("run/figures").glob("case-*.png")) == (images == "all")


def test_an_export_from_pictures_does_not_ask_for_hounsfield_units(pictures):
    gepoc("train", *pictures)
    gepoc("export", "run")
    assert "Hounsfield" not in json.loads(Path("run/model.onnx.json").read_text())["input"]


def test_ages_as_anonymisers_write_them_and_small_counts():
    write_cohort(root := Path("data"), patients=40, slices=1)
    ages = ["90+", ">89", "90 years", "050Y"]
    pd.DataFrame(
        {
            "path": str(path.relative_to(root)),
            "label": path.parts[1],
            "age": ages[n % 4],
            "sex": "F" if n < 10 or n == 39 else "M",
            "year": 2000 + n // 2,
        }
        for n, path in enumerate(sorted(root.rglob("*.dcm")))
    ).to_csv("labels.csv", index=False)
    gepoc(
        "train",
        *tiny(root, "run"),
        *QUICK,
        "data.labels=labels.csv",
        "report.subgroups=[age,sex,year]",
    )
    rows = characteristics(Run.open(Path("run")))
    assert rows["Age, median (quartiles)"][0].startswith("90 ")
    assert rows["Patients by age: 80 and over"][0] == "30"
    assert rows["Patients by sex: M"] == ["29", "-", "-"]  # or one woman's class would follow
    assert "Patients by year: under 2006" in rows


def test_networks_of_one_name_are_not_taken_for_seeds_of_one(phantoms, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    shared = [each for each in tiny(phantoms) if not each.startswith("model")]
    for seed, (module, layer) in enumerate([("with_tanh", "Tanh"), ("with_relu", "ReLU")]):
        Path(f"{module}.py").write_text(
            "from torch import nn\ndef build(num_classes):\n"
            f"    return nn.Sequential(nn.Flatten(), nn.{layer}(), nn.Linear(3072, num_classes))"
        )
        model = [f"model._target_={module}.build", "model.weights=none"]
        gepoc("train", *shared, *QUICK, *model, f"seed={seed}", "cv.seed=0")
    assert len(package.compare("runs").table) == 2


def test_precision_and_f1_need_every_class():
    called = np.array([0] * 9 + [1] * 9 + [2])
    figures = measure(called.clip(max=1), np.eye(3)[called], np.arange(19), seed=0)
    assert figures["precision"].value is figures["f1"].value is None


def test_a_threshold_near_one_is_not_rounded_to_it():
    assert list(map(probability, (0.12345, 0.99961, 1.0))) == ["0.123", "0.99961", "1"]
