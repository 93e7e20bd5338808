"""What a study stores: which runs are its candidates, and in each run what it decided."""

from pathlib import Path

from gepoc.errors import GepocError
from gepoc.store import layout
from gepoc.store.document import Document, Stored


class StudyRecord(Document):
    kind = "study"

    runs: list[str]  # relative to the study's folder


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
    """`folder` if it is a run; otherwise the runs below it, and those that its study names."""
    if (folder / layout.MANIFEST).exists():
        return [folder]
    runs = [manifest.parent for manifest in sorted(folder.rglob(layout.MANIFEST))]
    if (folder / layout.STUDY).exists():
        runs = [folder / run for run in StudyRecord.read(folder / layout.STUDY).runs] + runs
    found = dict.fromkeys(run.resolve() for run in runs if (run / layout.MANIFEST).exists())
    if not found:
        raise GepocError(f"there is no run in {folder}")
    return list(found)
