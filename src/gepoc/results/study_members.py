"""Every run and job that a folder's study has, whatever became of it."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from gepoc.errors import GepocError
from gepoc.io.files import digest
from gepoc.results.ledger import Ledger
from gepoc.store import layout
from gepoc.store.run import Run
from gepoc.store.study_record import StudyRecord, find_runs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Members:
    ledgers: list[Ledger]
    failed: set[Path]  # the folders of those whose last job ended in an error
    # Those with no results to show: what to call each, and its state.
    absent: list[tuple[str, str]]


def survey(folder: Path) -> Members:
    """Also brings the study's record up to date."""
    record, found = StudyRecord.of(folder), find_runs(folder)
    names = {run: os.path.relpath(run, folder.resolve()) for run in found}
    ledgers, absent, identities = [], [], dict(record.identities)
    for run in filter(_exists, found):
        try:
            ledgers.append(Ledger(Run.open(run)))
            identities[names[run]] = digest(
                ledgers[-1].run.identity.model_dump(exclude_defaults=True)
            )
        except (GepocError, OSError) as error:
            log.warning("%s", error)
            absent.append((run.name, "damaged"))

    present = {identities[names[ledger.run.folder]] for ledger in ledgers}
    renamed = {
        name for run, name in names.items() if not _exists(run) and identities.get(name) in present
    }
    absent += [
        (run.name, "missing") for run in found if not _exists(run) and names[run] not in renamed
    ]
    jobs = {key: job for key, job in record.jobs.items() if job.run not in renamed}
    absent += [(job.settings, "failed") for job in jobs.values() if not job.run]
    runs = [name for name in names.values() if name not in renamed]
    identities = {name: identities[name] for name in runs if name in identities}
    StudyRecord(runs=runs, jobs=jobs, identities=identities).write(folder / layout.STUDY)
    failed = {(folder / job.run).resolve() for job in jobs.values() if job.run and job.failed}
    return Members(ledgers, failed, absent)


def _exists(run: Path) -> bool:
    return (run / layout.MANIFEST).exists()
