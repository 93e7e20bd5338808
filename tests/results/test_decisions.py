"""Unbalanced classes, patients, thresholds and subgroups, through whole runs."""

import json
import re
import shutil

import numpy as np
import onnxruntime
import pytest

import gepoc as package
from gepoc.data.cache import load_inputs
from gepoc.metrics.thresholds import OperatingPoint
from gepoc.store.run import Run
from tests.figures import figures_drawn
from tests.support import failure, fold_stamps, gepoc, results, table, tiny

ILL, WELL, POSITIVE = "appendicitis", "control", "probability_appendicitis"
# Of 32 patients with eight slices, every other one has the finding on two.
FOCAL = [[ILL] * 2 + [WELL] * 6, [WELL] * 8] * 16


def command(data, run, *more):
    return ["train", *tiny(data, run), "data.labels=labels.csv", "data.size=16", *more]


@pytest.fixture(scope="module")
def data(tmp_path_factory, write_scans):
    def tags(patient):
        vendor = "RARE" if patient < 2 else "BIG" if patient < 22 else "SMALL"
        return {"Manufacturer": vendor, "PatientAge": f"{40 + patient:03}Y", "PatientSex": "F"}

    return write_scans(tmp_path_factory.mktemp("focal"), FOCAL, contrast=20, tags=tags)


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    with figures_drawn():
        gepoc(*command(data, run := tmp_path_factory.mktemp("finished") / "run"))
    return run


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_unbalanced_classes_are_led_by_balanced_accuracy_and_another_metric_trains_nothing(
    data, run, capsys
):
    stored, trained = results(run), fold_stamps(run)
    assert stored["estimate"]["metric"] == "balanced_accuracy"
    assert stored["estimate"]["mean"] == pytest.approx(
        stored["metrics"]["balanced_accuracy"]["value"]
    )

    with figures_drawn():
        gepoc(*command(data, run, "metric=auc", "stopping=gepoc"))
    stored, printed = results(run), capsys.readouterr().out
    assert fold_stamps(run) == trained
    assert (stored["estimate"]["metric"], stored["estimate"]["method"]) == ("auc", "predictive")
    assert stored["stopping"]["max_width"] == 0.10
    auc = stored["metrics"]["patient_level"]["auc"]["value"]
    for text in ("G-EPOC is not defined for AUC", "By patient (95%", f"{auc:.3f} by patient"):
        assert text in printed
    gepoc("estimate", run / "predictions.csv", "--folds", 4, "--metric", "auc", "--json")
    assert json.loads(capsys.readouterr().out)["mean"] == pytest.approx(stored["estimate"]["mean"])
    gepoc("replay", run)
    assert "by AUC" in capsys.readouterr().out


def test_probabilities_fit_the_prevalence_and_the_classes_stay_the_networks(tmp_path, write_scans):
    # On noise, a network that has learnt all there is says 0.5, since its loss is weighted.
    data, run = write_scans(tmp_path / "noise", FOCAL, contrast=0), tmp_path / "run"
    gepoc(*command(data, run, "train.batch_size=32", "train.epochs=20", "train.patience=null"))
    predictions, opened = table(run / "predictions.csv"), Run.open(run)
    outputs = np.vstack([opened.record(task).test.probabilities for task in opened.tasks])
    assert (predictions["prediction"] == ILL).tolist() == (outputs[:, 1] > 0.5).tolist()
    assert outputs[:, 1].mean() > 0.4
    fit = results(run)["metrics"]["calibration"]
    assert fit["mean_probability"] == pytest.approx(predictions[POSITIVE].mean())
    assert fit["mean_probability"] == pytest.approx(1 / 8, abs=0.03)
    assert package.predict(run, data).slices[POSITIVE].mean() == pytest.approx(1 / 8, abs=0.03)


def assert_thresholds_come_from_other_folds(rows, known, point):
    for fold, own in rows.groupby("fold"):
        others = known[known["fold"] != fold]
        fitted = OperatingPoint.parse(point).fit(
            (others["label"] == ILL).to_numpy(), others[POSITIVE].to_numpy()
        )
        assert (own["prediction"] == ILL).tolist() == (own[POSITIVE] >= fitted).tolist()


def test_a_patient_has_the_highest_score_and_a_threshold_from_other_patients(run):
    slices = table(run / "predictions.csv").groupby("patient")
    patients = table(run / "patient_predictions.csv").set_index("patient").sort_index()
    assert patients[POSITIVE].tolist() == pytest.approx(slices[POSITIVE].max().tolist())
    assert patients["label"].tolist() == slices["label"].min().tolist()
    assert_thresholds_come_from_other_folds(patients, patients, "equal")
    figures = results(run)["metrics"]["patient_level"]
    assert min(figures["sensitivity"]["value"], figures["specificity"]["value"]) > 0.4


def test_an_operating_point_is_fitted_on_other_folds_and_kept(data, run, tmp_path, write_scans):
    before = results(run)
    gepoc(*command(data, run, "report.threshold=specificity:0.95"))
    stored, tested = results(run), table(run / "predictions.csv")
    assert stored["folds"] == before["folds"]
    assert stored["metrics"]["specificity"]["value"] == pytest.approx(0.95, abs=0.05)
    assert_thresholds_come_from_other_folds(tested, tested, "specificity:0.95")
    validated = table(run / "validation_predictions.csv")
    assert ((validated["fold"] + 1) % 4 == validated["part"]).all()
    by_part = validated.assign(fold=validated["part"])
    assert_thresholds_come_from_other_folds(by_part, tested, "specificity:0.95")

    rule = stored["decision"]
    elsewhere = write_scans(
        tmp_path / "new", [[WELL] * 3 + [ILL] * 3] * 4, 21, lambda p: {"PatientID": f"n{p}"}
    )
    gepoc("export", run)
    predicted = package.predict(run, data)
    for rows, threshold in (
        (predicted.slices, "threshold"),
        (predicted.patients, "patient_threshold"),
    ):
        assert (rows["prediction"] == ILL).equals(rows[POSITIVE] >= rule[threshold])
    gepoc("evaluate", run, f"data.root={elsewhere}", "data.labels=labels.csv")
    external = table(run / "external" / "external.csv")
    assert (external["prediction"] == ILL).equals(external[POSITIVE] >= rule["threshold"])

    assert json.loads((run / "model.onnx.json").read_text())["decision"] == rule
    opened = Run.open(run)
    images = load_inputs(opened.cohort, opened.config.cache_dir).astype("f4") / 65535
    (exported,) = onnxruntime.InferenceSession(run / "model.onnx").run(None, {"images": images})
    assert sorted(exported[:, 1]) == pytest.approx(sorted(predicted.slices[POSITIVE]), abs=1e-4)

    gepoc(*command(data, run, "report.threshold=0.2"))
    assert results(run)["external"]["external"]["outdated"]


def test_a_bad_threshold_or_subgroup_is_refused_before_training(data, tmp_path, capsys):
    for override, cause in [
        ("report.threshold=specificity:95", "numbers from 0 to 1"),
        ("report.subgroups=[ward]", "names ward"),
        ("metric=f1", "choose from"),
    ]:
        assert cause in failure(capsys, *command(data, tmp_path / "run", override))
    assert not (tmp_path / "run").exists()


def test_subgroups_come_from_dicom_or_the_table_and_single_nobody_out(data, run):
    def sizes():
        found = results(run)["metrics"]["subgroups"]
        return {t: {name: each["patients"] for name, each in found[t].items()} for t in found}

    assert sizes() == {
        "vendor": {"BIG": 20, "SMALL and others": 12},
        "age": {"40-59": 20, "60-79": 12},
    }
    tested = table(run / "predictions.csv")
    big = tested[tested["patient"].str[1:].astype(int).between(2, 21)]
    accuracy = results(run)["metrics"]["subgroups"]["vendor"]["BIG"]["accuracy"]["value"]
    assert accuracy == pytest.approx((big["label"] == big["prediction"]).mean())
    assert "RARE" not in (run / "report.html").read_text()

    with figures_drawn():
        gepoc(*command(data, run, "report.subgroups=[Site,path]"))
    assert sizes() == {"Site": {"B": 16, "A and others": 16}, "path": {}}
    assert "Lone" not in (run / "report.html").read_text()


def test_the_report_leads_with_the_metric_and_ends_with_validation(run):
    page, stored = (run / "report.html").read_text(), results(run)["metrics"]
    by_slice, by_patient = (each["balanced_accuracy"] for each in (stored, stored["patient_level"]))
    heading = re.search("<h1>(.*)</h1>", page)[1]
    assert (
        f"{by_slice['value']:.1%} by slice (95% interval {100 * by_slice['lower']:.1f}-" in heading
    )
    assert f"{by_patient['value']:.1%} by patient" in heading and "chance 50.0%" in heading
    sections = re.findall("<h2>(.*)</h2>", page)
    assert sections[:3] == ["Performance", "Folds", "Cohort"] and sections[-1] == "Validation"
    assert "256 slices of 32 patients cross-validated" in (run / "figures/flow.svg").read_text()
    assert f"By slice: {stored['auc']['value']:.3f}" in (run / "figures/roc.svg").read_text()
    assert "CLAIM 2024" in page


def test_on_noise_a_draw_finds_nothing_by_patient(tmp_path, write_scans):
    labels = [[ILL] * 6 + [WELL] * 6, [WELL] * 12] * 24
    data, run = write_scans(tmp_path / "noise", labels, contrast=0), tmp_path / "run"
    gepoc(*command(data, run, "data.pairs=60", "cv.holdout=0.2", "train.epochs=1"))
    drawn = table(run / "predictions.csv").groupby("patient")["label"].agg(["size", "min"])
    assert (
        drawn.groupby("min")["size"].mean()[ILL] > 1.5 * drawn.groupby("min")["size"].mean()[WELL]
    )

    stored = results(run)
    by_patient, held_out = stored["metrics"]["patient_level"], stored["test"]["patient_level"]
    assert by_patient["auc"]["lower"] < 0.5 < by_patient["auc"]["upper"]
    truth = np.sum([by_patient["confusion_matrix"], held_out["confusion_matrix"]], axis=(0, 2))
    assert truth.tolist() == [24, 24]
    assert "By slice and by patient, the model is not shown to beat chance" in stored["cautions"][0]

    with figures_drawn():
        gepoc(*command(data, small := tmp_path / "small", "data.pairs=12", "train.epochs=1"))
    assert results(small)["metrics"]["patient_level"] is None
    assert "data.pairs left out slices of them" in (small / "report.html").read_text()
    predicted = package.predict(small, data / "p0")
    assert predicted.patients["prediction"].tolist() == [""]
    assert "no threshold for patients" in " ".join(predicted.warnings)


def test_a_finding_that_was_labelled_by_range_is_not_averaged_away(tmp_path, write_scans):
    data, run = write_scans(tmp_path / "data", FOCAL), tmp_path / "run"
    rows = [f"p{n},{ILL},1-2" if n % 2 == 0 else f"p{n},{WELL},all" for n in range(32)]
    (data / "labels.csv").write_text("\n".join(["patient,label,slices", *rows]))
    gepoc(*command(data, run, "train.epochs=6"))
    patients = package.predict(run, data).patients
    assert (patients["slices"] == 8).all()
    assert (
        (patients["prediction"] == ILL) == (patients["patient"].str[1:].astype(int) % 2 == 0)
    ).all()


def test_any_finding_outranks_the_background(tmp_path, write_scans, capsys):
    labels = [[kind] * 2 + [WELL] * 6 for kind in ("epidural", "subdural", WELL)] * 8
    data, run = write_scans(tmp_path / "data", labels), tmp_path / "run"
    with figures_drawn():
        gepoc(*command(data, run, "data.positive=null", "train.epochs=8"))
    figures = results(run)["metrics"]
    by_patient = np.array(figures["patient_level"]["confusion_matrix"])
    assert by_patient.sum(1).tolist() == [8, 8, 8]
    assert by_patient[0, 0] >= 6 and by_patient[1:, 0].sum() <= 2
    found = figures["patient_level"]["any_finding"]["sensitivity"]["value"]
    assert found == by_patient[1:, 1:].sum() / 16
    recalls = [each["sensitivity"]["value"] for each in figures["per_class"].values()]
    assert np.mean(recalls) == pytest.approx(figures["balanced_accuracy"]["value"])

    regions = write_scans(tmp_path / "regions", [["head", "chest", "abdomen"]] * 8)
    gepoc(*command(regions, tmp_path / "other", "data.positive=null"))
    assert "none is the background" in results(tmp_path / "other")["metrics"]["patients_withheld"]
    with_threshold = command(
        regions, tmp_path / "other", "data.positive=null", "report.threshold=0.5"
    )
    assert "against a background" in failure(capsys, *with_threshold)


def test_a_dominant_patient_long_ill_scans_and_unfinished_learning_are_named(tmp_path, write_scans):
    labels = [[ILL] * 60, *[[ILL] + [WELL] * 4, [WELL] * 2] * 10]
    gepoc(*command(write_scans(tmp_path / "data", labels), tmp_path / "run", "train.epochs=2"))
    stored = results(tmp_path / "run")
    said = " ".join(stored["cautions"])
    assert "One patient has 60 of the 130 tested slices" in said
    assert "the count alone has an AUC of 1.00" in said
    improving = sum(fold["best_epoch"] == 2 for fold in stored["folds"])
    assert f"{improving} of 4 folds were still improving" in said
    heading = re.search("<h1>(.*)</h1>", (tmp_path / "run/report.html").read_text())[1]
    assert f"{stored['metrics']['accuracy']['value']:.1%} by slice" in heading
