"""`gepoc inspect`: every check that `train` makes, and a look at the inputs."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from gepoc.cli.overrides import parse
from gepoc.config.schema import Config
from gepoc.data.checks import MOST_EXAMPLES, LeftOut
from gepoc.data.cohort.assembly import build_cohort
from gepoc.data.cohort.cohort import Cohort
from gepoc.data.cohort.summary import describe
from gepoc.data.contact_sheet import write_contact_sheet
from gepoc.data.demo import or_demo
from gepoc.data.root import check_outside_data
from gepoc.errors import GepocError
from gepoc.io.tables import write_csv

CONTACT_SHEET, SLICES, LEFT_OUT = "contact_sheet.png", "inspected_slices.csv", "left_out.csv"


@dataclass(frozen=True, eq=False)
class Inspection:
    folder: Path
    classes: tuple[str, ...]
    warnings: tuple[str, ...]
    # Kept out of a notebook's output until they are asked for, since they name patients.
    slices: pd.DataFrame = field(repr=False)
    left_out: pd.DataFrame = field(repr=False)

    @property
    def contact_sheet(self) -> Path:
        return self.folder / CONTACT_SHEET


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    inspect(parse(parser, argv)[1])


def inspect(config: Config) -> Inspection:
    data = or_demo(config.data, config.cache_dir)
    folder = config.output_dir or Path("runs", "inspect-" + re.sub(r"[^\w.-]+", "_", data.name))
    check_outside_data(folder, data)
    if data.labels and data.labels.resolve() == (folder / SLICES).resolve():
        raise GepocError(f"inspect would replace {data.labels}. Copy it, and give the copy's name")
    traits = config.report.subgroups or ()
    cohort = build_cohort(data, config.cv, config.split_seed, config.cache_dir, traits)
    if config.data.root is None:
        print("There is no data.root, so this is the demo's synthetic cohort.")
    print(describe(cohort))
    _print_duplicates(cohort)

    write_contact_sheet(folder / CONTACT_SHEET, cohort, config.cache_dir)
    slices = cohort.splits_table()
    slices.insert(0, "number", slices.index + 1)
    write_csv(folder / SLICES, slices)
    left_out = pd.DataFrame(cohort.remarks.left_out_files, columns=LeftOut._fields, dtype=object)
    write_csv(folder / LEFT_OUT, left_out)
    print(f"\nWhat the model will see: {folder / CONTACT_SHEET}")
    print(f"Every file: {SLICES} and {LEFT_OUT} beside it")
    return Inspection(folder.absolute(), cohort.classes, cohort.remarks.warnings, slices, left_out)


def _print_duplicates(cohort: Cohort) -> None:
    duplicates = [file for file in cohort.remarks.left_out_files if file.same_as]
    if duplicates:
        print("\nDuplicates, counted once:")
    for duplicate in duplicates[:MOST_EXAMPLES]:
        line = f"  {duplicate.path} = {duplicate.same_as}"
        print(line.encode(errors="backslashreplace").decode())  # a name may not be UTF-8
    if len(duplicates) > MOST_EXAMPLES:
        print(f"  and {len(duplicates) - MOST_EXAMPLES:,} more, in {LEFT_OUT}")
