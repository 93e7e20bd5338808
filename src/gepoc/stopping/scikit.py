"""Cross-validation of scikit-learn classifiers under the stop rule."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.utils import column_or_1d, indexable
from sklearn.utils.multiclass import type_of_target

from gepoc.errors import GepocError
from gepoc.stopping.coalitions import CONFIDENCE
from gepoc.stopping.counts import FoldCounts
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
) -> CrossValidation:
    """Fit a fresh copy of `estimator` on fold after fold, until the stop rule is met.

    `cv` is a number of stratified folds, a scikit-learn splitter or (train, test) index pairs.
    `groups` names each row's patient; no patient may be on both sides of a split.
    """
    X, y, groups = indexable(X, y, groups)
    if not is_classifier(estimator) or type_of_target(y) not in ("binary", "multiclass"):
        raise GepocError("cross_validate measures accuracy: give a classifier and one label a row")
    y = column_or_1d(y)
    patients = None if groups is None else _numbered(groups)
    splits = _splits(cv, X, y, groups, seed)
    rule = StopRule(method, len(splits), max_width, confidence, target)
    _check_splits(splits, patients)

    # Grouped splitters put the largest patients first, which would bias an early stop.
    order = np.random.default_rng(seed).permutation(len(splits)).tolist()
    counts = []
    for fold in order:
        test = splits[fold][1]
        hits = _predict(estimator, X, y, splits[fold]) == y[test]
        counts.append(FoldCounts.of_hits(hits, None if patients is None else patients[test]))
        estimate = rule.decide(counts)
        if estimate.stop:
            break
    return CrossValidation(
        **vars(estimate),
        planned_folds=len(splits),
        folds=tuple(order[: len(counts)]),
        counts=tuple(counts),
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


def _predict(estimator: Any, X: Any, y: np.ndarray, split: Split) -> np.ndarray:
    predictions = []

    # As a scorer, so that scikit-learn does the cloning and the slicing (of kernels too).
    def record(model: Any, X_test: Any, _: np.ndarray) -> float:
        predictions.append(model.predict(X_test))
        return 0.0

    model_selection.cross_validate(estimator, X, y, cv=[split], scoring=record, error_score="raise")
    return column_or_1d(predictions[0])
