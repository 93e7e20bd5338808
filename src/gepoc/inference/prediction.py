"""Scores unlabelled slices with a finished run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from gepoc.data.cache import load_inputs
from gepoc.data.cohort.assembly import build_unlabelled
from gepoc.inference.final_model import input_warnings, members, score
from gepoc.metrics.patients import patient_probabilities
from gepoc.results.predictions import patient_score, prediction_columns, scores_table
from gepoc.store.run import Run


@dataclass(frozen=True, eq=False)
class Predictions:
    slices: pd.DataFrame  # in anatomical order within each series
    patients: pd.DataFrame
    left_out: dict[str, int]  # how many files were not scored, by reason
    warnings: tuple[str, ...]


def predict(
    run: str | Path, paths: str | Path | Sequence[str | Path], device: str = "auto"
) -> Predictions:
    """Score image files, and every slice under folders, with the final model of `run`."""
    stored = Run.open(Path(run))
    members(stored)  # fail before the images are read
    paths = [paths] if isinstance(paths, str | Path) else paths
    with TemporaryDirectory() as scratch:  # these slices are seen once, so none is kept
        cohort = build_unlabelled(
            list(map(Path, paths)),
            stored.cohort.preprocessing,
            Path(scratch),
            plane=stored.config.data.plane,
        )
        probabilities = score(stored, load_inputs(cohort, Path(scratch)), device)
    warnings, samples = input_warnings(stored, cohort), cohort.table()
    if seen := pd.Index(cohort.slices.digest).isin(stored.cohort.slices.digest).sum():
        warnings.append(f"{seen} of these slices are in the run's own cohort.")
    columns = ["path", "patient", "series", "instance"]
    slices = scores_table(samples, columns, stored.cohort.classes, probabilities)
    # Slices of no known patient are never pooled: they may be of different people.
    people, _ = pd.factorize(cohort.samples.person)
    patients = _by_patient(stored, slices, probabilities, people)
    return Predictions(slices, patients, cohort.remarks.left_out, tuple(warnings))


def _by_patient(
    run: Run, slices: pd.DataFrame, probabilities: np.ndarray, people: np.ndarray
) -> pd.DataFrame:
    summary = slices.groupby(people).agg(
        patient=("patient", "first"), first_path=("path", "first"), slices=("path", "size")
    )
    combined = patient_probabilities(probabilities, people, patient_score(run))
    summary = summary.join(prediction_columns(run.cohort.classes, combined))
    for name, of_class in zip(run.cohort.classes, probabilities.T, strict=True):
        summary[f"slices_{name}"] = (slices["prediction"] == name).groupby(people).sum()
        summary[f"highest_{name}"] = pd.Series(of_class).groupby(people).max()
    return summary
