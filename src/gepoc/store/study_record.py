"""study.json: a study's candidates, and what it decided for each."""

from pathlib import Path
from typing import Self

from gepoc.errors import GepocError
from gepoc.store import layout
from gepoc.store.document import Document, Stored


class Decision(Stored):
    run: str
    finished_folds: int
    next: str | None  # the fit to do next, by its folder's name; None if there is none
    reason: str


class StudyRecord(Document):
    kind = "study"

    runs: list[str]  # relative to the study's folder
    decisions: list[Decision]  # each run's are in the order in which they were made

    @classmethod
    def of_folder(cls, folder: Path) -> Self | None:
        paths = (folder / layout.STUDY, folder / layout.FORMAT_1_STUDY)
        return next((cls.read(path) for path in paths if path.exists()), None)

    def save(self, folder: Path) -> None:
        self.write(folder / layout.STUDY)


def find_runs(folder: Path) -> list[Path]:
    """`folder` if it is a run; otherwise the runs below it, and those that its study names."""
    if (folder / layout.MANIFEST).exists():
        return [folder]
    runs = [manifest.parent for manifest in sorted(folder.rglob(layout.MANIFEST))]
    if study := StudyRecord.of_folder(folder):
        runs = [folder / run for run in study.runs] + runs
    found = dict.fromkeys(run.resolve() for run in runs if (run / layout.MANIFEST).exists())
    if not found:
        raise GepocError(f"there is no run in {folder}")
    return list(found)
