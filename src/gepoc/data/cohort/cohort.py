"""The checked set of slices that a run works on."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from gepoc.config.data import Preprocessing

# The part of the patients who are set aside before any fold.
HOLDOUT = -1


@dataclass(frozen=True, eq=False)
class Cohort:
    """One row of `slices` per model input.

    | Column      | Meaning                                                            |
    | ----------- | ------------------------------------------------------------------ |
    | `path`      | The file, relative to `root`, with forward slashes                 |
    | `frame`     | Its frame, from 0                                                  |
    | `patient`   | Empty if unknown                                                   |
    | `group`     | A number shared by ids that may be one person; not in test data    |
    | `label`     | One of `classes`; not in unlabelled data                           |
    | `part`      | 0 to folds - 1, or `HOLDOUT`; only in data to cross-validate       |
    | `digest`    | Of the decoded pixels, whatever the file's name or compression     |
    | `uid`       | SOPInstanceUID; empty for pictures                                 |
    | `burned_in` | Whether the file declares text in its pixels                       |

    `study` and `tag_patient` are the file's StudyInstanceUID and PatientID, whatever names the
    patient. Unlabelled data has `series` and `instance` too.
    """

    root: Path
    preprocessing: Preprocessing
    # Of two classes, the positive is last.
    classes: tuple[str, ...]
    slices: pd.DataFrame
    # These two go into reports, so they name no patient, UID or path.
    left_out: dict[str, int] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    # The `path`, `reason` and `same_as` behind `left_out`, for the user's eyes only.
    left_out_files: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def is_dicom(self) -> np.ndarray:
        """For each slice. Pictures have no UID, and come in a window of their own."""
        return (self.slices["uid"] != "").to_numpy()

    def splits_table(self) -> pd.DataFrame:
        """The slices as users see them: frames count from 1, and the holdout has its name."""
        return self.slices[["path", "patient", "label"]].assign(
            part=self.slices["part"].astype(object).replace(HOLDOUT, "holdout"),
            frame=self.slices["frame"] + 1,
        )


def class_numbers(labels: pd.Series, classes: tuple[str, ...]) -> np.ndarray:
    return pd.Index(classes).get_indexer(labels).astype(np.int64)


def patient_numbers(slices: pd.DataFrame) -> np.ndarray:
    """A number for each person. A slice whose patient is unknown counts as one of its own."""
    numbers, _ = pd.factorize(slices["group" if "group" in slices else "patient"])
    return np.where(slices["patient"] == "", len(slices) + np.arange(len(slices)), numbers)


def count_patients(slices: pd.DataFrame) -> int | None:
    return None if (slices["patient"] == "").any() else len(set(patient_numbers(slices)))
