"""`gepoc convert`: a cohort as 16-bit PNGs with a label table."""

import argparse
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from gepoc.cli.overrides import parse
from gepoc.config.as_typed import quoted
from gepoc.config.schema import Config
from gepoc.data import conversion
from gepoc.data.cohort.assembly import build_cohort
from gepoc.data.cohort.cohort import Cohort, SplitCohort
from gepoc.data.cohort.dealing import most_folds
from gepoc.data.cohort.summary import describe
from gepoc.data.demo import or_demo
from gepoc.data.root import check_outside_data
from gepoc.errors import GepocError
from gepoc.io.tables import write_csv


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument(
        "--key", type=Path, metavar="CSV", help="also write each PNG's source file and patient here"
    )
    parser.add_argument(
        "--allow-burned-in", action="store_true", help="convert slices that declare burned-in text"
    )
    args, config = parse(parser, argv)
    folder = config.output_dir
    if folder is None:
        raise GepocError("Say where the PNGs go: add output_dir=DIR.")
    if config.data.sample == "scan" or config.data.context:
        raise GepocError(
            "convert writes single slices in no order, so scans and neighbours cannot be made of "
            "them. Leave out data.sample and data.context."
        )
    data = or_demo(config.data, config.cache_dir)
    check_outside_data(folder, data)
    conversion.check_is_empty(folder)
    if args.key:
        check_outside_data(args.key, data)
        if args.key.exists() or args.key.resolve().is_relative_to(folder.resolve()):
            raise GepocError("--key names patients: give a new file, outside output_dir.")

    # A draw depends on the parts. Without one there is no need for enough patients to split.
    if data.pairs or config.cv.columns:
        cohort: Cohort = build_cohort(data, config.cv, config.split_seed, config.cache_dir)
    else:
        by_patient = config.cv.by_patient
        cohort = build_cohort(
            data, None, config.split_seed, config.cache_dir, by_patient=by_patient
        )
    conversion.check_classes_name_nobody(cohort, data)
    print(describe(cohort))
    if cohort.slices.burned_in.any() and not args.allow_burned_in:
        raise GepocError(
            "Burned-in text would be copied into the PNGs. Check the slices with `gepoc inspect`; "
            "if they show no patient details, add --allow-burned-in."
        )
    parts = cohort.split.parts if isinstance(cohort, SplitCohort) and config.cv.columns else None
    converted = conversion.convert(cohort, folder, config.cache_dir, parts)
    if args.key:
        write_csv(args.key, converted.key)
    print(f"\nWrote {len(converted.key):,} PNGs.", end=" ")
    if parts is None:
        folds = most_folds(converted.cohort.samples, config.cv, config.split_seed)
    else:
        folds = int(parts.max()) + 1
    if folds:
        print(f"To train on them:\n  {_train_command(converted, folder, config, folds)}")
    else:
        print(f"They have too few {config.cv.group_by}s to cross-validate.")


def _train_command(
    converted: conversion.Converted, folder: Path, config: Config, folds: int
) -> str:
    def value(text: object) -> str:
        plain = re.fullmatch(r"[A-Za-z_/.][\w/.-]*", str(text), re.ASCII) and text != "null"
        return str(text) if plain else quoted(str(text))

    cohort, cv = converted.cohort, config.cv
    windows = [f"{level:g}/{width:g}" for level, width in cohort.preprocessing.windows]
    overrides = {
        "data.root": value(folder.absolute()),
        "data.labels": value(folder.absolute() / conversion.LABELS),
        "data.window": windows[0] if len(windows) == 1 else f"[{','.join(windows)}]",
        "data.size": cohort.preprocessing.size,
        "data.positive": len(cohort.classes) == 2 and value(cohort.classes[1]),
        # The values were checked before they were windowed.
        "data.check_values": converted.looks_flat and "false",
        "cv.folds": folds,
        "cv.group_by": cv.group_by == "slice" and cv.group_by,
        "cv.holdout": not cv.columns and cv.holdout,
        "cv.part_column": bool(cv.columns) and conversion.PART,
        "cv.seed": config.split_seed,
    }
    return shlex.join(["gepoc", "train", *(f"{key}={v}" for key, v in overrides.items() if v)])
