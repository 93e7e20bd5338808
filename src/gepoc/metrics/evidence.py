"""Which slices drove the decision on a scan."""

import numpy as np

# How many of a scan's slices are named and shown.
KEY_SLICES = 3


def explained_classes(called: np.ndarray, classes: int) -> np.ndarray:
    """Of two the positive one, since readers look for the finding; of more, the predicted."""
    return called if classes > 2 else np.ones(len(called), int)


def by_scan(evidence: np.ndarray, sizes: np.ndarray, classes: np.ndarray) -> list[np.ndarray]:
    """For each scan, the log odds that each slice adds to its class, against the others' mean."""
    count, scans = evidence.shape[1], np.split(evidence, np.cumsum(sizes))[:-1]
    return [
        (own[:, number] - own.mean(1)) * count / (count - 1)
        for own, number in zip(scans, classes, strict=True)
    ]


def key_places(evidence: np.ndarray) -> np.ndarray:
    """Of a scan's slices with most evidence, in that order."""
    return np.argsort(-evidence, kind="stable")[:KEY_SLICES]
