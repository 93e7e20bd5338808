"""The last stage: which samples each fold trains, validates and tests on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# The part of the patients who are set aside before any fold.
HOLDOUT = -1


class Roles(NamedTuple):
    """Rows of the samples."""

    training: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    holdout: np.ndarray


@dataclass(frozen=True, eq=False)
class Split:
    parts: np.ndarray  # for each sample: 0 to folds - 1, or `HOLDOUT`
    folds: int
    seed: int

    @property
    def fold_order(self) -> list[int]:
        """Shuffled: if the first parts had the largest patients, that would bias a stop."""
        return np.random.default_rng([self.seed, self.folds]).permutation(self.folds).tolist()

    @property
    def has_holdout(self) -> bool:
        return bool((self.parts == HOLDOUT).any())

    def roles(self, fold: int | None) -> Roles:
        """A fold tests on its own part and validates on the next. None, a refit, does neither."""
        test = validation = np.zeros(len(self.parts), bool)
        if fold is not None:
            test, validation = self.parts == fold, self.parts == (fold + 1) % self.folds
        holdout = self.parts == HOLDOUT
        training = ~(test | validation | holdout)
        return Roles(*map(np.flatnonzero, (training, validation, test, holdout)))
