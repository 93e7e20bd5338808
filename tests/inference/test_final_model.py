import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pydicom
import pytest
from PIL import Image

import gepoc as package
from gepoc.data.demo import write_cohort
from tests.data.volumes import placed, write_volume
from tests.figures import figures_drawn
from tests.support import failure, gepoc, results, table, tiny, with_model

POSITIVE = "probability_appendicitis"


@pytest.fixture(scope="module")
def held_out_run(phantoms, tmp_path_factory):
    run = tmp_path_factory.mktemp("held_out") / "run"
    with figures_drawn():
        gepoc("train", *tiny(phantoms, run), "cv.holdout=0.25", "data.window=60/300")
    return run


@pytest.fixture
def run(held_out_run, tmp_path):
    return shutil.copytree(held_out_run, tmp_path / "run")


@pytest.fixture
def elsewhere(tmp_path):
    write_cohort(tmp_path / "elsewhere", patients=6, slices=3, seed=1)
    return tmp_path / "elsewhere"


def assert_predict_repeats_the_held_out_test(run, phantoms):
    tested = table(run / "test_predictions.csv")
    again = package.predict(run, [phantoms / path for path in tested["path"]]).slices
    assert sorted(again[POSITIVE]) == pytest.approx(sorted(tested[POSITIVE]), abs=1e-5)


def test_held_out_patients_are_in_no_fold_and_meet_the_ensemble(phantoms, run):
    tested = table(run / "test_predictions.csv")
    assert tested["patient"].nunique() == 6
    assert set(tested["patient"]).isdisjoint(table(run / "predictions.csv")["patient"])
    accuracy = (tested["label"] == tested["prediction"]).mean()
    assert results(run)["test"]["accuracy"]["value"] == pytest.approx(accuracy)
    assert len(results(run)["final_model"]["members"]) == 4
    assert_predict_repeats_the_held_out_test(run, phantoms)


def test_a_refit_replaces_the_ensemble_and_outdates_its_external_test(phantoms, run, elsewhere):
    gepoc("evaluate", run, f"data.root={elsewhere}")
    ensemble = table(run / "test_predictions.csv")
    gepoc(
        "train", *tiny(phantoms, run), "cv.holdout=0.25", "data.window=60/300", "final_model=refit"
    )

    (member,) = results(run)["final_model"]["members"]
    assert member.startswith("refit")
    assert not table(run / "test_predictions.csv").equals(ensemble)
    assert_predict_repeats_the_held_out_test(run, phantoms)
    assert "External (outdated)" in (run / "report.html").read_text()


def test_an_external_set_gets_the_runs_preprocessing_and_its_own_column(run, elsewhere, capsys):
    with figures_drawn():
        gepoc("evaluate", run, f"data.root={elsewhere}", "--name", "site B")

    header = next(line for line in capsys.readouterr().out.splitlines() if "By slice" in line)
    for column in ("Cross-validation", "Held-out test", "External: site B"):
        assert column in header
    scored = table(run / "external" / "site B.csv")
    accuracy = results(run)["external"]["site B"]["accuracy"]["value"]
    assert accuracy == pytest.approx((scored["label"] == scored["prediction"]).mean())
    predicted = package.predict(run, elsewhere).slices
    assert sorted(scored[POSITIVE]) == pytest.approx(sorted(predicted[POSITIVE]), abs=1e-5)

    assert "run's own" in failure(capsys, "evaluate", run, f"data.root={elsewhere}", "data.size=64")
    another = [f"data.root={elsewhere}", "data.pairs=2", "--name", "site B"]
    assert "Choose a --name" in failure(capsys, "evaluate", run, *another)


def test_an_external_set_may_share_no_image_even_under_a_new_identity(
    phantoms, run, elsewhere, capsys
):
    image = pydicom.dcmread(next(phantoms.glob("control/*/1.dcm")))
    image.PatientID, image.SOPInstanceUID = "stranger", pydicom.uid.generate_uid()
    image.save_as(elsewhere / "control" / "copy.dcm")
    message = failure(capsys, "evaluate", run, f"data.root={elsewhere}", "--ids-are-reused")
    assert "control/copy.dcm" in message


def test_shared_patient_ids_are_refused_unless_declared(run, elsewhere, capsys):
    path = next(elsewhere.rglob("*.dcm"))
    image = pydicom.dcmread(path)
    image.PatientID = "SYNTHETIC-0-001"
    image.save_as(path)
    assert "--ids-are-reused" in failure(capsys, "evaluate", run, f"data.root={elsewhere}")
    gepoc("evaluate", run, f"data.root={elsewhere}", "--ids-are-reused")
    assert "other people" in (run / "report.html").read_text()


def test_a_patient_is_recognised_by_tag_when_folders_name_the_ids(run, elsewhere, capsys):
    path = next(elsewhere.rglob("*.dcm"))
    image = pydicom.dcmread(path)
    image.PatientID = "synthetic-0-1"
    image.save_as(path)
    message = failure(capsys, "evaluate", run, f"data.root={elsewhere}", "data.patient_folder=2")
    assert path.parent.name in message


def test_predict_scores_the_plane_that_the_run_was_trained_on(phantoms, tmp_path):
    coronal = shutil.copytree(phantoms, tmp_path / "coronal")
    for path in coronal.rglob("*.dcm"):
        image = pydicom.dcmread(path)
        image.ImageOrientationPatient = [1, 0, 0, 0, 0, -1]
        image.save_as(path)
    gepoc("train", *tiny(coronal, tmp_path / "run"), "data.plane=coronal")
    assert len(package.predict(tmp_path / "run", coronal).slices) == 48


def test_predict_writes_slices_in_anatomical_order_and_a_summary(run, elsewhere, capsys):
    for path in list(elsewhere.rglob("2.dcm")):
        path.rename(path.with_name("z"))
    gepoc("predict", run, elsewhere)

    slices, patients = table("scores.csv"), table("scores_patients.csv").set_index("patient")
    # The phantom's instances run from the head down, and its files are now named 1, z, 3.
    assert slices["instance"].tolist() == [3, 2, 1] * 6
    by_patient = slices.groupby("patient")[POSITIVE]
    assert patients[POSITIVE].to_dict() == pytest.approx(by_patient.mean().to_dict())
    assert patients["highest_appendicitis"].to_dict() == by_patient.max().to_dict()
    assert "--overwrite" in failure(capsys, "predict", run, elsewhere)


def test_predict_says_how_to_read_a_highest_score_and_a_threshold(
    phantoms, reference_run, elsewhere, tmp_path, capsys
):
    def printed(*overrides):
        gepoc("train", *tiny(phantoms, tmp_path / "own"), *overrides)
        capsys.readouterr()
        gepoc("predict", tmp_path / "own", elsewhere, "--overwrite")
        patients = table("scores_patients.csv")
        odd = (patients[POSITIVE] > 0.5) != (patients["prediction"] == "appendicitis")
        text = capsys.readouterr().out
        assert ("need not be the most probable" in text) == odd.any()
        return "most suspect slice" in text, odd.any()

    shutil.copytree(reference_run, tmp_path / "own")
    assert printed("report.patient_score=max", "report.threshold=specificity:0.99") == (True, True)
    assert not printed()[0]


def test_an_unfinished_run_has_no_model(run, elsewhere, capsys):
    shutil.rmtree(run / "folds" / "fold-0")
    assert "unfinished" in failure(capsys, "predict", run, elsewhere)


@pytest.mark.parametrize("model", ["small_cnn", "alexnet"])
def test_the_onnx_export_gives_the_same_probabilities(phantoms, run, tmp_path, model):
    size = 32
    if model == "alexnet":
        run, size = tmp_path / "alexnet", 227
        quick = ["model.weights=none", "model.freeze=all_but_last", "train.augment=false"]
        overrides = [*with_model(tiny(phantoms, run), model), *quick, "data.window=60/300"]
        gepoc("train", *overrides, "data.size=227", "data.pairs=8", "final_model=refit")
    inputs = np.random.default_rng(0).integers(0, 2**16, (3, size, size), np.uint16) >> np.uint16(
        [[[0]], [[1]], [[3]]]
    )
    for number, pixels in enumerate(inputs):
        Image.fromarray(pixels).save(f"{number}.png")

    gepoc("export", run)
    session = onnxruntime.InferenceSession(run / "model.onnx")
    (exported,) = session.run(None, {"images": (inputs[:, None] / 65535).astype(np.float32)})

    expected = package.predict(run, sorted(Path().glob("*.png"))).slices.filter(like="probability_")
    assert exported == pytest.approx(expected.to_numpy(), abs=1e-5)
    about = json.loads(session.get_modelmeta().custom_metadata_map["gepoc"])
    assert about | {"outdated": False} == json.loads((run / "model.onnx.json").read_text())
    assert (about["windows"], about["size"]) == ([{"level": 60, "width": 300}], size)


def test_predict_takes_the_patients_from_folders_when_told(run, elsewhere, capsys):
    for path in elsewhere.rglob("*.dcm"):
        image = pydicom.dcmread(path)
        image.PatientID = "ANON1"
        image.save_as(path)
    gepoc("predict", run, elsewhere, "data.patient_folder=2")
    assert set(table("scores_patients.csv")["patient"]) == {p.name for p in elsewhere.glob("*/*")}
    assert "run's own" in failure(capsys, "predict", run, elsewhere, "data.size=8")


def test_a_converted_copy_is_not_external(phantoms, run, tmp_path, capsys):
    same = ["data.size=32", "data.window=60/300", "data.positive=appendicitis"]
    gepoc("convert", f"data.root={phantoms}", *same, f"output_dir={tmp_path / 'png'}")
    converted = [f"data.root={tmp_path / 'png'}", "data.labels=labels.csv"]
    assert "in the run's own cohort" in failure(capsys, "evaluate", run, *converted)


def test_a_volume_made_of_a_training_slice_is_known_though_its_filling_became_air(
    phantoms, tmp_path, capsys
):
    data = shutil.copytree(phantoms, tmp_path / "data")
    image = pydicom.dcmread(path := next(data.glob("control/*/1.dcm")))
    (hu,) = package.read_ct(path)
    hu[:3, :3] = -2048  # as GE leaves it, whatever its padding tag says
    image.set_pixel_data(hu.astype("i2"), "MONOCHROME2", 16, generate_instance_uid=False)
    image.RescaleIntercept, image.RescaleSlope = 0, 1
    image.save_as(path)
    write_volume(tmp_path / "new/control/case_1.nii", hu[None], placed((1, 1, 1)))
    gepoc("train", *tiny(data, "run"), "train.epochs=1")
    message = failure(capsys, "evaluate", "run", f"data.root={tmp_path / 'new'}")
    assert "1 external images are in the run's own cohort" in message
