import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from gepoc.metrics.bootstrap import measure
from tests.support import results, table


def scikit_learns(labels, probabilities, called):
    classes = list(range(probabilities.shape[1]))
    binary = len(classes) == 2
    average, scores = ("binary", probabilities[:, 1]) if binary else ("macro", probabilities)
    rest = [sk.recall_score(labels != c, called != c) for c in ([1] if binary else classes)]
    return {
        "accuracy": sk.accuracy_score(labels, called),
        "sensitivity": sk.recall_score(labels, called, average=average),
        "specificity": np.mean(rest),
        "precision": sk.precision_score(labels, called, average=average, zero_division=np.nan),
        "f1": sk.f1_score(labels, called, average=average),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, called),
        "auc": sk.roc_auc_score(labels, scores, multi_class="ovr"),
        "brier": sk.brier_score_loss(labels, scores),
    }


def assert_equal_to_scikit_learn(figures, labels, probabilities, called):
    for name, expected in scikit_learns(labels, probabilities, called).items():
        if figures[name]["value"] is None:
            assert name == "precision"
            assert len(set(called)) < probabilities.shape[1]
        else:
            assert figures[name]["value"] == pytest.approx(expected), name
    assert figures["confusion_matrix"] == sk.confusion_matrix(labels, called).tolist()


def arrays(predictions):
    labels, called = (predictions[["label", "prediction"]] == "appendicitis").to_numpy(int).T
    scores = predictions[["probability_control", "probability_appendicitis"]].to_numpy()
    return labels, scores, called


def test_stored_metrics_equal_scikit_learns_from_predictions_csv(reference_run):
    stored, predictions = (
        results(reference_run)["metrics"],
        table(reference_run / "predictions.csv"),
    )
    assert_equal_to_scikit_learn(stored, *arrays(predictions))
    for fold in stored["per_fold"]:
        assert_equal_to_scikit_learn(
            fold, *arrays(predictions[predictions["fold"] == fold["fold"]])
        )
    patients = table(reference_run / "patient_predictions.csv").set_index("patient").sort_index()
    means = predictions.groupby("patient")["probability_appendicitis"].mean()
    assert patients["probability_appendicitis"].tolist() == pytest.approx(means.tolist())
    assert_equal_to_scikit_learn(stored["patient_level"], *arrays(patients))


@given(st.integers(0, 2**32), st.integers(2, 4), st.integers(8, 60))
def test_any_predictions_give_scikit_learns_figures(seed, classes, cases):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(cases) % classes)
    votes = rng.integers(1, 5, (cases, classes))  # coarse, so that scores tie
    probabilities = votes / votes.sum(1, keepdims=True)
    figures = measure(labels, probabilities, rng.integers(0, 9, cases), seed=0)
    assert_equal_to_scikit_learn(
        figures.model_dump(), labels, probabilities, probabilities.argmax(1)
    )


def test_an_undefined_figure_is_null_with_its_reason():
    figures = measure(np.zeros(6, int), np.tile([0.9, 0.1], (6, 1)), np.arange(6), seed=0)
    for name in ("sensitivity", "precision", "auc"):
        assert figures[name].value is None
        assert figures[name].reason
