"""A stored run: its settings, its cohort and the folds finished so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml

from gepoc.config.base import differing, flatten
from gepoc.config.schema import Config
from gepoc.data.cohort.cohort import SplitCohort
from gepoc.errors import GepocError
from gepoc.io.files import write_text
from gepoc.io.tables import write_csv
from gepoc.models.starting_weights import StartingWeights
from gepoc.stopping.rule import StopRule
from gepoc.store import layout
from gepoc.store.fold_record import ARRAYS, RECORD, WEIGHTS, FoldRecord
from gepoc.store.identity import Identity
from gepoc.store.manifest import Manifest, StoredCohort
from gepoc.store.tasks import Task, fold_tasks


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    config: Config
    cohort: SplitCohort
    identity: Identity
    weights: StartingWeights

    @classmethod
    def open(cls, folder: Path) -> Self:
        layout.check_is_run(folder)
        stored = Manifest.read(folder / layout.MANIFEST)
        cohort = stored.cohort.restore(stored.config)
        return cls(folder, stored.config, cohort, stored.identity, stored.weights)

    def check_folder(self) -> None:
        """Refuse a folder that holds another run, or files that this one would overwrite."""
        if (self.folder / layout.MANIFEST).exists():
            self._refuse_another(self.open(self.folder))
        else:
            layout.refuse_to_overwrite(self.folder, layout.RESERVED)

    def save(self) -> None:
        cohort = StoredCohort.of(self.cohort)
        Manifest(
            identity=self.identity, weights=self.weights, config=self.config, cohort=cohort
        ).write(self.folder / layout.MANIFEST)
        settings = yaml.safe_dump(self.config.model_dump(mode="json"), sort_keys=False)
        write_text(self.folder / layout.CONFIG, settings)
        write_csv(self.folder / layout.SPLITS, self.cohort.splits_table())

    @property
    def is_synthetic(self) -> bool:
        return self.config.data.root is None

    @property
    def is_sealed(self) -> bool:
        """Whether its held-out figures are kept back, since it is one of several to choose from."""
        return (self.folder / layout.SEALED).exists()

    def seal(self) -> None:
        """Unless they have been shown already."""
        if self.cohort.split.has_holdout and not (self.folder / layout.TEST_PREDICTIONS).exists():
            write_text(self.folder / layout.SEALED, "")

    def unseal(self) -> None:
        (self.folder / layout.SEALED).unlink(missing_ok=True)

    @property
    def split_key(self) -> tuple[str, ...]:
        """Equal for runs that test the same samples in the same folds, in one order."""
        data = (self.identity.fingerprints[name] for name in ("labels", "splits"))
        return (*data, *self.cohort.classes, str(self.cohort.split.fold_order))

    @cached_property
    def stop_rule(self) -> StopRule:
        return self.config.stop_rule(self.cohort.labels)

    @cached_property
    def tasks(self) -> list[Task]:
        """Its folds, in their planned order."""
        return fold_tasks(self.cohort.split, self.config.train.epochs)

    def record(self, task: Task) -> FoldRecord | None:
        """None until the task has been accepted."""
        folder = self.folder / layout.FOLDS / task.name
        return FoldRecord.load(folder) if folder.exists() else None

    def work_folder(self, task: Task) -> Path:
        return self.folder / layout.WORK / task.name

    def is_accepted(self, task: Task) -> bool:
        return (self.folder / layout.FOLDS / task.name).exists()

    def is_complete(self, task: Task) -> bool:
        """Whether the task has been carried out, accepted or not."""
        return (self.work_folder(task) / RECORD).exists() or self.is_accepted(task)

    def accept(self, task: Task) -> None:
        """Make a completed task count, by one rename."""
        for file in self.work_folder(task).iterdir():
            if file.name not in (RECORD, ARRAYS, WEIGHTS):
                file.unlink()
        (self.folder / layout.FOLDS).mkdir(exist_ok=True)
        self.work_folder(task).rename(self.folder / layout.FOLDS / task.name)

    def _refuse_another(self, stored: "Run") -> None:
        old, new = differing_settings([stored, self])
        differences = [f"{key}: {old.get(key)} there, {new.get(key)} now" for key in old | new] + [
            f"the {name} differ"
            for name, fingerprint in self.identity.fingerprints.items()
            if stored.identity.fingerprints.get(name) != fingerprint
        ]
        if differences:
            listed = "".join(f"\n  {difference}" for difference in differences)
            raise GepocError(
                f"{self.folder} holds a different run:{listed}\n"
                "Undo the change to resume it, or choose another output_dir"
            )


def differing_settings(runs: Sequence[Run]) -> list[dict[str, Any]]:
    """For each run, the settings of its identity that not all the runs share."""
    keys = dict.fromkeys(key for run in runs for key in run.identity.settings)
    keys["preprocessing version"] = None
    values = [
        # From the config too, since an identity leaves implied values out.
        run.identity.settings
        | flatten(run.config.model_dump(mode="json"))
        | {"cv.seed": run.config.split_seed, "preprocessing version": run.identity.preprocessing}
        for run in runs
    ]
    return differing([{key: each[key] for key in keys if key in each} for each in values])
