"""`gepoc predict RUN PATH...`: score unlabelled slices or series."""

import argparse
import logging
from collections.abc import Sequence
from pathlib import Path

from gepoc.errors import GepocError

log = logging.getLogger(__name__)

PATIENTS_SHOWN = 20


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="files or folders")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("scores.csv"),
        help="the table of slices (default: %(default)s); NAME_patients.csv goes beside it",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing tables")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    args = parser.parse_args(argv)
    by_patient = args.output.with_stem(f"{args.output.stem}_patients")
    for path in (args.output, by_patient):
        if path.exists() and not args.overwrite:
            raise GepocError(f"{path} exists. Choose another --output, or add --overwrite")

    from gepoc.inference.prediction import predict
    from gepoc.io.tables import write_csv
    from gepoc.training.device import keep_freed_memory

    keep_freed_memory()
    predictions = predict(args.run, args.paths, args.device)
    write_csv(args.output, predictions.slices)
    write_csv(by_patient, predictions.patients)
    for reason, count in predictions.left_out.items():
        log.warning("left out %d: %s", count, reason)
    for warning in predictions.warnings:
        log.warning(warning)
    summary = predictions.patients.filter(
        regex="^(patient|slices|prediction|probability_.*|threshold)$"
    )
    summary = summary.dropna(axis=1, how="all")
    print(summary.to_string(index=False, max_rows=PATIENTS_SHOWN, float_format="{:.3f}".format))
    print(f"Wrote {args.output} and {by_patient}")
