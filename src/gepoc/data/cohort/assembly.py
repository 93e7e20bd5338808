"""Builds a cohort: to cross-validate, to test a finished run on, or to score."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gepoc.config.data import DataSettings, Preprocessing, SplitSettings
from gepoc.data.cache import Decoder
from gepoc.data.checks import Checks
from gepoc.data.cohort import patients, splits
from gepoc.data.cohort.cohort import Cohort
from gepoc.data.cohort.pool import annotate, data_root, labelled_pool, usable
from gepoc.data.cohort.sampling import draw, too_few_slices
from gepoc.data.cohort.shortcuts import shortcut_warnings
from gepoc.data.index import index_files
from gepoc.data.labels.classes import match_classes, order_classes
from gepoc.errors import GepocError
from gepoc.io.process_pool import ProcessPool

# With problems already found, up to this many slices are still decoded to find the rest.
QUICK_TO_DECODE = 5000


def build_cohort(
    data: DataSettings, cv: SplitSettings | None, seed: int, cache_dir: Path
) -> Cohort:
    """Check, split, draw and decode. Raises one `GepocError` with every problem found.

    With `cv=None` the slices get no parts, and need no patients.
    """
    root, checks = data_root(data), Checks()
    with ProcessPool() as workers:
        pool, label_column = labelled_pool(data, Path(cache_dir), workers, checks)
        counts = pool["label"].value_counts().to_dict()
        classes = order_classes(counts, data.positive, label_column, checks)
        if cv and cv.group_by == "slice" and pool["patient"].nunique() == 1:
            pool["patient"] = ""  # an anonymiser's filler
        pool["group"] = patients.group_patients(pool, checks)
        if cv:
            pool = _split_pool(pool, cv, data.pairs, seed, checks)
        decoder = Decoder(root, data.preprocessing, Path(cache_dir), workers)
        slices, duplicates = _draw(pool, data.pairs, cv, seed, decoder, checks)
    slices["group"] = patients.join_by_images(slices, duplicates, checks)
    if cv:
        slices = _settle_parts(slices, len(duplicates) > 0, cv, seed, checks)
    slices["group"] = pd.factorize(slices["group"])[0]
    checks.warnings += shortcut_warnings(slices)
    return _cohort(root, data.preprocessing, classes, slices, checks)


def build_external(
    data: DataSettings,
    classes: Sequence[str],
    preprocessing: Preprocessing,
    seed: int,
    cache_dir: Path,
) -> Cohort:
    """A test set for a finished run, in that run's classes and preprocessing, with no parts."""
    root, checks = data_root(data), Checks()
    with ProcessPool() as workers:
        pool, _ = labelled_pool(data, Path(cache_dir), workers, checks)
        pool["label"] = pool["label"].map(match_classes(set(pool["label"]), classes, checks))
        decoder = Decoder(root, preprocessing, Path(cache_dir), workers)
        slices, _ = _draw(pool, data.pairs, None, seed, decoder, checks)
    if (slices["patient"] == "").any() or slices["patient"].nunique() == 1:
        checks.warnings.append(
            "The patients are unknown or all have one id, so they cannot be told from one another "
            f"or from those trained on. {patients.OTHER_SOURCES}."
        )
    checks.warnings += shortcut_warnings(slices)
    return _cohort(root, preprocessing, tuple(classes), slices, checks)


def build_unlabelled(
    paths: Sequence[Path | str],
    preprocessing: Preprocessing,
    cache_dir: Path,
    *,
    plane: str = "axial",
) -> Cohort:
    """The slices in some files and folders, series by series, from the feet to the head."""
    targets = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (keeps links' names)
    checks = Checks()
    if not targets:
        raise GepocError("Give at least one file or folder.")
    checks.problem("No such file or folder:", (str(p) for p in targets if not p.exists()))
    checks.raise_problems()
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in targets]))
    within = tuple("" if path == root else path.relative_to(root).as_posix() for path in targets)

    with ProcessPool() as workers:
        files = annotate(index_files(root, Path(cache_dir), workers, within), plane, None)
        refused = files[files["path"].isin(within) & (files["reason"] != "")]
        checks.problem("These are no usable slices:", refused["path"] + ": " + refused["reason"])
        slices = usable(files, root, checks)
        decoder = Decoder(root, preprocessing, Path(cache_dir), workers)
        slices["digest"] = decoder.digests(slices)
    checks.bad_files(decoder.failures)
    checks.raise_problems()
    if repeats := slices.duplicated("digest").sum():
        checks.warnings.append(f"{repeats:,} slice(s) repeat another, and are scored again.")
    slices = slices.sort_values(["patient", "series", "position", "instance", "path", "frame"])
    return _cohort(root, preprocessing, (), slices.astype({"instance": "Int64"}), checks)


def _split_pool(
    pool: pd.DataFrame, cv: SplitSettings, pairs: int | None, seed: int, checks: Checks
) -> pd.DataFrame:
    """Add `part`. The whole pool is split, so that no patient moves with the draw."""
    parts = cv.folds + bool(cv.holdout)
    if pairs and pairs < parts:
        checks.problem(
            f"data.pairs={pairs} is too few to give each of {parts} parts every class. "
            "Raise it, or lower cv.folds."
        )
    if cv.group_by == "patient" and not patients.check_patients(pool, checks):
        return pool
    if cv.holdout and (pool["patient"] == "").any():
        checks.warnings.append(
            "Not all patients are known, so the holdout may share patients with the folds."
        )
    try:
        return pool.assign(part=splits.assign_parts(pool, cv, seed))
    except GepocError as error:
        checks.problem(str(error))
        return pool


def _draw(
    pool: pd.DataFrame,
    pairs: int | None,
    cv: SplitSettings | None,
    seed: int,
    decoder: Decoder,
    checks: Checks,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    counts = pool["label"].value_counts().sort_index()
    if pairs and counts.min() < pairs:
        checks.problem(too_few_slices(pairs, counts, "slices"))
    if checks.failed and (pairs * len(counts) if pairs else len(pool)) > QUICK_TO_DECODE:
        checks.raise_problems()
    ordered = splits.draw_order(pool, cv if "part" in pool else None, seed)
    drawn = draw(ordered, pairs, decoder, checks)
    checks.raise_problems()
    return drawn


def _settle_parts(
    slices: pd.DataFrame, had_duplicates: bool, cv: SplitSettings, seed: int, checks: Checks
) -> pd.DataFrame:
    """Mend what the duplicates, which only decoding shows, have done to the split."""
    slices = slices.assign(part=splits.reunite(slices, cv))
    if had_duplicates and splits.missing_classes(slices, cv):
        slices = slices.assign(part=splits.assign_parts(slices, cv, seed))
        checks.warnings.append(
            "Duplicates left a part without a class, so the parts were dealt again. They may "
            "differ from those at other values of data.pairs."
        )
    splits.audit(slices, cv)
    if splits.missing_classes(slices, cv):
        checks.warnings.append("Some parts lack a class. Lower cv.folds to avoid that.")
    if cv.group_by == "slice":
        checks.warnings.append(
            "The parts are split by slice, so patients overlap between training and test data. "
            "Accuracy on new patients is likely to be lower."
        )
    return slices


def _cohort(
    root: Path,
    preprocessing: Preprocessing,
    classes: tuple[str, ...],
    slices: pd.DataFrame,
    checks: Checks,
) -> Cohort:
    extra = ["group", "label", "part"] if classes else ["series", "instance"]
    columns = [
        "path",
        "frame",
        "patient",
        *extra,
        "digest",
        "uid",
        "study",
        "tag_patient",
        "burned_in",
    ]
    table = slices[[name for name in columns if name in slices]].reset_index(drop=True)
    table = table.astype({name: object for name in ("patient", "label") if name in table})
    return Cohort(root, preprocessing, classes, table, **checks.for_cohort())
