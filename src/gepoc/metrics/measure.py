"""Classification metrics, with 95% intervals from resampling patients.

A resample only changes how often each patient counts, so all resamples are computed at once as
weighted sums. The tests hold every figure equal to scikit-learn's.
"""

from typing import Any

import numpy as np
from scipy import sparse, special

RESAMPLES = 2000
CONFIDENCE = 0.95
# Resamples times slices held at once.
CHUNK = 4_000_000
# A figure that is undefined in more resamples than this rests on too few patients.
MOST_UNDEFINED = 0.2

UNDEFINED = {
    "accuracy": "there are no cases",
    "sensitivity": "a class has no cases",
    "specificity": "a class has no cases",
    "precision": "a class was never predicted",
    "f1": "a class has no cases and was never predicted",
    "balanced_accuracy": "a class has no cases",
    "auc": "a class has no cases",
    "brier": "there are no cases",
}
Figure = dict[str, Any]


def measure(
    labels: np.ndarray, probabilities: np.ndarray, patients: np.ndarray, seed: int
) -> dict[str, Any]:
    """Every figure for these cases. With two classes, class 1 is the positive one."""
    _, patients = np.unique(patients, return_inverse=True)
    count = int(patients.max()) + 1
    cases = _Cases(labels, probabilities, patients)
    values = cases.figures(np.ones((1, count)))

    rng = np.random.default_rng(seed)
    chunks = np.array_split(
        np.arange(RESAMPLES), min(RESAMPLES, RESAMPLES * len(labels) // CHUNK + 1)
    )
    resampled = [
        cases.figures(rng.multinomial(count, np.full(count, 1 / count), len(chunk)).astype(float))
        for chunk in chunks
    ]
    behind = cases.patients_behind()
    figures = {
        name: _with_interval(
            name,
            values[name][0],
            np.concatenate([chunk[name] for chunk in resampled]),
            behind[name],
            # Summed over more than two classes, the Brier score runs to 2.
            ceiling=2 if name == "brier" and probabilities.shape[1] > 2 else 1,
        )
        for name in UNDEFINED
    }
    return figures | {
        "confusion_matrix": cases.confusion.sum(0).astype(int).tolist(),
        "majority_baseline": float(np.bincount(labels).max() / len(labels)),
        "cases": len(labels),
        "patients": count,
    }


def by_patient(
    labels: np.ndarray, probabilities: np.ndarray, patients: np.ndarray, score: str
) -> tuple[np.ndarray, np.ndarray]:
    """One label and one row of probabilities for each patient, as `describe_aggregation` says."""
    _, patients = np.unique(patients, return_inverse=True)
    tally = np.zeros((patients.max() + 1, probabilities.shape[1]))
    np.add.at(tally, (patients, labels), 1)
    patient_labels = (tally[:, 1] > 0).astype(int) if tally.shape[1] == 2 else tally.argmax(1)
    return patient_labels, patient_probabilities(probabilities, patients, score)


def patient_probabilities(
    probabilities: np.ndarray, patients: np.ndarray, score: str
) -> np.ndarray:
    """A row for each of the patients, who are numbered from 0 without gaps."""
    combined = np.zeros((patients.max() + 1, probabilities.shape[1]))
    (np.add if score == "mean" else np.maximum).at(combined, patients, probabilities)
    if score == "max" and combined.shape[1] == 2:
        combined[:, 0] = 1 - combined[:, 1]
    return combined / combined.sum(1, keepdims=True)


def describe_aggregation(classes: int, score: str) -> str:
    word = "mean" if score == "mean" else "highest"
    if classes == 2:
        return (
            "A patient is positive if any tested slice is, and is scored by the "
            f"{word} positive probability of those slices."
        )
    return (
        "A patient has the commonest label of the tested slices, and is scored by each class's "
        f"{word} probability over those slices."
    )


class _Cases:
    """Sums for each patient, from which any weighting of the patients gives every figure."""

    def __init__(self, labels: np.ndarray, probabilities: np.ndarray, patients: np.ndarray) -> None:
        classes = probabilities.shape[1]
        # With more classes, each is scored against the rest, and the scores are averaged.
        self.scored = [1] if classes == 2 else list(range(classes))
        self.confusion = np.zeros((patients.max() + 1, classes, classes))
        np.add.at(self.confusion, (patients, labels, probabilities.argmax(1)), 1)
        errors = (probabilities - np.eye(classes)[labels])[:, self.scored]
        self.squared_error = np.bincount(patients, (errors**2).sum(1))
        self.rankings = [_ranking(labels == c, probabilities[:, c], patients) for c in self.scored]

    def figures(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        confusion = np.tensordot(weights, self.confusion, 1)
        hits = confusion.diagonal(axis1=1, axis2=2)
        actual, called = confusion.sum(2), confusion.sum(1)
        total = actual.sum(1)
        others = total[:, None] - actual
        with np.errstate(invalid="ignore", divide="ignore"):
            per_class = {
                "sensitivity": hits / actual,
                "specificity": (others - (called - hits)) / others,
                "precision": hits / called,
                "f1": 2 * hits / (actual + called),
            }
            return {name: values[:, self.scored].mean(1) for name, values in per_class.items()} | {
                "accuracy": hits.sum(1) / total,
                "balanced_accuracy": per_class["sensitivity"].mean(1),
                "auc": np.mean([_auc(*ranking, weights) for ranking in self.rankings], axis=0),
                "brier": weights @ self.squared_error / total,
            }

    def patients_behind(self) -> dict[str, int]:
        """How many patients each figure rests on."""
        having = np.count_nonzero(self.confusion.sum(2), axis=0)
        called = np.count_nonzero(self.confusion.sum(1), axis=0)
        rarest, positive = having.min(), having[self.scored].min()
        return dict.fromkeys(UNDEFINED, len(self.confusion)) | {
            "sensitivity": positive,
            "specificity": having[0] if len(having) == 2 else len(self.confusion),
            "precision": called[self.scored].min(),
            "f1": positive,
            "balanced_accuracy": rarest,
            "auc": rarest,
        }


def _ranking(positive: np.ndarray, scores: np.ndarray, patients: np.ndarray) -> tuple[Any, Any]:
    """Positive and negative cases, counted by (rank of score, patient)."""
    _, ranks = np.unique(scores, return_inverse=True)
    tallies = (
        sparse.csr_array((side.astype(float), (ranks, patients))) for side in (positive, ~positive)
    )
    return next(tallies), next(tallies)


def _auc(positives: Any, negatives: Any, weights: np.ndarray) -> np.ndarray:
    above, below = positives @ weights.T, negatives @ weights.T
    beaten = below.cumsum(0) - below / 2  # a tie counts half
    return (above * beaten).sum(0) / (above.sum(0) * below.sum(0))


def _with_interval(
    name: str, value: float, resampled: np.ndarray, patients: int, ceiling: int
) -> Figure:
    if np.isnan(value):
        return {"value": None, "lower": None, "upper": None, "reason": UNDEFINED[name]}
    defined = resampled[~np.isnan(resampled)]
    if patients < 2 or len(defined) < (1 - MOST_UNDEFINED) * len(resampled):
        reason = "too few patients for an interval"
        return {"value": float(value), "lower": None, "upper": None, "reason": reason}
    tail, share = (1 - CONFIDENCE) / 2, value / ceiling
    if 0 < share < 1:
        # A t interval on the logit scale, from the resamples' spread. Their plain percentiles
        # hold the truth too seldom when patients are few or the figure is high.
        error = defined.std() / ceiling * np.sqrt(patients / (patients - 1))
        reach = special.stdtrit(patients - 1, 1 - tail) * error / (share * (1 - share))
        lower, upper = special.expit(special.logit(share) + np.array([-reach, reach]))
    else:
        # No resample of a perfect score can differ from it. Use the exact binomial limit.
        limit = tail ** (1 / patients)
        lower, upper = (limit, 1.0) if share >= 1 else (0.0, 1 - limit)
    return {"value": float(value), "lower": float(ceiling * lower), "upper": float(ceiling * upper)}
