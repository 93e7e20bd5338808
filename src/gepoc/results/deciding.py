"""Turns probabilities into decisions on slices and on patients, given the thresholds."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gepoc.data.cohort.cohort import Cohort, SplitCohort
from gepoc.data.cohort.samples import Samples
from gepoc.data.cohort.sampling import MOST_UNDRAWN, NOT_DRAWN
from gepoc.metrics.metric import predicted_classes
from gepoc.metrics.patients import patient_labels, patient_probabilities
from gepoc.metrics.thresholds import PATIENTS_USUAL, OperatingPoint, called_at
from gepoc.results.predictions import LabelledPredictions
from gepoc.store.document import Stored
from gepoc.store.results import DecisionRule


class Withheld(Exception):
    """Why there are no figures by patient."""


class Basis(Stored):
    """What a run's cohort and settings say of its decisions, before any threshold is fitted."""

    classes: tuple[str, ...]
    unit: str
    priors: list[float]
    background: int | None
    operating_point: str | None
    patient_score: str
    # Then a patient must not get another answer than their only scan.
    patients_are_scans: bool
    has_mixed_patients: bool  # with samples of several classes


class Deciding(ABC):
    def __init__(self, basis: Basis) -> None:
        self.basis, self._priors, self._background = basis, np.array(basis.priors), basis.background
        self._score, self._are_scans = basis.patient_score, basis.patients_are_scans
        point = basis.operating_point
        self._point = None if point is None else OperatingPoint.parse(point)
        is_shared = self._are_scans or (self._point and self._point.aim)
        self._patient_point = self._point if is_shared else PATIENTS_USUAL

    @abstractmethod
    def _threshold(self, part: int, by_patient: bool) -> float | None:
        """For the samples or the patients of this part."""

    def slices(self, predictions: LabelledPredictions) -> LabelledPredictions:
        """At the run's operating point, once there is one and another fold to fit it on."""
        if not self._point:
            return predictions
        return self._called(predictions, by_patient=False) or predictions

    def patients(
        self, cohort: Cohort, predictions: Sequence[LabelledPredictions]
    ) -> LabelledPredictions:
        """A row for each patient of these samples. Raises `Withheld`."""
        patients = self._aggregated(cohort, predictions)
        if self._background is None or not self._patient_point:
            return patients
        if called := self._called(patients, by_patient=True):
            return called
        raise Withheld("their threshold needs patients with and without a finding in other folds")

    def describe_patients(self) -> str:
        word = "mean" if self._score == "mean" else "highest"
        unit = self.basis.unit
        if self._are_scans:
            return (
                "No cross-validated patient has several scans. Elsewhere, such a patient is "
                f"decided as a scan is, by the {word} probability of theirs."
            )
        if self._background is None or not self._patient_point:
            return f"A patient is scored by each class's {word} probability over all their {unit}s."
        truth, score = f"is positive if any {unit} is", "positive probability"
        if len(classes := self.basis.classes) > 2:
            truth = f"has their commonest finding, or else is {classes[self._background]}"
            score = "probability of any finding"
        return (
            f"A patient {truth}, and is scored by the {word} {score} over all their labelled "
            f"{unit}s. The threshold is set on other patients, {self._patient_point.describe()}."
        )

    def _aggregated(
        self, cohort: Cohort, predictions: Sequence[LabelledPredictions]
    ) -> LabelledPredictions:
        samples = LabelledPredictions.pooled(predictions)
        _check_whole(cohort, samples)
        if self._background is None and self.basis.has_mixed_patients:
            raise Withheld("patients have slices of several classes, and none is the background")
        samples = _without_unsure(cohort, samples, self._background)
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

    def _called(
        self, predictions: LabelledPredictions, by_patient: bool
    ) -> LabelledPredictions | None:
        parts, own = np.unique(predictions.part, return_inverse=True)
        fitted = [self._threshold(part, by_patient) for part in parts]
        if None in fitted or self._background is None:
            return None
        thresholds = np.array(fitted)[own]
        called = called_at(predictions.probabilities, self._priors, self._background, thresholds)
        return replace(predictions, called=called)


class FinalDecider(Deciding):
    """For data outside the folds. It needs nothing of the run's patients."""

    def __init__(self, basis: Basis, rule: DecisionRule) -> None:
        super().__init__(basis)
        self._rule = rule

    def _threshold(self, part: int, by_patient: bool) -> float | None:
        if by_patient and self._rule.patient_threshold is None:
            raise Withheld("the run has no threshold for patients")
        return self._rule.patient_threshold if by_patient else self._rule.threshold


def _labelled(cohort: Cohort) -> list[Samples]:
    """Its samples, and then any that a draw left and that are scored too."""
    undrawn = cohort.undrawn if isinstance(cohort, SplitCohort) else None
    return [each.samples for each in (cohort, undrawn) if each]


def _without_unsure(
    cohort: Cohort, scored: LabelledPredictions, background: int | None
) -> LabelledPredictions:
    """A patient whose only finding may be among the labels that were left out is no control."""
    if background is None or not cohort.unsure_patients:
        return scored
    unsure = {
        person
        for samples in _labelled(cohort)
        for person, name in zip(samples.person, samples.patient, strict=True)
        if name in cohort.unsure_patients
    }.difference(scored.person[scored.labels != background])
    if not len(kept := scored[~np.isin(scored.person, list(unsure))]):
        raise Withheld("data.rename leaves out a label of each of them")
    return kept


def _check_whole(cohort: Cohort, scored: LabelledPredictions) -> None:
    """A score from some of a patient's slices would follow their number, and so the label."""
    if not cohort.samples.has_patient.all():
        raise Withheld("the patients are unknown")
    drawn, *undrawn = _labelled(cohort)
    if cohort.remarks.left_out.get(NOT_DRAWN) and not undrawn:
        raise Withheld(
            "data.pairs left out slices of them. A run scores those too, if they are at most "
            f"{MOST_UNDRAWN} times as many as the drawn ones"
        )
    labelled = Counter(p for samples in (drawn, *undrawn) for p in samples.person)
    if any(count < labelled[person] for person, count in Counter(scored.person).items()):
        raise Withheld(
            "not all their labelled slices have been scored. Of a split by slice that takes every "
            "fold; of a draw, test folds that were trained after release 0.1.0"
        )
