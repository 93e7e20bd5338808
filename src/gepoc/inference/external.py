"""Tests a finished run's model on data from elsewhere."""

import re
from dataclasses import replace
from pathlib import Path

from gepoc.config.schema import Config
from gepoc.data.cache import load_slices
from gepoc.data.cohort.assembly import build_external
from gepoc.data.cohort.cohort import Cohort
from gepoc.data.cohort.patients import id_spelling
from gepoc.errors import GepocError
from gepoc.inference.final_model import input_warnings, members, score
from gepoc.io.files import digest
from gepoc.io.tables import write_csv
from gepoc.results.predictions import LabelledPredictions
from gepoc.store import layout
from gepoc.store.run import Run

EXAMPLES = 3


def evaluate(run: Run, config: Config, name: str, ids_are_reused: bool) -> Cohort:
    """Score the data that `config` describes, and store the figures with the run as `name`."""
    if not re.fullmatch(r"\w[\w -]*", name):
        raise GepocError(f"--name {name}: use letters, digits, spaces, - and _")
    final_model = [member.folder.name for member in members(run)]
    own, data = run.cohort, config.data.model_copy(update={"plane": run.config.data.plane})
    cohort = build_external(data, own.classes, own.preprocessing, config.seed, config.cache_dir)
    _refuse_overlap(own, cohort, ids_are_reused)
    path = run.folder / layout.EXTERNAL / f"{name}.json"
    images = digest(sorted(cohort.slices["digest"]))
    _refuse_overwriting(path, images)

    probabilities = score(run, load_slices(cohort, config.cache_dir), config.device)
    scored = LabelledPredictions(own.classes, cohort.slices, probabilities)
    write_csv(path.with_suffix(".csv"), scored.table(["path", "patient", "label"]))
    warnings = input_warnings(run, cohort)
    if ids_are_reused:
        warnings.append(
            "Patient ids shared with the run's cohort were declared to be other people."
        )
    if (cohort.slices["patient"] == "").any() or (own.slices["patient"] == "").any():
        warnings.append("Patients are unknown, so only the images were checked for overlap.")
    about = {
        "members": final_model,
        "patient_score": run.patient_score,
        "images": images,
        "warnings": warnings,
    }
    layout.write_stored(path, scored.metrics(run.config.seed, run.patient_score) | about)
    return replace(cohort, warnings=tuple(warnings))


def _refuse_overlap(own: Cohort, external: Cohort, ids_are_reused: bool) -> None:
    ours, theirs = own.slices, external.slices
    same_uid = theirs["uid"].isin(ours["uid"]) & (theirs["uid"] != "")
    images = theirs["path"][theirs["digest"].isin(ours["digest"]) | same_uid]
    if len(images):
        raise GepocError(
            f"{len(images)} external images are in the run's own cohort, such as "
            f"{', '.join(images[:EXAMPLES])}. Remove their patients from the external set"
        )

    # The files' own PatientID too: the run may have taken its ids from folders or a table.
    known = set(map(id_spelling, {*ours["patient"], *ours["tag_patient"]})) - {""}
    same_person = theirs["study"].isin(set(ours["study"]) - {""})
    for column in ("patient", "tag_patient"):
        same_person |= theirs[column].map(id_spelling).isin(known)
    shared = sorted(set(theirs["patient"][same_person]))
    if shared and not ids_are_reused:
        raise GepocError(
            f"{len(shared)} external patients are in the run's own cohort, by id or study, such as "
            f"{', '.join(shared[:EXAMPLES])}. Remove them, or, if another site gave the same ids "
            "to other people, add --ids-are-reused"
        )


def _refuse_overwriting(path: Path, images: str) -> None:
    if path.exists() and layout.read_stored(path)["images"] != images:
        raise GepocError(f"the run has another external set called {path.stem}. Choose a --name")
