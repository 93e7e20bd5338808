"""Studies of whole scans, from training to the export."""

import json
import shutil

import nibabel
import numpy as np
import onnxruntime
import pytest
import torch
import torchvision

import gepoc as api
from gepoc.config.compose import load
from gepoc.data.cache import load_inputs
from gepoc.data.preprocessing import Preprocessing
from gepoc.io import process_pool
from gepoc.models.backbones import timm_features
from gepoc.models.building import build_network
from gepoc.models.scans import Bags
from gepoc.models.weights import load_starting_weights
from gepoc.store.run import Run
from tests.data.scans import ct, save
from tests.figures import figures_drawn
from tests.support import failure, gepoc, outcome, results, table, tiny

SLICES = 100


def finding_at(patient):
    """The instance numbers that show it."""
    return {1 + 7 * patient % (SLICES - 1) + step for step in (0, 1)}


def write_scans(root, patients, slices=SLICES, has_finding=True):
    """Each scan is one NIfTI of noise. Odd patients have a bright spot on two slices."""
    for patient in patients:
        rng = np.random.default_rng(patient)
        hu = rng.normal(40, 25, (16, 16, slices))
        for number in finding_at(patient) if patient % 2 and has_finding else ():
            x, y = rng.integers(2, 9, 2)
            hu[x : x + 5, y : y + 5, number - 1] += 180
        folder = root / ("appendicitis" if patient % 2 else "control")
        folder.mkdir(parents=True, exist_ok=True)
        image = nibabel.Nifti1Image(hu.astype(np.int16), np.diag([-1.0, -1, 3, 1]))
        image.to_filename(folder / f"case{patient:03}.nii.gz")
    return root


def by_scan(root, run, *more):
    """A frozen random encoder, with the defaults of such a run."""
    own = [each for each in tiny(root, run) if not each.startswith("train.")]
    return [*own, "data.size=16", "data.sample=scan", "model.freeze=features", *more]


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("scans"), range(32))


@pytest.fixture(scope="module")
def run(scans, tmp_path_factory):
    run = tmp_path_factory.mktemp("scan_run") / "run"
    with figures_drawn():
        gepoc("train", *by_scan(scans, run, "model.pool=attention", "model.widths=[16,32]"))
    return run


@pytest.fixture(autouse=True)
def no_reading_processes(monkeypatch):
    """They read the shared run's scans. For a test's few, starting them is most of the work."""
    monkeypatch.setattr(process_pool, "FEWEST_FILES", np.inf)


def share_pointed_at(evidence):
    tops = evidence[(evidence["rank"] == 1) & evidence["path"].str.startswith("app")]
    return np.mean([row.instance in finding_at(int(row.path[-10:-7])) for row in tops.itertuples()])


def test_attention_and_max_find_two_slices_in_a_hundred_and_point_at_them(scans, run, tmp_path):
    gepoc("train", *by_scan(scans, tmp_path, "model.pool=max", "model.widths=[16,32]"))
    for folder in (run, tmp_path):
        stored = results(folder)
        assert (stored["sample"], stored["metrics"]["cases"]) == ("scan", 32)
        assert stored["metrics"]["auc"]["value"] > 0.95
        assert share_pointed_at(table(folder / "slice_evidence.csv")) > 0.9


def test_scans_of_noise_are_at_chance_and_the_run_says_so(tmp_path):
    root = write_scans(tmp_path / "noise", range(40), slices=5, has_finding=False)
    gepoc("train", *by_scan(root, tmp_path / "run"))
    assert (
        "By scan, the model is not shown to beat chance" in results(tmp_path / "run")["cautions"][0]
    )


def test_the_report_speaks_of_scans_and_shows_the_slices_that_counted(run):
    page = (run / "report.html").read_text()
    assert "by scan (95% interval" in page
    assert "attention-weighted mean" in page
    assert "by slice" not in page.lower()
    assert "case0" not in page
    first = table(run / "cases.csv").iloc[0]
    caption = page.split("Most in favour of appendicitis: slices ")[1]
    assert int(caption.split(",")[0]) in finding_at(int(first["path"][-10:-7]))


def test_predict_and_evaluate_score_new_scans_and_list_their_slices(run, tmp_path, capsys):
    new = write_scans(tmp_path / "new", range(100, 108))
    gepoc("predict", run, new, "-o", tmp_path / "out.csv")
    assert "most toward appendicitis, whatever the prediction" in capsys.readouterr().out
    scored, slices = table(tmp_path / "out.csv"), table(tmp_path / "out_slices.csv")
    assert [path.partition("/")[0] for path in scored["path"]] == scored["prediction"].tolist()
    assert (len(scored), len(slices), share_pointed_at(slices)) == (8, 8 * SLICES, 1)
    for row in scored[scored["prediction"] == "appendicitis"].itertuples():
        assert set(map(int, row.key_slices.split("; ")[:2])) == finding_at(int(row.path[-10:-7]))
    assert table(tmp_path / "out_patients.csv")["scans"].tolist() == [1] * 8

    gepoc("evaluate", run, f"data.root={new}")
    external = table(run / "external/external.csv").sort_values("path")
    expected = scored.sort_values("path")["probability_appendicitis"].to_numpy()
    assert external["probability_appendicitis"].to_numpy() == pytest.approx(expected, abs=1e-5)


def test_one_scan_with_a_finding_makes_a_new_patient_positive(run, tmp_path):
    """Although the run's own patients had one scan each."""
    new, own = (
        write_scans(tmp_path / "new", range(200, 212)),
        shutil.copytree(run, tmp_path / "run"),
    )
    owners = {200: "a", 202: "a", 204: "a", 201: "a", 206: "b", 208: "b"}
    for number, patient in owners.items():
        (source,) = new.glob(f"*/case{number}.nii.gz")
        (folder := tmp_path / "patients" / source.parent.name / patient).mkdir(0o777, True, True)
        source.rename(folder / source.name)
    gepoc(
        "evaluate", own, f"data.root={tmp_path / 'patients'}", "data.patient_folder=2", "--name=a"
    )
    by_patient = results(own)["external"]["a"]["patient_level"]
    assert by_patient["confusion_matrix"] == [[1, 0], [0, 1]]
    predicted = api.predict(run, tmp_path / "patients", patient_folder=2).patients
    assert predicted["prediction"].tolist() == ["appendicitis", "control"]


def test_a_part_of_a_scan_is_scored_with_a_warning(run, tmp_path):
    save(ct(np.random.default_rng(0).integers(1000, 1100, (16, 16), "u2")), tmp_path / "1.dcm")
    assert "far shorter or longer" in " ".join(api.predict(run, tmp_path / "1.dcm").warnings)


def test_the_export_takes_one_scan_of_any_length(run, tmp_path):
    gepoc("export", run, "-o", tmp_path / "model.onnx")
    assert json.loads((tmp_path / "model.onnx.json").read_text())["sample"] == "scan"
    stored, session = Run.open(run), onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for row in (0, 31):
        images = load_inputs(stored.cohort.subset([row]), stored.config.cache_dir) / 65535
        (output,) = session.run(None, {"images": images.astype(np.float32)})
        scored = api.predict(run, stored.cohort.root / stored.cohort.table()["path"][row]).scans
        assert output[0, 1] == pytest.approx(scored["probability_appendicitis"][0], abs=1e-4)


def test_fine_tuning_learns_and_never_holds_a_whole_scan(tmp_path, monkeypatch):
    root = tmp_path / "data"
    for patient in range(16):
        for number in range(20):
            pixels = np.random.default_rng([patient, number]).normal(1060, 25, (16, 16))
            pixels[4:10, 4:10] += 150 * (patient % 2) * (number % 2)
            name = f"{('control', 'appendicitis')[patient % 2]}/{patient}/{number}.dcm"
            save(
                ct(pixels.astype("u2"), PatientID=f"p{patient}", InstanceNumber=number), root / name
            )
    largest, scans = [], Bags.scans

    def counted(bags):
        chunks = list(bags.chunks)
        largest.append(max(map(len, chunks)))
        return scans(bags._replace(chunks=chunks))

    monkeypatch.setattr(Bags, "scans", counted)
    tuned = ["model.freeze=none", "train.slices_per_scan=4", "data.context=1"]
    tuned += ["train.epochs=15", "train.patience=null", "train.learning_rate=1e-3"]
    for name in ("first", "again"):
        gepoc("train", *by_scan(root, tmp_path / name, *tuned))
    assert max(largest) == 16
    assert results(tmp_path / "first")["metrics"]["auc"]["value"] > 0.95
    assert outcome(tmp_path / "first") == outcome(tmp_path / "again")


@pytest.mark.parametrize("name", ["timm", "torchvision"])
def test_a_librarys_network_is_a_pretrained_frozen_encoder(name, tmp_path):
    """Both name ResNet's layers alike."""
    torch.save(torchvision.models.resnet18().state_dict(), tmp_path / "w.pth")
    model = "model=timm" if name == "timm" else "model._target_=torchvision.models.resnet18"
    config = load([model, "data.sample=scan", "data.size=32", f"model.weights={tmp_path}/w.pth"])
    network = build_network(config.model, 2, 0, Preprocessing.of(config.data))
    assert load_starting_weights(network, network.settings).random == ["scan_head"]
    assert network.run_frozen(torch.rand(3, 1, 32, 32)).shape == (3, 512)
    assert all(key.startswith("scan_head") for key in network.state(frozen=False))


def test_timms_download_is_asked_for_without_the_pool():
    features = timm_features(load(["model=timm", "data.sample=scan"]).model, pretrained=False)
    assert "conv1.weight" in features


def test_scans_are_raced(scans, tmp_path):
    gepoc("race", *by_scan(scans, tmp_path, "model.widths=[16,32]", "model.pool=mean,max"))
    assert "by scan is" in (tmp_path / "report.html").read_text()


def test_slices_with_their_scans_labels_lead_with_patients_unless_chosen(phantoms, tmp_path):
    def first_level(*more):
        gepoc("train", *tiny(phantoms, tmp_path), *more)
        page = (tmp_path / "report.html").read_text()
        says = "data.sample=scan" in page, "Labels were given for whole scans" in page
        return page.split("<h1>")[1].split(" by ")[1].split()[0], *says

    assert first_level() == ("patient", True, True)
    assert "data.sample=scan" in (tmp_path / "train.log").read_text().split("fold 1/4")[0]
    assert first_level("data.sample=slice") == ("slice", False, False)  # in the same run


def test_slices_are_predicted_with_the_neighbours_that_they_were_trained_with(phantoms, tmp_path):
    gepoc("train", *tiny(phantoms, tmp_path), "data.context=1", "cv.holdout=0.2")
    held_out = table(tmp_path / "test_predictions.csv").set_index("path")
    scored = api.predict(tmp_path, phantoms).slices.set_index("path").loc[held_out.index]
    column = "probability_appendicitis"
    assert scored[column].to_numpy() == pytest.approx(held_out[column].to_numpy(), abs=1e-5)


def test_neighbours_are_raced_against_none(phantoms, tmp_path):
    gepoc("race", *tiny(phantoms, tmp_path), "data.context=0,1")
    assert sorted(table(tmp_path / "sweep.csv")["settings"]) == ["data.context=0", "data.context=1"]


@pytest.mark.parametrize(
    ("overrides", "advice"),
    [
        (["model.pool=max"], "add data.sample=scan"),
        (["data.sample=scan", "model.pool=median"], "choose from mean, max, attention"),
    ],
)
def test_pooling_is_checked(phantoms, capsys, overrides, advice):
    assert advice in failure(capsys, "train", *tiny(phantoms), *overrides)
