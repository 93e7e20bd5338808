"""What one fit leaves behind. Everything after training is a function of these records."""

import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from gepoc.errors import Damaged
from gepoc.io.files import atomic
from gepoc.store.document import Document, Unreadable
from gepoc.store.results import Training

RECORD = "record.json"
ARRAYS = "arrays.npz"
WEIGHTS = "weights.safetensors"
PRUNED = "weights.pruned"  # an empty file, in place of the weights
# A report shows this many, and they could all come from one fold.
MISTAKES_KEPT = 4


def fold_name(part: int) -> str:
    return f"fold-{part}"


def is_pruned(fit: Path) -> bool:
    """Whether the weights in this fit's folder were removed on purpose."""
    return (fit / PRUNED).exists() and not (fit / WEIGHTS).exists()


@dataclass(frozen=True)
class Scores:
    """Class probabilities for some of the cohort's samples."""

    rows: np.ndarray
    probabilities: np.ndarray
    # Of tested scans: what each of their slices, in turn, adds to each logit.
    evidence: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class UndrawnScores:
    """Those of a fold's test and held-out patients' undrawn samples.

    By their pixels' digests, since those samples are no part of a run's identity.
    """

    digests: np.ndarray = field(default_factory=lambda: np.empty(0, str))
    probabilities: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Mistakes:
    """A fold's most confident errors as the model saw them, with their Grad-CAM maps.

    A scan comes once for each of its key slices, and confident right findings are among them.
    Only the first rows have images and maps: those whose pixels a report may show.
    """

    rows: np.ndarray
    images: np.ndarray
    heat: np.ndarray


class VersionedTraining(Training):
    versions: dict[str, str]


class _RecordFile(Document):
    kind = "fold"

    fold: int | None
    training: VersionedTraining


@dataclass(frozen=True)
class FoldRecord:
    folder: Path
    fold: int | None  # the part that it tested on; None for a refit
    training: VersionedTraining
    test: Scores
    validation: Scores
    holdout: Scores
    mistakes: Mistakes
    undrawn: UndrawnScores

    def save(self) -> None:
        arrays = {
            f"{group}.{name}": array
            for group in ("test", "validation", "holdout", "mistakes", "undrawn")
            for name, array in vars(getattr(self, group)).items()
        }
        with atomic(self.folder / ARRAYS) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, **arrays)
        # Last, because its presence marks the record as whole.
        _RecordFile(fold=self.fold, training=self.training).write(self.folder / RECORD)

    @classmethod
    def load(cls, folder: Path) -> Self:
        groups: dict[str, dict[str, np.ndarray]] = {}
        try:
            stored = _RecordFile.read(folder / RECORD)
            with np.load(folder / ARRAYS, allow_pickle=False) as arrays:
                for key, array in arrays.items():
                    group, name = key.split(".")
                    groups.setdefault(group, {})[name] = array
            mistakes = Mistakes(**groups.pop("mistakes"))
        except Unreadable as error:
            raise Damaged(str(error)) from None
        except (
            ValueError,
            LookupError,
            EOFError,
            FileNotFoundError,
            zipfile.BadZipFile,
            zlib.error,
        ):
            raise Damaged(f"{folder} is damaged or incomplete") from None
        undrawn = UndrawnScores(**groups.pop("undrawn", {}))  # format 1 has none
        scores = {group: Scores(**arrays) for group, arrays in groups.items()}
        return cls(
            folder, stored.fold, stored.training, mistakes=mistakes, undrawn=undrawn, **scores
        )
