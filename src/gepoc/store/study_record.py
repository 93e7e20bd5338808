"""What a study stores: which runs are its candidates, and in each run what it decided."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import Field

from gepoc.errors import GepocError
from gepoc.store import layout
from gepoc.store.document import Document, Stored, Unreadable


class JobRecord(Stored):
    settings: str  # those that tell it from the sweep's other jobs, without paths
    run: str | None  # None if it failed before it had a folder
    failed: bool


class RaceRecord(Stored):
    jobs: list[str]
    margin: float


class StudyRecord(Document):
    kind = "study"

    runs: list[str]  # relative to the study's folder
    # By the digest of their overrides, with the latest last.
    jobs: dict[str, JobRecord] = Field(default_factory=dict)
    race: RaceRecord | None = None  # if the last study in the folder was one
    # By which a run is known again after it was renamed.
    identities: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def of(cls, folder: Path) -> Self:
        """An empty one, if the folder has none."""
        try:
            return cls.read(folder / layout.STUDY)
        except FileNotFoundError:
            return cls(runs=[])
        except Unreadable as error:
            raise GepocError(
                f'{error}. Replace its text by {{"runs": []}}, and run the sweep again'
            ) from None


def record_jobs(
    folder: Path, jobs: Mapping[str, JobRecord], race: RaceRecord | None = None
) -> None:
    """Add a sweep's jobs to the earlier ones. The same job again replaces its record."""
    earlier = StudyRecord.of(folder)
    every = {key: job for key, job in earlier.jobs.items() if key not in jobs} | dict(jobs)
    replaced = {earlier.jobs[key].run for key in earlier.jobs.keys() & jobs.keys()}
    runs = [run for run in earlier.runs if run not in replaced] + [
        job.run for job in every.values() if job.run
    ]
    update = {"runs": list(dict.fromkeys(runs)), "jobs": every, "race": race}
    earlier.model_copy(update=update).write(folder / layout.STUDY)


class Chosen(Document):
    """Kept with a race's winner, whose own report must not hide the choice."""

    kind = "chosen"

    candidates: int
    metric: str
    optimism: float
    has_lost_since: bool = False

    @classmethod
    def of(cls, run: Path) -> Self | None:
        with suppress(FileNotFoundError, Unreadable):
            return cls.read(run / layout.CHOSEN)
        return None


def record_choice(run: Path, chosen: Chosen) -> None:
    """A second race among fewer does not undo the luck of having won among many."""
    earlier = Chosen.of(run)
    if earlier and earlier.metric == chosen.metric and earlier.candidates > chosen.candidates:
        chosen = earlier.model_copy(update={"has_lost_since": False})
    chosen.write(run / layout.CHOSEN)


def record_loss(run: Path) -> None:
    if earlier := Chosen.of(run):
        earlier.model_copy(update={"has_lost_since": True}).write(run / layout.CHOSEN)


class Decision(Stored):
    finished_folds: int
    next: str | None  # the fit to do next, by its folder's name; None if there is none
    reason: str


class DecisionLog(Document):
    """Kept with the run, which may be in several studies and under several rules in its time."""

    kind = "decisions"

    decisions: list[Decision]


def record_decision(run: Path, decision: Decision) -> None:
    """Append it, unless it only repeats the last."""
    path = run / layout.DECISIONS
    try:
        earlier = DecisionLog.read(path).decisions if path.exists() else []
    except GepocError as error:
        raise GepocError(f"{error}. No result depends on it: move it away to go on") from error
    if earlier[-1:] != [decision]:
        DecisionLog(decisions=[*earlier, decision]).write(path)


def find_runs(folder: Path) -> list[Path]:
    """`folder` if it is a run; else those that its study names, gone or not, and those below."""
    if (folder / layout.MANIFEST).exists():
        return [folder]
    record = StudyRecord.of(folder)
    runs = [folder / run for run in record.runs]
    runs += [manifest.parent for manifest in sorted(folder.rglob(layout.MANIFEST))]
    if not runs and not record.jobs:
        raise GepocError(f"there is no run in {folder}")
    return list(dict.fromkeys(run.resolve() for run in runs))
