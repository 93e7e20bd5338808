"""Scores unlabelled slices with a finished run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from gepoc.data.cache import load_slices
from gepoc.data.cohort.assembly import build_unlabelled
from gepoc.data.cohort.cohort import patient_numbers
from gepoc.inference.final_model import input_warnings, members, score
from gepoc.metrics.patients import patient_probabilities
from gepoc.results.predictions import LabelledPredictions, prediction_columns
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
        probabilities = score(stored, load_slices(cohort, Path(scratch)), device)
    scored = LabelledPredictions(stored.cohort.classes, cohort.slices, probabilities)
    warnings = input_warnings(stored, cohort)
    if seen := int(cohort.slices["digest"].isin(stored.cohort.slices["digest"]).sum()):
        warnings.append(f"{seen} of these slices are in the run's own cohort.")
    slices = scored.table(["path", "patient", "series", "instance"])
    patients = _summarise(scored, slices["prediction"], stored.patient_score)
    return Predictions(slices, patients, cohort.left_out, tuple(warnings))


def _summarise(
    scored: LabelledPredictions, predictions: pd.Series, patient_score: str
) -> pd.DataFrame:
    # Slices of no known patient are never pooled: they may be of different people.
    numbers, _ = pd.factorize(patient_numbers(scored.slices))
    summary = scored.slices.groupby(numbers).agg(
        patient=("patient", "first"), first_path=("path", "first"), slices=("path", "size")
    )
    combined = patient_probabilities(scored.probabilities, numbers, patient_score)
    summary = summary.join(prediction_columns(scored.classes, combined))
    for name, probabilities in zip(scored.classes, scored.probabilities.T, strict=True):
        summary[f"slices_{name}"] = (predictions == name).groupby(numbers).sum()
        summary[f"highest_{name}"] = pd.Series(probabilities).groupby(numbers).max()
    return summary
