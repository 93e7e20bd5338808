"""The figures of one set of predictions: by slice, by patient, by class and by subgroup."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gepoc.data.cohort.cohort import Cohort
from gepoc.metrics.brier import BRIER
from gepoc.metrics.calibration import calibration
from gepoc.metrics.figures import Calibration, Figure, Figures
from gepoc.results.deciding import Deciding, Withheld
from gepoc.results.predictions import LabelledPredictions
from gepoc.results.subgroups import subgroups
from gepoc.store.results import ClassFigures, PatientFigures, SetFigures
from gepoc.store.run import Run


def set_figures(
    decider: Deciding,
    cohort: Cohort,
    predictions: Sequence[LabelledPredictions],
    seed: int,
    in_full: bool,
) -> SetFigures:
    """The first of `predictions` are the set's samples. The others only complete its patients."""
    samples, patient_level, withheld = decider.slices(predictions[0]), None, None
    try:
        patient_level = _patient_figures(decider, decider.patients(cohort, predictions), seed)
    except Withheld as reason:
        withheld = str(reason)
    return SetFigures(
        **dict(samples.figures(seed)),
        patient_level=patient_level,
        patients_withheld=withheld,
        calibration=_calibration(samples, 1) if in_full and len(cohort.classes) == 2 else None,
    )


def _patient_figures(decider: Deciding, patients: LabelledPredictions, seed: int) -> PatientFigures:
    def measured(predictions: LabelledPredictions) -> dict[str, Any]:
        figures = dict(predictions.figures(seed))
        if decider.basis.patient_score == "max" and not decider.basis.patients_are_scans:
            figures[BRIER.name] = Figure(reason="not a probability")
        return figures

    classes, background = np.arange(len(decider.basis.priors)), decider.basis.background
    any_finding = None
    if len(classes) > 2 and background is not None:
        any_finding = Figures(**measured(patients.against_rest(np.delete(classes, background))))
    aggregation = decider.describe_patients()
    return PatientFigures(**measured(patients), aggregation=aggregation, any_finding=any_finding)


def by_class(run: Run, samples: LabelledPredictions) -> dict[str, ClassFigures]:
    return {
        name: ClassFigures(
            **dict(samples.against_rest([number]).figures(run.config.split_seed)),
            calibration=_calibration(samples, number),
        )
        for number, name in enumerate(run.cohort.classes)
    }


def by_subgroup(run: Run, samples: LabelledPredictions) -> dict[str, dict[str, Figures]]:
    return {
        name: {group: samples[own].figures(run.config.split_seed) for group, own in groups.items()}
        for name, groups in subgroups(run, samples.rows)
    }


def _calibration(samples: LabelledPredictions, number: int) -> Calibration:
    return calibration(samples.labels == number, samples.probabilities[:, number], samples.person)
