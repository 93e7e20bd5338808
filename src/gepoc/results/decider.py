"""Turns probabilities into decisions on slices and on patients, by thresholds that it fits.

A part's thresholds come from the other parts' test predictions. Validation predictions are never
used: they chose the epoch, and each fold's validation part is another fold's test part.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np

from gepoc.data.cohort.background import background_class, classes_by_patient
from gepoc.data.cohort.split import HOLDOUT
from gepoc.errors import GepocError
from gepoc.metrics.thresholds import OperatingPoint, finding_score
from gepoc.results.deciding import Basis, Deciding, Withheld
from gepoc.results.ledger import Ledger, training_priors
from gepoc.results.predictions import LabelledPredictions
from gepoc.store.results import DecisionRule
from gepoc.store.run import Run


def check_operating_point(run: Run) -> None:
    if (
        run.config.report.threshold
        and background_class(run.cohort, run.config.data.outside_range) is None
    ):
        raise GepocError(
            "report.threshold sets findings against a background, and none of the classes is "
            "evidently that. Name one `normal` with data.rename, or leave the threshold out"
        )


class Decider(Deciding):
    def __init__(self, ledger: Ledger) -> None:
        """The ledger has at least one fold."""
        super().__init__(_basis(ledger.run))
        self._ledger = ledger

    @cached_property
    def rule(self) -> DecisionRule:
        """For data outside the folds, and so fitted on them all."""
        try:
            threshold = self._threshold(HOLDOUT, by_patient=True)
            most_slices = int(np.bincount(LabelledPredictions.pooled(self.tested()).person).max())
        except Withheld:
            threshold = most_slices = None
        return DecisionRule(
            priors=self._priors.tolist(),
            background=self._background,
            threshold=self._threshold(HOLDOUT, by_patient=False),
            patient_score=self._score,
            patient_threshold=threshold,
            most_slices=most_slices,
        )

    def tested(self) -> list[LabelledPredictions]:
        """The cross-validated samples, then their patients' undrawn ones."""
        undrawn = [each for fold in self._ledger.folds for each in fold.undrawn]
        return [self._ledger.tested(), *undrawn]

    @cached_property
    def _tested_patients(self) -> LabelledPredictions:
        return self._aggregated(self._ledger.run.cohort, self.tested())

    def _threshold(self, part: int, by_patient: bool) -> float | None:
        if by_patient:
            return self._fit(self._patient_point, self._tested_patients, part)
        if self._are_scans:  # a scan and its patient share a threshold, also after a draw
            with suppress(Withheld):
                return self._fit(self._point, self._tested_patients, part)
        return self._fit(self._point, self._ledger.tested(), part)

    def _fit(
        self, point: OperatingPoint | None, known: LabelledPredictions, part: int
    ) -> float | None:
        if point is None or self._background is None:
            return None
        others = known[known.part != part]
        scores = finding_score(others.probabilities, self._background)
        return point.fit(others.labels != self._background, scores)


def _basis(run: Run) -> Basis:
    cohort, report = run.cohort, run.config.report
    background = background_class(cohort, run.config.data.outside_range)
    score: str = report.patient_score
    unit = cohort.preprocessing.unit
    people = np.concatenate([each.samples.person for each in (cohort, cohort.undrawn) if each])
    are_scans = unit == "scan" and len(set(people)) == len(people)
    if score == "auto":  # a mean would hide a finding that is on few slices, or on one scan
        score = "max" if (cohort.is_focal or are_scans) and background is not None else "mean"
    return Basis(
        classes=cohort.classes,
        unit=unit,
        priors=training_priors(run, None).tolist(),
        background=background,
        operating_point=report.threshold,
        patient_score=score,
        patients_are_scans=are_scans,
        has_mixed_patients=bool((classes_by_patient(cohort).sum(axis=1) > 1).any()),
    )
