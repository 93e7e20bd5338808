"""From the slices of a patient to one label and one score. Patients count from 0 without gaps.

`background` is the class of slices that show nothing. Any other outranks it.
"""

import numpy as np

from gepoc.metrics.thresholds import finding_score


def patient_labels(
    labels: np.ndarray, patients: np.ndarray, classes: int, background: int | None
) -> np.ndarray:
    """Each patient's commonest finding."""
    tally = np.zeros((patients.max() + 1, classes))
    np.add.at(tally, (patients, labels), 1)
    if background is not None:
        tally[:, background] = 0.5  # less than one slice of a finding
    return tally.argmax(1)


def patient_probabilities(
    probabilities: np.ndarray, patients: np.ndarray, score: str, background: int | None
) -> np.ndarray:
    """A row for each patient: by the `mean` of the slices, or by their `max`."""
    combined = np.zeros((patients.max() + 1, probabilities.shape[1]))
    (np.add if score == "mean" else np.maximum).at(combined, patients, probabilities)
    if score == "mean" or background is None:
        return combined / combined.sum(1, keepdims=True)
    # The most suspect slice says whether there is a finding; the findings' highest share that.
    highest = np.zeros(len(combined))
    np.maximum.at(highest, patients, finding_score(probabilities, background))
    combined[:, background] = 0
    combined = combined / combined.sum(1, keepdims=True).clip(min=1e-300) * highest[:, None]
    combined[:, background] = 1 - highest
    return combined
