"""Tests a finished run's model on data from elsewhere."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from gepoc.config.schema import Config
from gepoc.data.cohort.assembly import build_external
from gepoc.data.cohort.cohort import Cohort
from gepoc.errors import GepocError
from gepoc.inference.final_model import input_warnings, members, score
from gepoc.inference.overlap import refuse_overlap
from gepoc.inference.prediction import length_warnings
from gepoc.io.files import digest
from gepoc.io.tables import write_csv
from gepoc.results.decider import Decider
from gepoc.results.ledger import Ledger
from gepoc.results.predictions import LabelledPredictions
from gepoc.results.sets import set_figures
from gepoc.store import layout
from gepoc.store.results import ExternalTest
from gepoc.store.run import Run


def evaluate(run: Run, config: Config, name: str, ids_are_reused: bool) -> Cohort:
    """Score the data that `config` describes, and store the figures with the run as `name`."""
    if not re.fullmatch(r"\w[\w -]*", name):
        raise GepocError(f"--name {name}: use letters, digits, spaces, - and _")
    final_model = [member.folder.name for member in members(run)]
    own, data = run.cohort, config.data.model_copy(update={"plane": run.config.data.plane})
    cohort = build_external(
        data, own.classes, own.preprocessing, config.split_seed, config.cache_dir
    )
    refuse_overlap(own, cohort, ids_are_reused, config.cache_dir)
    path = run.folder / layout.EXTERNAL / f"{name}.json"
    images = digest(sorted(cohort.samples.digests(cohort.slices)))
    _refuse_overwriting(path, images)

    output = score(run, cohort, config.cache_dir, config.device).probabilities
    decider = Decider(ledger := Ledger(run))
    tested = LabelledPredictions.of(
        cohort, np.arange(len(output)), output, np.array(decider.rule.priors)
    )
    table = decider.slices(tested).table(cohort, ["path", "patient", "label"])
    write_csv(path.with_suffix(".csv"), table)
    warnings = input_warnings(run, cohort)
    warnings += length_warnings(decider.rule, cohort.samples.person)
    if ids_are_reused:
        warnings.append(
            "Patient ids shared with the run's cohort were declared to be other people."
        )
    if not (cohort.samples.has_patient.all() and own.samples.has_patient.all()):
        warnings.append("Patients are unknown, so only the images were checked for overlap.")
    ExternalTest(
        **dict(set_figures(decider, cohort, [tested], run.config.split_seed, in_full=True)),
        members=final_model,
        patient_score=decider.rule.patient_score,
        model=ledger.model_fingerprint(),
        decision=decider.rule,
        images=images,
        warnings=warnings,
    ).write(path)
    return replace(cohort, remarks=replace(cohort.remarks, warnings=tuple(warnings)))


def _refuse_overwriting(path: Path, images: str) -> None:
    if path.exists() and ExternalTest.read(path).images != images:
        raise GepocError(f"the run has another external set called {path.stem}. Choose a --name")
