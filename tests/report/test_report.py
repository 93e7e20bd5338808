import base64
import re
import shutil
from unittest.mock import patch

import joblib
import pydicom
import pytest
from matplotlib.figure import Figure

from gepoc.report import drawing_helpers
from tests.support import gepoc, results, table, tiny


def readable(page):
    """The page with its embedded figures decoded."""
    figures = re.findall(r"data:image/svg\+xml;base64,([\w+/=]+)", page)
    return re.sub(r"base64,[\w+/=]+", "", page) + "".join(
        base64.b64decode(f).decode() for f in figures
    )


@pytest.fixture
def run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "run")


def test_the_report_opens_with_the_answer_and_saves_its_figures(run):
    page = (run / "report.html").read_text()
    assert (
        f"{results(run)['metrics']['accuracy']['value']:.1%}" in re.search("<h1>(.*)</h1>", page)[1]
    )
    assert "48 CT slices (24 control, 24 appendicitis) of 24 patients" in page
    assert "learning rate 0.003" in page
    for name in ("ranges", "learning_curves", "roc", "calibration", "confusion_matrix"):
        assert (run / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.usefixtures("figures")
def test_a_helper_draws_half_of_the_figures_and_the_same(reference_run, run, monkeypatch):
    shutil.rmtree(run / "figures")
    monkeypatch.setattr(drawing_helpers, "MOST_HELPERS", 1)
    monkeypatch.setattr(joblib, "cpu_count", lambda: 2)
    with patch.object(Figure, "savefig", autospec=True, side_effect=Figure.savefig) as saved_here:
        gepoc("report", run)
    ours, alone = (
        {path.name: path.read_bytes() for path in each.glob("figures/*")}
        for each in (run, reference_run)
    )
    assert ours == alone
    assert sum(not name.endswith(".png") for name in ours) == 2 * saved_here.call_count == 12


def test_the_report_fetches_nothing_and_names_no_patient(phantoms, run):
    page = (run / "report.html").read_text()
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    text = readable(page) + (run / "results.json").read_text()
    image = pydicom.dcmread(next(phantoms.rglob("*.dcm")))
    for secret in ("SYNTHETIC-", ".dcm", phantoms.name, "pytest", image.SOPInstanceUID[:20]):
        assert secret not in text


def test_the_cases_are_the_most_confident_errors(run):
    predictions = table(run / "predictions.csv").set_index("path")
    wrong = predictions[predictions["label"] != predictions["prediction"]]
    worst = wrong.filter(like="probability_").max(axis=1).nlargest(4)
    assert table(run / "cases.csv")["path"].tolist() == worst.index.tolist() != []
    assert f"({worst.iloc[0]:.1%})" in (run / "report.html").read_text()


@pytest.mark.usefixtures("figures")
@pytest.mark.parametrize("kept", [0, 1, 2])
def test_a_partial_run_gets_a_report(run, kept):
    for fold in results(run)["folds"][kept:]:
        shutil.rmtree(run / "folds" / f"fold-{fold['fold']}")
    gepoc("report", run)
    expected = f"after {kept} of 4 folds so far" if kept else "None of the 4 folds"
    assert expected in (run / "report.html").read_text()


@pytest.mark.usefixtures("figures")
def test_users_text_stays_text_and_burned_in_images_stay_out(phantoms, tmp_path):
    hostile = "=<b>$x_$&"
    data = shutil.copytree(phantoms, tmp_path / "data")
    for path in data.rglob("*.dcm"):
        image = pydicom.dcmread(path)
        image.PatientID, image.BurnedInAnnotation = f"@SUM({image.PatientID})", "YES"
        image.save_as(path)
    (data / "control").rename(data / hostile)
    run = tmp_path / "run"
    gepoc("train", *tiny(data, run))

    page = (run / "report.html").read_text()
    assert hostile not in readable(page)
    assert "=&lt;b&gt;$x_$&amp;" in page
    assert "image/png" not in page
    for path in run.glob("*.csv"):
        assert not re.search(r"(^|,)[=@]", path.read_text(), re.MULTILINE), path


def test_pictures_are_shown_only_when_asked_for(phantoms, tmp_path):
    gepoc("convert", f"data.root={phantoms}", "data.size=32", f"output_dir={tmp_path / 'png'}")
    command = ["train", *tiny(tmp_path / "png", tmp_path / "run"), "data.labels=labels.csv"]
    gepoc(*command)
    assert "image/png" not in (tmp_path / "run" / "report.html").read_text()
    gepoc(*command, "report.images=all")  # too late: the folds kept no pixels
    assert "image/png" not in (tmp_path / "run" / "report.html").read_text()
    assert "kept no pixels" in (tmp_path / "run" / "train.log").read_text()
    gepoc(*command, "report.images=all", f"output_dir={tmp_path / 'all'}")
    assert "image/png" in (tmp_path / "all" / "report.html").read_text()
