"""`gepoc estimate`: the stop rule, for a training loop in any language."""

import argparse
import json
import re
from dataclasses import asdict
from pathlib import Path

from gepoc.cli.rule_options import add_rule_options
from gepoc.errors import GepocError
from gepoc.stopping.counts import FoldCounts, parse_counts
from gepoc.stopping.registry import METHODS
from gepoc.stopping.rule import StopRule

# Anything else is taken for a file name.
COUNTS = re.compile(r"[-+\d.,%\s]*(/[-+\d.,%\s]*)*")


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "counts",
        nargs="+",
        metavar="COUNTS",
        help="CORRECT/TOTAL for each finished fold, such as 108/125 105/125; "
        "or one table with the columns correct and total (and fold, patient)",
    )
    parser.add_argument("--folds", type=int, default=10, help="folds planned (default: 10)")
    parser.add_argument("--method", choices=METHODS, default="gepoc")
    add_rule_options(parser)
    args = parser.parse_intermixed_args(argv)

    rule = StopRule(args.method, args.folds, args.max_width, args.confidence, args.target)
    counts = _read(args.counts)
    estimate = rule.decide(counts)
    if args.json:
        settings = asdict(rule) | {"max_width": rule.width_limit, "finished": len(counts)}
        print(json.dumps(asdict(estimate) | {"midpoint": estimate.midpoint} | settings))
        return
    print(f"Mean of {len(counts)} of {rule.folds} folds: {estimate.mean:.2%}")
    for method, other in rule.compare(counts).items():
        note = " (decides)" if method == rule.method else ""
        print(f"{METHODS[method].title} range: {other.lower:.2%} to {other.upper:.2%}{note}")
    decision = "Finished" if len(counts) == rule.folds else "Stop" if estimate.stop else "Go on"
    print(f"{decision}: {estimate.reason}")


def _read(arguments: list[str]) -> list[FoldCounts]:
    if len(arguments) > 1 or COUNTS.fullmatch(arguments[0]):
        return [_parse(argument) for argument in arguments]
    # Imported here, so that counts on the command line do not wait for pandas.
    from gepoc.store.fold_counts import read_counts

    runs = read_counts(Path(arguments[0]))
    if len(runs) > 1:
        raise GepocError(f"{arguments[0]} holds {len(runs)} runs. Give one, or use `gepoc replay`.")
    return next(iter(runs.values()))


def _parse(argument: str) -> FoldCounts:
    if argument.count("/") != 1:
        raise GepocError(f"{argument!r} is not CORRECT/TOTAL, such as 108/125.")
    correct, total = argument.split("/")
    return parse_counts(correct, total, argument)
