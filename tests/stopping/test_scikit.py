import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.datasets import load_iris, make_classification
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from gepoc import GepocError, cross_validate, estimate

X, y = make_classification(600, n_features=5, flip_y=0.1, random_state=0)
GROUPS = np.arange(600) // 6


@pytest.mark.parametrize(
    ("model", "features"), [(RidgeClassifier(), X), (SVC(kernel="precomputed"), X @ X.T)]
)
def test_all_folds_give_scikit_learns_scores(model, features):
    result = cross_validate(model, features, y, cv=KFold(5), method="none")
    scores = cross_val_score(model, features, y, cv=KFold(5))
    assert [fold.accuracy for fold in result.counts] == pytest.approx(scores[list(result.folds)])
    assert result.mean == pytest.approx(scores.mean())
    assert not hasattr(model, "classes_")


def test_it_stops_where_estimate_does_and_passes_the_patients_on():
    index = np.arange(600)[::-1]
    labels, groups = pd.Series(y, index).map({0: "no", 1: "yes"}), [f"p{g}" for g in GROUPS]
    result = cross_validate(
        RidgeClassifier(), pd.DataFrame(X, index), labels, groups=groups, method="predictive"
    )
    assert result.stop
    assert result.mean > 0.8
    assert {total for fold in result.counts for _, total in fold.patients} == {6}
    correct, total, patients = zip(*(vars(fold).values() for fold in result.counts), strict=True)
    before, last = (
        estimate(correct[:n], total[:n], method="predictive", patients=patients[:n])
        for n in (len(total) - 1, len(total))
    )
    assert not before.stop
    assert (last.lower, last.upper) == (result.lower, result.upper)


def test_folds_run_in_a_seeded_random_order():
    first, again, other = (
        cross_validate(RidgeClassifier(), X, y, groups=GROUPS, cv=GroupKFold(6), seed=seed).folds
        for seed in (0, 0, 1)
    )
    assert first == again != other
    assert first != tuple(sorted(first))


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": GROUPS, "cv": KFold(5, shuffle=True, random_state=0)}, "groups that it also"),
        ({"groups": [None, *GROUPS[1:]]}, "no value at position 0"),
        ({"cv": [([0, 1, 2], [2, 3])] * 3}, "rows that it also"),
        ({"cv": [(np.arange(9), np.arange(0))] * 3}, "nothing to test"),
        ({"cv": 20}, "predictive"),
        ({"estimator": LinearRegression()}, "classifier"),
    ],
)
def test_bad_set_ups_are_refused(options, message):
    with pytest.raises(GepocError, match=message):
        cross_validate(**{"estimator": RidgeClassifier(), "X": X, "y": y} | options)


@pytest.mark.parametrize("model", [RidgeClassifier(), LogisticRegression()])
@pytest.mark.parametrize("metric", ["auc", "balanced_accuracy"])
def test_other_metrics_are_pooled_over_the_folds(model, metric):
    names = np.array(["healthy", "ill"])[y]
    result = cross_validate(model, X, names, cv=KFold(5), method="none", metric=metric)
    if metric == "auc":
        expected = roc_auc_score(
            y, cross_val_predict(model, X, y, cv=KFold(5), method="decision_function")
        )
    else:
        expected = balanced_accuracy_score(y, cross_val_predict(model, X, y, cv=KFold(5)))
    assert (result.metric, result.mean) == (metric, pytest.approx(expected))


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("wrap", [lambda search: search, make_pipeline])
def test_the_groups_reach_an_inner_search(wrap, routing):
    search = GridSearchCV(RidgeClassifier(), {"alpha": [1, 1e4]}, cv=GroupKFold(3))
    with config_context(enable_metadata_routing=routing):
        result = cross_validate(wrap(search), X, y, groups=GROUPS, cv=GroupKFold(4), method="none")
    expected = cross_val_score(
        search, X, y, groups=GROUPS, cv=GroupKFold(4), params={"groups": GROUPS}
    )
    assert result.mean == pytest.approx(expected.mean())


def test_scores_of_pairs_of_classes_are_not_taken_for_those_of_classes():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match="ovr"):
        cross_validate(SVC(decision_function_shape="ovo"), X, y, metric="auc")
