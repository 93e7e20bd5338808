"""`gepoc predict RUN PATH...`: score unlabelled slices or series."""

import argparse
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gepoc.cli.trust_option import add_trust
from gepoc.errors import GepocError

if TYPE_CHECKING:
    from gepoc.inference.prediction import Predictions

log = logging.getLogger(__name__)

PATIENTS_SHOWN = 20
PROBABILITY = "probability_"
SHOWN = f"patient|slices|prediction|{PROBABILITY}.*|threshold"
# Of `data`, those that say how to read new files. For the others, the run's own apply.
SETTINGS = ("patient_folder", "picture_offset", "check_patients", "check_values")


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder or a bundle")
    add_trust(parser)
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help=f"files or folders, and any of {', '.join(f'data.{name}=...' for name in SETTINGS)}",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        default=Path("scores.csv"),
        help="a row for each slice or scan (default: %(default)s); others go beside it",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace existing tables")
    parser.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")
    args = parser.parse_intermixed_args(argv)
    overrides = [each for each in args.paths if re.match(r"data\.\w+=", each)]
    settings, paths = _settings(overrides), [each for each in args.paths if each not in overrides]
    by_patient, by_slice = (
        args.output.with_stem(f"{args.output.stem}_{name}") for name in ("patients", "slices")
    )
    for path in (args.output, by_patient, by_slice):
        if path.exists() and not args.overwrite:
            raise GepocError(f"{path} exists. Choose another --output, or add --overwrite")

    from gepoc.inference.prediction import predict
    from gepoc.io.tables import write_csv
    from gepoc.training.device import keep_freed_memory

    keep_freed_memory()
    predictions = predict(args.run, paths, args.device, trust=args.trust, **settings)
    tables = {args.output: predictions.slices, by_patient: predictions.patients}
    if predictions.scans is not None:
        tables |= {args.output: predictions.scans, by_slice: predictions.slices}
    for path, table in tables.items():
        write_csv(path, table)
    for reason, count in predictions.left_out.items():
        log.warning("left out %d: %s", count, reason)
    for warning in predictions.warnings:
        log.warning(warning)
    print(_summary(predictions))
    print(f"Wrote {', '.join(map(str, tables))}")


def _summary(predictions: "Predictions") -> str:
    """A row for each patient or scan, and what it takes to read them rightly."""
    if predictions.scans is None:
        rows, notes = predictions.patients.filter(regex=f"^({SHOWN})$"), []
        if predictions.patient_score == "max":
            notes.append("The figures go by each patient's most suspect slice, not by a mean.")
    else:
        rows = predictions.scans.filter(regex=f"^({SHOWN}|path|key_slices)$")
        first, *others = predictions.scans["speak_for"].unique()
        toward = "the predicted class" if others else f"{first}, whatever the prediction"
        notes = [f"Key slices count most toward {toward}. They need not show a finding."]
    likeliest = rows.filter(like=PROBABILITY).idxmax(axis=1).str.removeprefix(PROBABILITY)
    if ((rows["prediction"] != likeliest) & (rows["prediction"] != "")).any():
        notes.append(
            "A prediction goes by the model's threshold, so it need not be the most probable class."
        )
    rows = rows.dropna(axis=1, how="all")
    table = rows.to_string(index=False, max_rows=PATIENTS_SHOWN, float_format="{:.3f}".format)
    return "\n".join([table, *notes])


def _settings(overrides: list[str]) -> dict[str, Any]:
    if not overrides:
        return {}
    from gepoc.config.compose import load

    for key in (override.partition("=")[0] for override in overrides):
        if key.removeprefix("data.") not in SETTINGS:
            raise GepocError(f"{key} cannot be set here: the run's own setting applies")
    return load(overrides).data.model_dump(include=set(SETTINGS))
