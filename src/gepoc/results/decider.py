"""Turns probabilities into decisions on slices and on patients, by thresholds that it fits.

A part's thresholds come from the other parts' test predictions. Validation predictions are never
used: they chose the epoch, and each fold's validation part is another fold's test part.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from gepoc.data.cohort.background import background_class, classes_by_patient
from gepoc.data.cohort.cohort import Cohort, SplitCohort
from gepoc.data.cohort.sampling import MOST_UNDRAWN, NOT_DRAWN
from gepoc.data.cohort.split import HOLDOUT
from gepoc.errors import GepocError
from gepoc.metrics.metric import predicted_classes
from gepoc.metrics.patients import patient_labels, patient_probabilities
from gepoc.metrics.thresholds import PATIENTS_USUAL, OperatingPoint, called_at, finding_score
from gepoc.results.ledger import Ledger, training_priors
from gepoc.results.predictions import LabelledPredictions
from gepoc.store.results import DecisionRule
from gepoc.store.run import Run


class Withheld(Exception):
    """Why there are no figures by patient."""


def check_operating_point(run: Run) -> None:
    if (
        run.config.report.threshold
        and background_class(run.cohort, run.config.data.outside_range) is None
    ):
        raise GepocError(
            "report.threshold sets findings against a background, and none of the classes is "
            "evidently that. Name one `normal` with data.rename, or leave the threshold out"
        )


class Decider:
    def __init__(self, ledger: Ledger) -> None:
        """The ledger has at least one fold."""
        self._ledger, self._run = ledger, ledger.run
        cohort, config = self._run.cohort, self._run.config
        self._priors = training_priors(self._run, None)
        self._background = background_class(cohort, config.data.outside_range)
        self._point = config.report.operating_point
        self._patient_point: OperatingPoint | None
        self._patient_point = self._point if self._point and self._point.aim else PATIENTS_USUAL
        self._unit, samples = cohort.preprocessing.unit, cohort.samples
        # Then a patient must not get another answer than their only scan.
        self._are_scans = self._unit == "scan" and samples.patient_count == len(samples)
        self._patient_point = self._point if self._are_scans else self._patient_point
        self._score: str = config.report.patient_score
        if self._score == "auto":  # a mean would hide a finding that is on few slices
            self._score = "max" if cohort.is_focal and self._background is not None else "mean"

    @cached_property
    def rule(self) -> DecisionRule:
        """For data outside the folds, and so fitted on them all."""
        try:
            patients, tested = self._tested_patients, LabelledPredictions.pooled(self.tested())
            threshold = self._fit(self._patient_point, patients, HOLDOUT)
            most_slices = int(np.bincount(tested.person).max())
        except Withheld:
            threshold = most_slices = None
        return DecisionRule(
            priors=self._priors.tolist(),
            background=self._background,
            threshold=self._fit(self._point, self._ledger.tested(), HOLDOUT),
            patient_score=self._score,
            patient_threshold=threshold,
            most_slices=most_slices,
        )

    def tested(self) -> list[LabelledPredictions]:
        """The cross-validated samples, then their patients' undrawn ones."""
        undrawn = [each for fold in self._ledger.folds for each in fold.undrawn]
        return [self._ledger.tested(), *undrawn]

    def slices(self, predictions: LabelledPredictions) -> LabelledPredictions:
        """At the run's operating point, once there is one and another fold to fit it on."""
        if not self._point:
            return predictions
        return self._called(predictions, self._point, self._ledger.tested()) or predictions

    def patients(
        self, cohort: Cohort, predictions: Sequence[LabelledPredictions]
    ) -> LabelledPredictions:
        """A row for each patient of these samples. Raises `Withheld`."""
        patients = self._aggregated(cohort, predictions)
        if self._background is None or not self._patient_point:
            return patients
        if called := self._called(patients, self._patient_point, self._tested_patients):
            return called
        raise Withheld("their threshold needs patients with and without a finding in other folds")

    def describe_patients(self) -> str:
        word = "mean" if self._score == "mean" else "highest"
        unit = self._unit
        if self._are_scans:
            return "Each patient has one scan."
        if self._background is None or not self._patient_point:
            return f"A patient is scored by each class's {word} probability over all their {unit}s."
        truth, score = f"is positive if any {unit} is", "positive probability"
        if len(classes := self._run.cohort.classes) > 2:
            truth = f"has their commonest finding, or else is {classes[self._background]}"
            score = "probability of any finding"
        return (
            f"A patient {truth}, and is scored by the {word} {score} over all their labelled "
            f"{unit}s. The threshold is set on other patients, {self._patient_point.describe()}."
        )

    @cached_property
    def _tested_patients(self) -> LabelledPredictions:
        return self._aggregated(self._run.cohort, self.tested())

    def _aggregated(
        self, cohort: Cohort, predictions: Sequence[LabelledPredictions]
    ) -> LabelledPredictions:
        samples = LabelledPredictions.pooled(predictions)
        _check_whole(cohort, samples)
        if (
            self._background is None
            and (classes_by_patient(self._run.cohort).sum(axis=1) > 1).any()
        ):
            raise Withheld("patients have slices of several classes, and none is the background")
        _, first, owner = np.unique(samples.person, return_index=True, return_inverse=True)
        if self._are_scans and len(first) == len(samples):
            return samples[first]
        scores = patient_probabilities(samples.probabilities, owner, self._score, self._background)
        return replace(
            samples[first],
            labels=patient_labels(samples.labels, owner, len(self._priors), self._background),
            probabilities=scores,
            called=predicted_classes(scores / self._priors),
        )

    def _fit(
        self, point: OperatingPoint | None, known: LabelledPredictions, part: int
    ) -> float | None:
        if point is None or self._background is None:
            return None
        others = known[known.part != part]
        scores = finding_score(others.probabilities, self._background)
        return point.fit(others.labels != self._background, scores)

    def _called(
        self, predictions: LabelledPredictions, point: OperatingPoint, known: LabelledPredictions
    ) -> LabelledPredictions | None:
        parts, own = np.unique(predictions.part, return_inverse=True)
        fitted = [self._fit(point, known, part) for part in parts]
        if None in fitted or self._background is None:
            return None
        thresholds = np.array(fitted)[own]
        called = called_at(predictions.probabilities, self._priors, self._background, thresholds)
        return replace(predictions, called=called)


def _check_whole(cohort: Cohort, scored: LabelledPredictions) -> None:
    """A score from some of a patient's slices would follow their number, and so the label."""
    if not cohort.samples.has_patient.all():
        raise Withheld("the patients are unknown")
    undrawn = cohort.undrawn if isinstance(cohort, SplitCohort) else None
    if cohort.remarks.left_out.get(NOT_DRAWN) and not undrawn:
        raise Withheld(
            "data.pairs left out slices of them. A run scores those too, if they are at most "
            f"{MOST_UNDRAWN} times as many as the drawn ones"
        )
    labelled = Counter(p for each in (cohort, undrawn) if each for p in each.samples.person)
    if any(count < labelled[person] for person, count in Counter(scored.person).items()):
        raise Withheld(
            "not all their labelled slices have been scored. Of a split by slice that takes every "
            "fold; of a draw, test folds that were trained after release 0.1.0"
        )
