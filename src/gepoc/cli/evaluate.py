"""`gepoc evaluate RUN data.root=...`: test a run's final model on other data."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from gepoc.cli.overrides import parse
from gepoc.cli.trust_option import add_trust
from gepoc.config.schema import Config
from gepoc.errors import GepocError
from gepoc.store import layout
from gepoc.store.lock import exclusive
from gepoc.store.run import Run

# The run's own preprocessing and model apply, so no other override could have an effect.
ALLOWED = ("data", "device", "seed", "cache_dir")
FIXED = ("data.window", "data.size", "data.plane", "data.sample", "data.context")


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder or a bundle")
    add_trust(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help=f"for a bundle's figures and scores (default: {layout.EXTERNAL})",
    )
    parser.add_argument("--name", default="external", help="what to call this set in the report")
    parser.add_argument(
        "--ids-are-reused",
        action="store_true",
        help="patient ids that the run's cohort also has belong to other people",
    )
    parser.add_argument(
        "--holdout",
        action="store_true",
        help="open the held-out figures that a sweep or a race has kept back",
    )
    args, config = parse(parser, argv)
    for override in args.overrides:
        key = override.partition("=")[0].lstrip("+")
        if key in FIXED or key.partition(".")[0] not in ALLOWED:
            raise GepocError(f"{key} cannot be set here: the run's own setting applies")
    if config.data.root is None and not args.holdout:
        raise GepocError("say where the external images are: add data.root=DIR")
    (_of_bundle if args.run.is_file() else _of_run)(args, config)


def _of_run(args: argparse.Namespace, config: Config) -> None:
    run = Run.open(args.run)
    if args.output:
        raise GepocError("--output is for a bundle: a run keeps the figures in its own folder")
    if args.holdout and not run.cohort.split.has_holdout:
        raise GepocError(f"{run.folder} has no held-out set: it was trained with cv.holdout=0")

    from gepoc.cli.console import performance
    from gepoc.data.cohort.summary import describe
    from gepoc.inference.external import evaluate
    from gepoc.inference.run_model import members, model_of_run
    from gepoc.report.run_report import write_run_report
    from gepoc.results.compute import write_results
    from gepoc.results.ledger import Ledger
    from gepoc.training.device import keep_freed_memory

    keep_freed_memory()
    with exclusive(run.folder):
        members(ledger := Ledger(run))  # refuses an unfinished run
        if config.data.root is not None:
            model, folder = model_of_run(ledger, args.trust), run.folder / layout.EXTERNAL
            print(describe(evaluate(model, config, folder, args.name, args.ids_are_reused)[0]))
        if args.holdout:
            run.unseal()
        results = write_results(ledger)
        print(f"\n{performance(results)}\n\nReport: {write_run_report(ledger, results)}")


def _of_bundle(args: argparse.Namespace, config: Config) -> None:
    if args.holdout:
        raise GepocError("--holdout needs the run folder: a bundle holds no patients")

    from gepoc.cli.console import metrics_table
    from gepoc.data.cohort.summary import describe
    from gepoc.inference.bundle import read_bundle
    from gepoc.inference.external import evaluate
    from gepoc.training.device import keep_freed_memory

    keep_freed_memory()
    model, folder = read_bundle(args.run, args.trust), args.output or Path(layout.EXTERNAL)
    cohort, test = evaluate(model, config, folder, args.name, args.ids_are_reused)
    print(describe(cohort))
    for unit, figures in test.levels(cohort.preprocessing.unit).items():
        print(f"\n{metrics_table(unit, {args.name: figures})}")
    if test.patients_withheld:
        print(f"\nNo figures by patient: {test.patients_withheld}.")
    print(f"\nWrote {folder / args.name}.json and .csv")
