"""From the slices of a patient to one label and one score."""

import numpy as np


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
