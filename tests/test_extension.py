"""docs/architecture.md says that each of these takes a class and a line in a registry."""

import numpy as np
import pytest

import gepoc as package
from gepoc.data.formats import registry as formats
from gepoc.data.formats.reader import Frame, Header, Place, Reader, Units
from gepoc.data.labels import registry as labels
from gepoc.data.labels.source import Labelled, Labels, LabelSource
from gepoc.metrics.metric import Metric
from gepoc.metrics.registry import METRICS
from gepoc.stopping.method import Method
from gepoc.stopping.registry import METHODS
from tests.support import gepoc, results, table, tiny


class NumpyReader(Reader):
    names, suffixes = ("NumPy",), (".npy",)

    def recognises(self, start):
        return start.startswith(b"\x93NUMPY")

    def header(self, path):
        places = tuple(Place(n + 1, "axial", 5.0 * n) for n in range(len(np.load(path))))
        return Header(format="NumPy", units=Units.HOUNSFIELD, series=path.stem, frames=places)

    def frames(self, path, numbers, offset):
        return (Frame(pixels, Units.HOUNSFIELD) for pixels in np.load(path)[numbers])


class NameLabels(LabelSource):
    """Files are named LABEL_PATIENT."""

    @staticmethod
    def applies(data):
        return data.name == "named"

    def label(self, files):
        return Labels([Labelled(*entry.path[:-4].split("_")) for entry in files.entries])


class ExtremeFolds(Method):
    name, title, default_width = "extremes", "extremes", 0.99

    def first_stop(self, folds):
        return 2

    def ranges(self, runs, folds, confidence, has_target):
        return runs.accuracy.min(axis=1), runs.accuracy.max(axis=1)

    def describe(self, confidence, has_target):
        return "the best and the worst fold"


def test_a_new_format_and_label_source(phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "READERS", (*formats.READERS, NumpyReader()))
    monkeypatch.setattr(labels, "SOURCES", (NameLabels, *labels.SOURCES))
    (data := tmp_path / "data").mkdir()
    for folder in phantoms.glob("*/*"):
        volume = np.concatenate([package.read_ct(path) for path in sorted(folder.iterdir())])
        np.save(data / f"{folder.parent.name}_{folder.name}.npy", volume)

    gepoc("train", *tiny(data, tmp_path / "volumes"), "data.name=named")
    gepoc("train", *tiny(phantoms, tmp_path / "dicom"))
    volumes, dicom = (table(tmp_path / run / "predictions.csv") for run in ("volumes", "dicom"))
    assert volumes.drop(columns=["path", "frame"]).equals(dicom.drop(columns=["path", "frame"]))


@pytest.mark.usefixtures("figures")
def test_a_new_metric_and_stop_method(phantoms, tmp_path, monkeypatch, capsys):
    error_rate = Metric("error", "error rate", lambda c: 1 - c.hits.sum(1) / c.total, "no cases")
    monkeypatch.setitem(METRICS, error_rate.name, error_rate)
    monkeypatch.setitem(METHODS, ExtremeFolds.name, ExtremeFolds())
    gepoc("train", *tiny(phantoms, tmp_path), "stopping.method=extremes")

    stored, page = results(tmp_path), (tmp_path / "report.html").read_text()
    accuracies = sorted(fold["accuracy"] for fold in stored["folds"])
    assert [stored["estimate"]["lower"], stored["estimate"]["upper"]] == accuracies
    error, accuracy = stored["metrics"]["error"], stored["metrics"]["accuracy"]
    assert np.isclose(error["lower"], 1 - accuracy["upper"])
    assert "Error rate" in page and "Error rate" in capsys.readouterr().out
    assert "by the best and the worst fold" in page
