"""Samples with a model's probabilities: the input of every metric, table and curve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from gepoc.data.cohort.cohort import Cohort, SplitCohort
from gepoc.data.cohort.columns import ColumnTable
from gepoc.data.cohort.split import HOLDOUT
from gepoc.metrics.bootstrap import measure
from gepoc.metrics.figures import Figures
from gepoc.metrics.metric import predicted_classes


@dataclass(frozen=True, eq=False)
class LabelledPredictions(ColumnTable):
    """Of samples, or of patients."""

    labels: np.ndarray
    probabilities: np.ndarray
    called: np.ndarray
    person: np.ndarray
    # The patient's part. Nothing that is fitted on a part is applied to it.
    part: np.ndarray
    rows: np.ndarray  # of the cohort's samples; of no meaning for a patient

    @classmethod
    def of(cls, cohort: Cohort, rows: np.ndarray, output: np.ndarray, priors: np.ndarray) -> Self:
        """From a network's probabilities, which are those of a cohort with classes of one size."""
        person, part = cohort.samples.person, np.full(len(cohort.samples), HOLDOUT)
        if isinstance(cohort, SplitCohort):  # split by slice, a patient is in several
            part = pd.Series(cohort.split.parts).groupby(person).transform("first").to_numpy()
        probabilities, called = at_priors(output, priors), predicted_classes(output)
        return cls(cohort.labels[rows], probabilities, called, person[rows], part[rows], rows)

    def against_rest(self, positives: np.ndarray | list[int]) -> Self:
        """As two classes: these, and the others."""
        labels, called = (1 * np.isin(each, positives) for each in (self.labels, self.called))
        score = self.probabilities[:, positives].sum(1)
        return replace(self, labels=labels, called=called, probabilities=np.c_[1 - score, score])

    def figures(self, seed: int) -> Figures:
        return measure(self.labels, self.probabilities, self.person, seed, self.called)

    def table(self, cohort: Cohort, columns: Sequence[str]) -> pd.DataFrame:
        described = cohort.table().iloc[self.rows]
        return scores_table(described, columns, cohort.classes, self.probabilities, self.called)


def at_priors(output: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Bayes' rule, which undoes the weights of the classes in the loss."""
    if not np.ptp(priors):
        return output
    return output * priors / (output @ priors)[:, None]


def scores_table(
    samples: pd.DataFrame,
    columns: Sequence[str],
    classes: Sequence[str],
    probabilities: np.ndarray,
    called: np.ndarray,
) -> pd.DataFrame:
    """The samples' `columns`, the prediction, the probabilities, and a frame or a scan's series."""
    samples = samples.reset_index(drop=True)
    scores = prediction_columns(classes, probabilities, called)
    last = ["frame"] if "frame" in samples else [] if "series" in columns else ["series"]
    return pd.concat([samples[list(columns)], scores, samples[last]], axis=1)


def prediction_columns(
    classes: Sequence[str], probabilities: np.ndarray, called: np.ndarray
) -> pd.DataFrame:
    table = pd.DataFrame(probabilities, columns=[f"probability_{name}" for name in classes])
    table.insert(0, "prediction", np.array(classes, object)[called])
    return table
