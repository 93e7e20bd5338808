import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from gepoc.metrics.bootstrap import measure
from tests.support import gepoc, results, table, tiny


def scikit_learns(labels, probabilities):
    classes = list(range(probabilities.shape[1]))
    called, binary = probabilities.argmax(1), len(classes) == 2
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


def assert_equal_to_scikit_learn(figures, labels, probabilities):
    called = probabilities.argmax(1)
    for name, expected in scikit_learns(labels, probabilities).items():
        if figures[name]["value"] is None:
            assert name == "precision"
            assert len(set(called)) < probabilities.shape[1]
        else:
            assert figures[name]["value"] == pytest.approx(expected), name
    assert figures["confusion_matrix"] == sk.confusion_matrix(labels, called).tolist()


def arrays(predictions):
    labels = (predictions["label"] == "appendicitis").to_numpy(int)
    return labels, predictions[["probability_control", "probability_appendicitis"]].to_numpy()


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
    patients = predictions.groupby(["patient", "label"], as_index=False).mean(numeric_only=True)
    assert_equal_to_scikit_learn(stored["patient_level"], *arrays(patients))


@given(st.integers(0, 2**32), st.integers(2, 4), st.integers(8, 60))
def test_any_predictions_give_scikit_learns_figures(seed, classes, cases):
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.arange(cases) % classes)
    votes = rng.integers(1, 5, (cases, classes))  # coarse, so that scores tie
    probabilities = votes / votes.sum(1, keepdims=True)
    figures = measure(labels, probabilities, rng.integers(0, 9, cases), seed=0)
    assert_equal_to_scikit_learn(figures.model_dump(), labels, probabilities)


def test_an_undefined_figure_is_null_with_its_reason():
    figures = measure(np.zeros(6, int), np.tile([0.9, 0.1], (6, 1)), np.arange(6), seed=0)
    for name in ("sensitivity", "precision", "auc"):
        assert figures[name].value is None
        assert figures[name].reason


def test_a_finding_on_some_slices_scores_its_patient_by_the_highest(phantoms, tmp_path):
    rows = [
        f"{path.relative_to(phantoms)},{path.parts[-3] if path.stem == '1' else 'control'}"
        for path in phantoms.rglob("*.dcm")
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    gepoc("train", *tiny(phantoms, tmp_path / "run"), f"data.labels={tmp_path / 'labels.csv'}")

    predictions = table(tmp_path / "run" / "predictions.csv")
    labels, probabilities = arrays(predictions)
    patients = predictions.assign(ill=labels, score=probabilities[:, 1]).groupby("patient")
    ill, score = patients["ill"].max().to_numpy(), patients["score"].max().to_numpy()
    stored = results(tmp_path / "run")["metrics"]["patient_level"]
    assert_equal_to_scikit_learn(stored, ill, np.c_[1 - score, score])


def test_imbalanced_classes_get_a_weighted_loss_and_a_baseline(phantoms, tmp_path):
    for name, keep in (("control", 12), ("appendicitis", 4)):
        (tmp_path / "data" / name).mkdir(parents=True)
        for patient in sorted((phantoms / name).iterdir())[:keep]:
            (tmp_path / "data" / name / patient.name).symlink_to(patient)
    positive = {}
    for balance in ("true", "false"):
        run = tmp_path / balance
        gepoc("train", *tiny(tmp_path / "data", run), f"train.balance_classes={balance}")
        positive[balance] = table(run / "predictions.csv")["probability_appendicitis"].mean()
        assert results(run)["metrics"]["majority_baseline"] == 0.75
    assert positive["true"] > positive["false"]
