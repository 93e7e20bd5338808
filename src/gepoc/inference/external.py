"""Tests a finished run's model on data from elsewhere."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from gepoc.config.schema import Config
from gepoc.data.cohort.assembly import build_external
from gepoc.data.cohort.cohort import Cohort
from gepoc.errors import GepocError
from gepoc.inference.final_model import TrainedModel, input_warnings, score
from gepoc.inference.overlap import refuse_overlap
from gepoc.inference.prediction import length_warnings
from gepoc.io.files import digest
from gepoc.io.tables import write_csv
from gepoc.results.deciding import FinalDecider
from gepoc.results.predictions import LabelledPredictions
from gepoc.results.sets import set_figures
from gepoc.store.results import ExternalTest

NOT_CHECKED = (
    "Overlap with the training data could not be checked: a bundle holds nothing of its patients. "
    "These figures hold only if the model has seen none of these patients."
)


def evaluate(
    model: TrainedModel, config: Config, folder: Path, name: str, ids_are_reused: bool
) -> tuple[Cohort, ExternalTest]:
    """Score the data that `config` describes, and store the figures in `folder` as `name`."""
    if not re.fullmatch(r"\w[\w -]*", name):
        raise GepocError(f"--name {name}: use letters, digits, spaces, - and _")
    about, own = model.about, model.cohort
    data = config.data.model_copy(update={"plane": about.plane})
    cohort = build_external(
        data, about.classes, about.preprocessing, config.split_seed, config.cache_dir
    )
    if own:
        refuse_overlap(own, cohort, ids_are_reused, config.cache_dir)
    path = folder / f"{name}.json"
    images = digest(sorted(cohort.samples.digests(cohort.slices)))
    _refuse_overwriting(path, images, model)

    output = score(model, cohort, config.cache_dir, config.device).probabilities
    decider = FinalDecider(about.basis, about.decision)
    tested = LabelledPredictions.of(
        cohort, np.arange(len(output)), output, np.array(about.decision.priors)
    )
    table = decider.slices(tested).table(cohort, ["path", "patient", "label"])
    write_csv(path.with_suffix(".csv"), table)
    warnings = input_warnings(model, cohort)
    warnings += length_warnings(about.decision, cohort.samples.person, cohort.preprocessing.unit)
    has_findings = (cohort.labels != about.decision.background).any()
    if about.decision.patient_score == "max" and has_findings and cohort.slices_take_scan_labels:
        warnings.append(
            "These labels are those of whole scans, so each slice is scored against its scan's, "
            "whether or not it shows the finding. Go by the figures by patient."
        )
    if not own:
        warnings.append(NOT_CHECKED)
    if own and ids_are_reused:
        warnings.append(
            "Patient ids shared with the run's cohort were declared to be other people."
        )
    if own and not (cohort.samples.has_patient.all() and own.samples.has_patient.all()):
        warnings.append("Patients are unknown, so only the images were checked for overlap.")
    test = ExternalTest(
        **dict(set_figures(decider, cohort, [tested], about.split_seed, in_full=True)),
        members=about.members,
        patient_score=about.decision.patient_score,
        model=about.model,
        decision=about.decision,
        images=images,
        warnings=warnings,
    )
    test.write(path)
    return replace(cohort, remarks=replace(cohort.remarks, warnings=tuple(warnings))), test


def _refuse_overwriting(path: Path, images: str, model: TrainedModel) -> None:
    if not path.exists():
        if not model.cohort and (table := path.with_suffix(".csv")).exists():
            raise GepocError(f"{table} exists, and would be replaced. Choose a --name or --output")
        return
    if (earlier := ExternalTest.read(path)).images != images:
        raise GepocError(f"{path} is of another external set. Choose a --name")
    # A run's figures follow its final model, but bundles may share a folder.
    if not model.cohort and (earlier.model, earlier.decision) != (
        model.about.model,
        model.about.decision,
    ):
        raise GepocError(f"{path} is of another model. Choose a --name")
