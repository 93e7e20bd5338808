"""Every run and job that a folder's study has, whatever became of it."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from gepoc.errors import GepocError
from gepoc.io.files import digest
from gepoc.results.ledger import Ledger
from gepoc.results.race import Race
from gepoc.store import layout
from gepoc.store.run import Run
from gepoc.store.study_record import StudyRecord, find_runs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Members:
    ledgers: list[Ledger]
    failed: set[Path]  # the folders of those whose last job ended in an error
    outdated: set[Path]  # of those whose data has changed since
    # Those with no results to show: what to call each, and its state.
    absent: list[tuple[str, str]]
    race: Race | None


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
    now_called = {identities[names[each.run.folder]]: names[each.run.folder] for each in ledgers}
    jobs = {
        key: job.model_copy(update={"run": now_called[identities[job.run]]})
        if job.run in renamed
        else job
        for key, job in record.jobs.items()
    }
    absent += [(job.settings, "failed") for job in jobs.values() if not job.run]
    runs = [name for name in names.values() if name not in renamed]
    identities = {name: identities[name] for name in runs if name in identities}
    update = {"runs": runs, "jobs": jobs, "identities": identities}
    record.model_copy(update=update).write(folder / layout.STUDY)
    failed = {(folder / job.run).resolve() for job in jobs.values() if job.run and job.failed}
    started = [(folder / job.run).resolve() for job in jobs.values() if job.run]
    outdated = _outdated([each.run for each in ledgers], started)
    return Members(ledgers, failed, outdated, absent, _race(folder, ledgers))


def _outdated(runs: list[Run], started: list[Path]) -> set[Path]:
    """Those whose data settings gave a later job other images, labels or patients."""

    def settings(run: Run) -> str:
        return repr((run.config.data, run.config.cv, run.config.split_seed))

    by_folder = {run.folder: run for run in runs}
    latest = {settings(run): run.split_key for each in started if (run := by_folder.get(each))}
    return {run.folder for run in runs if latest.get(settings(run), run.split_key) != run.split_key}


def _race(folder: Path, ledgers: list[Ledger]) -> Race | None:
    """None too if one of its runs is gone, since it cannot be told again without."""
    if not (race := (record := StudyRecord.of(folder)).race):
        return None
    by_folder = {each.run.folder: each for each in ledgers}
    jobs = [record.jobs[key] for key in race.jobs]
    runs = [(folder / job.run).resolve() for job in jobs if job.run and not job.failed]
    if not runs or not by_folder.keys() >= set(runs):
        return None
    return Race([by_folder[run] for run in runs], race.margin)


def _exists(run: Path) -> bool:
    return (run / layout.MANIFEST).exists()
