"""`gepoc estimate`: the stop rule, for a training loop in any language."""

import argparse
import json
import logging
import math
import re
from dataclasses import asdict
from pathlib import Path

from gepoc.cli.rule_options import add_rule_options
from gepoc.errors import GepocError
from gepoc.metrics.confusion import ACCURACY
from gepoc.metrics.registry import AUTO, METRICS
from gepoc.stopping.counts import FoldCounts, parse_counts
from gepoc.stopping.items import FoldItems
from gepoc.stopping.registry import METHODS
from gepoc.stopping.rule import Folds, StopRule, metric_for

log = logging.getLogger(__name__)

# Anything else is taken for a file name.
COUNTS = re.compile(r"[-+\d.,%\s]*(/[-+\d.,%\s]*)*")


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "counts",
        nargs="+",
        metavar="COUNTS",
        help="CORRECT/TOTAL for each finished fold, such as 108/125 105/125; "
        "or one table with the columns correct and total (and fold, patient), "
        "or fold, label and probability (and patient)",
    )
    parser.add_argument("--folds", type=int, default=10, help="folds planned (default: 10)")
    parser.add_argument("--method", choices=METHODS, default="gepoc")
    add_rule_options(parser)
    args = parser.parse_intermixed_args(argv)

    folds = _read(args.counts)
    metric = METRICS[metric_for(args.metric, folds)]
    if args.metric == AUTO and len(folds) < args.folds and isinstance(folds[0], FoldItems):
        log.warning(
            "the classes of the finished folds chose %s, and later folds may change that. "
            "Give --metric to keep it",
            metric.noun,
        )
    rule = StopRule(
        args.method, args.folds, args.max_width, args.confidence, args.target, metric.name
    )
    estimate = rule.decide(folds)
    if math.isnan(estimate.mean):
        raise GepocError(f"there is no {metric.noun} yet: {metric.undefined_when}. Go on")
    if args.json:
        settings = asdict(rule) | {"max_width": rule.width_limit, "finished": len(folds)}
        print(json.dumps(settings | asdict(estimate) | {"midpoint": estimate.midpoint}))
        return
    text = ("{:.2%}" if metric.in_percent else "{:.4f}").format
    subject = "Mean" if metric is ACCURACY else f"Pooled {metric.noun}"
    print(f"{subject} of {len(folds)} of {rule.folds} folds: {text(estimate.mean)}")
    for method, other in rule.compare(folds).items():
        note = " (decides)" if method == rule.deciding else ""
        print(f"{METHODS[method].title} range: {text(other.lower)} to {text(other.upper)}{note}")
    if stand_in := rule.stand_in_note():
        print(stand_in)
    decision = "Finished" if len(folds) == rule.folds else "Stop" if estimate.stop else "Go on"
    print(f"{decision}: {estimate.reason}")


def _read(arguments: list[str]) -> Folds:
    if len(arguments) > 1 or COUNTS.fullmatch(arguments[0]):
        return [_parse(argument) for argument in arguments]
    # Imported here, so that counts on the command line do not wait for pandas.
    from gepoc.store.fold_tables import read_folds

    runs = read_folds(Path(arguments[0]))
    if len(runs) > 1:
        raise GepocError(f"{arguments[0]} holds {len(runs)} runs. Give one, or use `gepoc replay`.")
    return next(iter(runs.values()))


def _parse(argument: str) -> FoldCounts:
    if argument.count("/") != 1:
        raise GepocError(f"{argument!r} is not CORRECT/TOTAL, such as 108/125.")
    correct, total = argument.split("/")
    return parse_counts(correct, total, argument)
