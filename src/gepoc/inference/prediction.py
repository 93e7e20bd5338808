"""Scores unlabelled slices or scans with a finished run or a bundle."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from gepoc.data.cohort.assembly import build_unlabelled
from gepoc.inference.bundle import read_bundle
from gepoc.inference.final_model import input_warnings, score
from gepoc.inference.run_model import model_of_run
from gepoc.metrics.metric import predicted_classes
from gepoc.metrics.patients import patient_probabilities
from gepoc.metrics.thresholds import called_at
from gepoc.results.evidence import evidence_table, key_slices
from gepoc.results.ledger import Ledger
from gepoc.results.predictions import at_priors, prediction_columns, scores_table
from gepoc.store.results import DecisionRule
from gepoc.store.run import Run

# Times the slices of the longest patient of the run.
LONGER = 2


@dataclass(frozen=True, eq=False)
class Predictions:
    # In anatomical order within each series. Of a run on scans, what each adds to its scan's score.
    slices: pd.DataFrame
    scans: pd.DataFrame | None  # None for a run on slices
    patients: pd.DataFrame
    left_out: dict[str, int]  # how many files were not scored, by reason
    warnings: tuple[str, ...]
    patient_score: str  # the `mean` or the `max` of what was scored of each patient


def predict(
    run: str | PathLike[str],
    paths: str | Path | Sequence[str | Path],
    device: str = "auto",
    *,
    trust: bool = False,
    patient_folder: int | None = None,
    picture_offset: float | None = None,
    check_patients: bool = True,
    check_values: bool = True,
) -> Predictions:
    """Score image files, and every slice under folders, with the final model of `run`.

    `run` is a run folder or a bundle. `trust` lets it name any code as its network. The other
    keywords are the `data` settings of those names.
    """
    path = Path(run).expanduser()
    model = (
        read_bundle(path, trust) if path.is_file() else model_of_run(Ledger(Run.open(path)), trust)
    )
    about = model.about
    paths = [paths] if isinstance(paths, str | Path) else paths
    with TemporaryDirectory() as scratch:  # these slices are seen once, so none is kept
        cohort = build_unlabelled(
            [Path(each).expanduser() for each in paths],
            about.preprocessing.with_picture_offset(picture_offset),
            Path(scratch),
            plane=about.plane,
            patient_folder=patient_folder,
            check_patients=check_patients,
            check_values=check_values,
        )
        output, evidence = score(model, cohort, Path(scratch), device)
    warnings, samples = input_warnings(model, cohort), cohort.table()
    if model.cohort and (
        seen := pd.Index(cohort.slices.digest[~cohort.slices.blank])
        .isin(model.cohort.slices.digest)
        .sum()
    ):
        warnings.append(f"{seen} of these slices are in the run's own cohort.")
    rule = about.decision
    priors, called = np.array(rule.priors), predicted_classes(output)
    probabilities = at_priors(output, priors)
    if rule.threshold is not None and rule.background is not None:
        called = called_at(probabilities, priors, rule.background, rule.threshold)
    classes, settings = about.classes, cohort.preprocessing
    columns = ["path", "patient", "series", "slices" if settings.by_scan else "instance"]
    slices = scored = scores_table(samples, columns, classes, probabilities, called)
    if settings.by_scan:
        slices = evidence_table(cohort, np.arange(len(output)), called, evidence, classes)
        scored["key_slices"] = key_slices(slices)
        scored["speak_for"] = slices["speaks_for"].groupby(level=0).first()
    # Slices of no known patient are never pooled: they may be of different people.
    people, _ = pd.factorize(cohort.samples.person)
    patients = _by_patient(classes, rule, scored, probabilities, people, f"{settings.unit}s")
    if (patients["prediction"] == "").any():
        warnings.append(
            "The run has no threshold for patients, so they get a score but no prediction. "
            "Its report says why."
        )
    warnings += length_warnings(rule, people, settings.unit)
    return Predictions(
        slices.reset_index(drop=True),
        scored if settings.by_scan else None,
        patients,
        cohort.remarks.left_out,
        tuple(warnings),
        rule.patient_score,
    )


def length_warnings(rule: DecisionRule, people: np.ndarray, unit: str) -> list[str]:
    if not rule.most_slices:
        return []
    if not (longer := (np.bincount(people) > LONGER * rule.most_slices).sum()):
        return []
    risk = f"More {unit}s give more chances of a false finding"
    if rule.patient_score == "mean":
        risk = f"Their mean can hide a finding that is on few {unit}s"
    return [
        f"{longer} patient(s) have far more {unit}s than the run's, who have {rule.most_slices} or "
        f"fewer. {risk}."
    ]


def _by_patient(
    classes: Sequence[str],
    rule: DecisionRule,
    slices: pd.DataFrame,
    probabilities: np.ndarray,
    people: np.ndarray,
    units: str,
) -> pd.DataFrame:
    summary = slices.groupby(people).agg(
        patient=("patient", "first"), first_path=("path", "first"), **{units: ("path", "size")}
    )
    priors, threshold = np.array(rule.priors), rule.patient_threshold
    combined = patient_probabilities(probabilities, people, rule.patient_score, rule.background)
    called = predicted_classes(combined / priors)
    if threshold is not None and rule.background is not None:
        called = called_at(combined, priors, rule.background, threshold)
    summary = summary.join(prediction_columns(classes, combined, called))
    is_a_maximum = rule.patient_score == "max" and rule.background is not None
    if threshold is None and is_a_maximum and units == "slices":
        summary["prediction"] = ""  # a slice's threshold would call nearly everyone ill
    is_a_slice = (summary[units] == 1) & ((summary["patient"] == "") | (threshold is None))
    own = slices["prediction"].groupby(people).first()
    summary["prediction"] = summary["prediction"].mask(is_a_slice, own)
    for name, of_class in zip(classes, probabilities.T, strict=True):
        summary[f"{units}_{name}"] = (slices["prediction"] == name).groupby(people).sum()
        summary[f"highest_{name}"] = pd.Series(of_class).groupby(people).max()
    summary["threshold"] = pd.Series(threshold, summary.index, float).mask(is_a_slice)
    return summary
