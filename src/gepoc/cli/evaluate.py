"""`gepoc evaluate RUN data.root=...`: test a run's final model on other data."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from gepoc.cli.overrides import parse
from gepoc.errors import GepocError
from gepoc.store.lock import exclusive
from gepoc.store.run import Run

# The run's own preprocessing and model apply, so no other override could have an effect.
ALLOWED = ("data", "device", "seed", "cache_dir")
FIXED = ("data.window", "data.size", "data.plane", "data.sample", "data.context")


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN")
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
    run = Run.open(args.run)
    if args.holdout and not run.cohort.split.has_holdout:
        raise GepocError(f"{run.folder} has no held-out set: it was trained with cv.holdout=0")

    from gepoc.cli.console import performance
    from gepoc.data.cohort.summary import describe
    from gepoc.inference.external import evaluate
    from gepoc.inference.final_model import members
    from gepoc.report.run_report import write_run_report
    from gepoc.results.compute import write_results
    from gepoc.results.ledger import Ledger
    from gepoc.training.device import keep_freed_memory

    keep_freed_memory()
    with exclusive(run.folder):
        members(run, with_weights=config.data.root is not None)  # refuses an unfinished run
        if config.data.root is not None:
            print(describe(evaluate(run, config, args.name, args.ids_are_reused)))
        if args.holdout:
            run.unseal()
        ledger = Ledger(run)
        results = write_results(ledger)
        print(f"\n{performance(results)}\n\nReport: {write_run_report(ledger, results)}")
