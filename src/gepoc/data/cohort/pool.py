"""Finds the slices that could be used, from headers and labels alone."""

from pathlib import Path

import pandas as pd

from gepoc.config.data import DataSettings
from gepoc.data.checks import Checks, listing
from gepoc.data.cohort.patients import patient_from_folder
from gepoc.data.index import index_files
from gepoc.data.labels.classes import class_names
from gepoc.data.labels.rows import read_labels
from gepoc.data.labels.table import label_by_folder, label_by_table
from gepoc.errors import GepocError
from gepoc.io.process_pool import ProcessPool


def data_root(data: DataSettings) -> Path:
    if data.root is None:
        raise GepocError("Give data.root, the folder that holds the images.")
    if not data.root.is_dir():
        raise GepocError(
            f"data.root: {data.root.absolute()} is not a folder. Give the folder of the images."
        )
    return data.root.resolve()


def check_outside_data(folder: Path, data: DataSettings) -> None:
    """Pictures written under the root would be read as data the next time."""
    if folder.resolve().is_relative_to(data_root(data)):
        raise GepocError(
            f"{folder} is inside data.root, where nothing is written. Choose another output_dir."
        )


def labelled_pool(
    data: DataSettings, cache_dir: Path, workers: ProcessPool, checks: Checks
) -> tuple[pd.DataFrame, str]:
    """The usable, labelled slices, and the header of the labels' column if there is one."""
    root = data_root(data)
    # The table comes first: a mistake in it should not wait for the index.
    table = None
    if data.labels is not None:
        beside_images = not data.labels.exists() and (root / data.labels).exists()
        table = read_labels(root / data.labels if beside_images else data.labels, data, checks)

    files = annotate(index_files(root, cache_dir, workers), data.plane, data.patient_folder)
    files = label_by_table(files, table, data, root, checks) if table else label_by_folder(files)

    unlabelled, damaged = files["label"] == "", files["problem"] != ""
    reasons = files["reason"].mask(damaged & unlabelled, "unreadable, and not labelled")
    reasons = reasons.mask((reasons == "") & unlabelled, files["unlabelled"])
    # Damage can hide the very tag by which a row would have picked the file.
    if table and table.picker != "path" and (unknown := (damaged & (files["format"] == "")).sum()):
        checks.warnings.append(f"{unknown:,} unreadable file(s) may belong to labelled series.")
    names = class_names(files["label"][reasons == ""].tolist(), data.rename)
    dropped = [label for label, name in names.items() if not name]
    reasons = reasons.mask(
        (reasons == "") & files["label"].isin(dropped), "left out by data.rename"
    )

    pool = usable(files.assign(reason=reasons), root, checks)
    return pool.assign(label=pool["label"].map(names)), table.label_column if table else ""


def annotate(files: pd.DataFrame, plane: str, patient_folder: int | None) -> pd.DataFrame:
    """Apply the settings to the index: which plane is wanted, and what names the patient."""
    files = files.assign(tag_patient=files["patient"])
    if patient_folder is not None:
        files["patient"] = [patient_from_folder(path, patient_folder) for path in files["path"]]
    if plane != "any":
        other = ~files["plane"].isin(["", plane])
        files.loc[other, "reason"] = files["plane"][other] + f" slice (data.plane={plane})"
    # Pictures have no series but their folder.
    nameless = files["series"] == ""
    files.loc[nameless, "series"] = [
        path.rpartition("/")[0] or "." for path in files["path"][nameless]
    ]
    return files


def usable(files: pd.DataFrame, root: Path, checks: Checks) -> pd.DataFrame:
    """The rows with no `reason` to leave them out and no `problem`. Raises if there are none."""
    checks.leave_out(files[files["reason"] != ""])
    wanted = files[files["reason"] == ""]
    damaged = wanted[wanted["problem"] != ""]
    checks.bad_files(dict(zip(damaged["path"], damaged["problem"], strict=True)))
    if len(wanted) == len(damaged):
        checks.raise_problems()
        left_out = f" Left out: {listing(checks.left_out)}." if checks.left_out else ""
        hint = " Use a folder for each class, or a table as data.labels."
        raise GepocError(f"No usable slices in {root}.{left_out}{hint if 'label' in files else ''}")
    return wanted.drop(damaged.index).reset_index(drop=True)
