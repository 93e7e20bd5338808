"""Cross-validation of scikit-learn classifiers under the stop rule."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn import get_config, model_selection
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import column_or_1d, indexable
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.multiclass import type_of_target

from gepoc.errors import GepocError
from gepoc.metrics.auc import AUC
from gepoc.metrics.registry import primary_metric
from gepoc.stopping.coalitions import CONFIDENCE
from gepoc.stopping.counts import FoldCounts
from gepoc.stopping.items import FoldItems
from gepoc.stopping.rule import Estimate, StopRule

Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class CrossValidation(Estimate):
    """The last estimate, with the folds that were run: their places in `cv`, and their counts."""

    planned_folds: int
    folds: tuple[int, ...]
    counts: tuple[FoldCounts, ...]


def cross_validate(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = 10,
    method: str = "gepoc",
    max_width: float | None = None,
    confidence: float = CONFIDENCE,
    target: float | None = None,
    seed: int = 0,
    metric: str = "accuracy",
) -> CrossValidation:
    """Fit a fresh copy of `estimator` on fold after fold, until the stop rule is met.

    `cv` is a number of stratified folds, a scikit-learn splitter or (train, test) index pairs.
    `groups` names each row's patient; no patient may be on both sides of a split.
    """
    X, y, groups = indexable(X, y, groups)
    if not is_classifier(estimator) or type_of_target(y) not in ("binary", "multiclass"):
        raise GepocError("cross_validate takes a classifier, and one label a row")
    y = column_or_1d(y)
    patients = None if groups is None else _numbered(groups)
    splits = _splits(cv, X, y, groups, seed)
    rule = StopRule(method, len(splits), max_width, confidence, target, primary_metric(metric, y))
    _check_splits(splits, patients)

    # Grouped splitters put the largest patients first, which would bias an early stop.
    order = np.random.default_rng(seed).permutation(len(splits)).tolist()
    classes, finished = np.unique(y), []
    for fold in order:
        test = splits[fold][1]
        model, X_test = _fit(estimator, X, y, groups, splits[fold])
        labels, called = (
            classes.searchsorted(each) for each in (y[test], np.ravel(model.predict(X_test)))
        )
        scores = np.eye(len(classes))[called]
        if rule.metric == AUC.name:
            scores[:, classes.searchsorted(model.classes_)] = _scores(model, X_test)
        finished.append(
            FoldItems(labels, scores, called, None if patients is None else patients[test])
        )
        estimate = rule.decide(finished)
        if estimate.stop:
            break
    return CrossValidation(
        **vars(estimate),
        planned_folds=len(splits),
        folds=tuple(order[: len(finished)]),
        counts=tuple(fold.counts for fold in finished),
    )


def _numbered(groups: Any) -> np.ndarray:
    numbers, _ = pd.factorize(column_or_1d(groups))
    if (numbers < 0).any():
        raise GepocError(f"groups has no value at position {numbers.argmin()}")
    return numbers


def _splits(cv: Any, X: Any, y: np.ndarray, groups: Any, seed: int) -> list[Split]:
    if isinstance(cv, Integral):
        kind = model_selection.StratifiedKFold
        if groups is not None:
            kind = model_selection.StratifiedGroupKFold
        cv = kind(cv, shuffle=True, random_state=seed)
    splitter = model_selection.check_cv(cv, y, classifier=True)
    rows = np.arange(len(y))
    return [(rows[train], rows[test]) for train, test in splitter.split(X, y, groups)]


def _check_splits(splits: list[Split], patients: np.ndarray | None) -> None:
    for fold, (train, test) in enumerate(splits):
        if len(test) == 0:
            raise GepocError(f"fold {fold} has nothing to test on; use fewer folds")
        if np.intersect1d(train, test).size:
            raise GepocError(f"fold {fold} tests on rows that it also trains on")
        if patients is not None and np.intersect1d(patients[train], patients[test]).size:
            raise GepocError(
                f"fold {fold} tests on groups that it also trains on; "
                "give cv a number, or a grouped splitter such as StratifiedGroupKFold"
            )


def _fit(estimator: Any, X: Any, y: np.ndarray, groups: Any, split: Split) -> tuple[Any, Any]:
    """The fitted model, and the rows to test it on."""
    fitted = []

    # As a scorer, so that scikit-learn does the cloning and the slicing (of kernels too).
    def record(model: Any, X_test: Any, _: np.ndarray) -> float:
        fitted.append((model, X_test))
        return 0.0

    params = _groups_for(estimator, groups)
    model_selection.cross_validate(
        estimator, X, y, cv=[split], scoring=record, params=params, error_score="raise"
    )
    return fitted[0]


def _groups_for(estimator: Any, groups: Any) -> dict[str, Any]:
    """The parameters of `fit` that take the groups to each search with a grouped splitter."""
    parts = {"": estimator}
    if isinstance(estimator, Pipeline):
        parts = {f"{name}__": step for name, step in estimator.steps}
    takers = [
        prefix
        for prefix, part in parts.items()
        if get_routing_for_object(getattr(part, "cv", None)).consumes("split", ["groups"])
    ]
    if get_config()["enable_metadata_routing"]:  # scikit-learn then finds the way itself
        takers = [""] if get_routing_for_object(estimator).consumes("fit", ["groups"]) else []
    return {} if groups is None else {f"{prefix}groups": groups for prefix in takers}


def _scores(model: Any, X: Any) -> np.ndarray:
    """A column for each of the model's classes, by which the AUC ranks."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    if not hasattr(model, "decision_function"):
        raise GepocError("the AUC needs a classifier with predict_proba or decision_function")
    scores = model.decision_function(X)
    options = model.get_params().items()
    if scores.ndim > 1 and any(k.endswith("function_shape") and v == "ovo" for k, v in options):
        raise GepocError('the AUC needs a score for each class: set decision_function_shape="ovr"')
    return np.c_[-scores, scores] if scores.ndim == 1 else scores
