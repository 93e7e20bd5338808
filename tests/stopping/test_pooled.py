import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from benchmarks import pooled_stopping as benchmark
from gepoc import GepocError, estimate, estimate_metric
from gepoc.metrics.metric import Cases
from gepoc.metrics.registry import METRICS
from tests.support import failure, gepoc

POOLED = ["auc", "balanced_accuracy"]


def items(folds=5, classes=2, patients=20, seed=0):
    """Labels, probabilities, folds and patients, who have three items each."""
    rng = np.random.default_rng(seed)
    patient = np.repeat(np.arange(folds * patients), 3)
    labels = patient % classes
    scores = np.exp(2 * np.eye(classes)[labels] + rng.normal(size=(len(labels), classes)))
    return labels, scores / scores.sum(1, keepdims=True), patient // patients, patient


@pytest.mark.parametrize("classes", [2, 3])
def test_the_mean_is_the_metric_of_all_items_so_far(classes):
    labels, scores, *groups = items(classes=classes)
    given = scores[:, 1] if classes == 2 else scores
    auc = estimate_metric(labels, given, *groups)
    assert auc.mean == pytest.approx(sk.roc_auc_score(labels, given, multi_class="ovr"))
    assert (auc.metric, auc.method, auc.stop) == ("auc", "predictive", True)
    assert auc.lower < auc.mean < auc.upper
    balanced = estimate_metric(labels, given, *groups, "balanced_accuracy", folds=5)
    assert balanced.mean == pytest.approx(sk.balanced_accuracy_score(labels, scores.argmax(1)))
    assert (balanced.lower, balanced.upper, balanced.stop) == (balanced.mean, balanced.mean, False)


@given(st.integers(0, 2**32), st.integers(2, 4), st.sampled_from(POOLED))
def test_influence_is_the_slope_of_the_metric_in_a_patients_weight(seed, classes, name):
    labels, scores, _, patient = items(1, classes, 8, seed)
    cases, metric = Cases(labels, scores.round(1), patient), METRICS[name]
    slopes = (metric.values(cases, 1 + 1e-6 * np.eye(8)) - metric.value(cases)) / 1e-6
    assert np.bincount(patient, metric.influence(cases)) == pytest.approx(slopes, abs=1e-5)


def test_g_epoc_takes_balanced_accuracy_by_each_recall_and_leaves_auc_to_the_predictive_range():
    labels, scores, fold, patient = given = items()
    hits = pd.Series(scores.argmax(1) == labels)
    recalls = [
        estimate(own.sum().tolist(), own.size().tolist())
        for own in (hits[labels == c].groupby(fold[labels == c]) for c in (0, 1))
    ]
    result = estimate_metric(*given, "balanced_accuracy", method="gepoc")
    assert result.lower == pytest.approx(np.mean([each.lower for each in recalls]))
    assert result.upper == pytest.approx(np.mean([each.upper for each in recalls]))
    assert estimate_metric(*given, method="gepoc") == estimate_metric(*given)
    assert estimate_metric(labels, scores, fold, patient, folds=20, method="gepoc").width < 1


def test_repeating_a_patients_items_narrows_nothing():
    once = [each[::3] for each in items()]
    repeated = [np.repeat(each, 10, axis=0) for each in once]
    assert estimate_metric(*repeated).width == pytest.approx(estimate_metric(*once).width)


@pytest.mark.parametrize("metric", POOLED)
def test_few_patients_of_a_class_or_none_give_no_range(metric):
    few = estimate_metric(*items(patients=4), metric, max_width=0.9, target=0.1)
    assert (few.lower, few.upper, few.stop) == (0, 1, False)
    assert "too few patients" in few.reason
    _, *rest = items()
    for method in ("gepoc", "predictive"):
        none = estimate_metric(np.zeros(300), *rest, metric, max_width=0.9, method=method)
        assert np.isnan(none.mean) and not none.stop


def test_a_model_that_never_finds_anything_passes_no_target():
    labels, fold = np.arange(2000) % 8 == 0, np.arange(2000) // 400
    result = estimate_metric(labels, np.zeros(2000), fold, metric="auto", target=0.8)
    assert (result.metric, result.mean) == ("balanced_accuracy", 0.5)
    assert result.reason == "below the target of 80%"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"labels": ["yes", "no"] * 150}, "numbers of classes"),
        ({"labels": [1, 2] * 150}, "not 2"),
        ({"labels": [0, 1]}, "each of the 300 items"),
        ({"probabilities": [np.nan] * 300}, "from 0 to 1"),
        ({"patients": np.arange(300) % 7}, "several folds"),
        ({"fold": [None] * 300}, "missing"),
        ({"metric": "f1"}, "choose from auto, accuracy"),
        ({"folds": 4}, "1 to 4 folds"),
    ],
)
def test_bad_input_is_named(change, cause):
    given = dict(zip(["labels", "probabilities", "fold", "patients"], items(), strict=True))
    with pytest.raises(GepocError, match=cause):
        estimate_metric(**given | change)


def test_it_needs_no_torch():
    code = "import gepoc, sys; gepoc.estimate_metric([0, 1], [.2, .7], [0, 0]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "gepoc.stopping.items" in loaded and "torch" not in loaded


def test_the_commands_take_a_table_of_items(tmp_path, capsys):
    labels, scores, fold, patient = items(10)
    rows = pd.DataFrame(
        {"Fold": fold, "Patient ID": patient, "Label": labels == 1, "Probability": scores[:, 1]}
    )
    rows[fold < 5].to_csv(tmp_path / "some.csv", sep=";", decimal=",")
    gepoc("estimate", tmp_path / "some.csv", "--metric", "AUC")
    expected = estimate_metric(*(each[fold < 5] for each in (labels, scores, fold, patient)))
    printed = capsys.readouterr().out
    assert f"predictive range: {expected.lower:.4f} to {expected.upper:.4f} (decides)" in printed
    assert "G-EPOC is not defined for AUC" in printed

    rows.to_csv(tmp_path / "all.csv")
    gepoc("replay", tmp_path / "all.csv", "--metric", "auc", "--json")
    (report,) = json.loads(capsys.readouterr().out)
    after_five = report["methods"]["predictive"]["by_finished"]["5"]
    assert after_five["median_width"] == pytest.approx(expected.width)

    assert "counts do not give the AUC" in failure(capsys, "estimate", "8/10", "--metric", "auc")
    rows.assign(Probability=100 * scores[:, 1]).to_csv(tmp_path / "percent.csv")
    assert "row 2: probability is" in failure(capsys, "estimate", tmp_path / "percent.csv")


@pytest.mark.parametrize("metric", POOLED)
def test_coverage_at_the_stop_with_clusters_and_a_rare_class(metric):
    rng, cohort = np.random.default_rng(0), benchmark.Cohort(300, 6, 0.05, 0.4, focal=True)
    runs = [benchmark.simulate(cohort, 0.85, 10, 0, rng) for _ in range(200)]
    stops = benchmark.at_widths(runs, "predictive", metric)
    assert min(stop.coverage for stop in stops) >= 0.95
    assert stops[2].stopped_early > 0.9


def test_coverage_and_folds_on_real_predictions(real_data):
    for name, runs in benchmark.real_runs(real_data, 480):
        stops = benchmark.at_widths(runs, "predictive", "auc")
        assert min(stop.coverage for stop in stops) >= 0.95, name
        assert name != "haemorrhage" or stops[1].folds_used <= 6.2
