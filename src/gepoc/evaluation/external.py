"""Tests a finished run's model on data from elsewhere."""

import re
from pathlib import Path

from gepoc.data.assembly import build_external
from gepoc.data.cache import load_slices
from gepoc.data.cohort import Cohort
from gepoc.errors import GepocError
from gepoc.evaluation.final_model import members, score
from gepoc.evaluation.scored import Scored
from gepoc.files import digest
from gepoc.runs import layout
from gepoc.runs.run import Run
from gepoc.runs.settings import Config
from gepoc.tables import write_csv

EXAMPLES = 3


def evaluate(run: Run, config: Config, name: str, ids_are_reused: bool) -> Cohort:
    """Score the data that `config` describes, and store the figures with the run as `name`."""
    if not re.fullmatch(r"\w[\w -]*", name):
        raise GepocError(f"--name {name}: use letters, digits, spaces, - and _")
    final_model = [member.folder.name for member in members(run)]
    own = run.cohort
    cohort = build_external(
        config.data, own.classes, own.preprocessing, config.seed, config.cache_dir
    )
    _refuse_overlap(own, cohort, ids_are_reused)
    path = run.folder / layout.EXTERNAL / f"{name}.json"
    images = digest(sorted(cohort.slices["digest"]))
    _refuse_overwriting(path, images)

    probabilities = score(run, load_slices(cohort, config.cache_dir), config.device)
    scored = Scored(own.classes, cohort.slices, probabilities)
    write_csv(path.with_suffix(".csv"), scored.table(["path", "patient", "label"]))
    warnings = list(cohort.warnings)
    if ids_are_reused:
        warnings.append(
            "Patient ids shared with the run's cohort were declared to be other people."
        )
    if (cohort.slices["patient"] == "").any() or (own.slices["patient"] == "").any():
        warnings.append("Patients are unknown, so only the images were checked for overlap.")
    about = {"members": final_model, "images": images, "warnings": warnings}
    layout.write_stored(
        path, scored.metrics(run.config.seed, run.config.report.patient_score) | about
    )
    return cohort


def _refuse_overlap(own: Cohort, external: Cohort, ids_are_reused: bool) -> None:
    ours, theirs = own.slices, external.slices
    same_uid = theirs["uid"].isin(ours["uid"]) & (theirs["uid"] != "")
    images = theirs["path"][theirs["digest"].isin(ours["digest"]) | same_uid]
    if len(images):
        raise GepocError(
            f"{len(images)} external images are in the run's own cohort, such as "
            f"{', '.join(images[:EXAMPLES])}. Remove their patients from the external set"
        )

    def spelling(patient: str) -> str:
        return patient.casefold().lstrip("0") or patient  # a spreadsheet makes 7 of 007

    known = set(map(spelling, ours["patient"])) - {""}
    shared = sorted({patient for patient in theirs["patient"] if spelling(patient) in known})
    if shared and not ids_are_reused:
        raise GepocError(
            f"{len(shared)} external patients are in the run's own cohort, such as "
            f"{', '.join(shared[:EXAMPLES])}. Remove them, or, if another site gave the same ids "
            "to other people, add --ids-are-reused"
        )


def _refuse_overwriting(path: Path, images: str) -> None:
    if path.exists() and layout.read_stored(path)["images"] != images:
        raise GepocError(f"the run has another external set called {path.stem}. Choose a --name")
