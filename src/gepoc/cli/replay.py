"""`gepoc replay`: what each method would have done on complete cross-validations."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from gepoc.cli.replay_races import races_text, replay_races
from gepoc.cli.rule_options import add_rule_options
from gepoc.cli.tables import markdown_table, points
from gepoc.errors import GepocError
from gepoc.metrics.registry import METRICS
from gepoc.results.complete_runs import CompleteRuns, read_complete_runs
from gepoc.stopping.counts import CountArrays
from gepoc.stopping.paper_tests import paper_tests
from gepoc.stopping.racing import MARGIN
from gepoc.stopping.registry import METHODS
from gepoc.stopping.replay import Replay, time_saved
from gepoc.stopping.rule import StopRule

Figures = dict[str, Any]

STOP_COLUMNS = {
    "max_width": "Max width",
    "coverage": "Coverage",
    "stopped_early": "Stopped early",
    "early_coverage": "Coverage if early",
    "mean_error": "Mean error",
    "worst_error": "Worst error",
    "wrong_side": "Wrong side of target",
    "time_saved": "Time saved",
}
PAPER_COLUMNS = {
    "subset_success": "Subsets: success",
    "subset_width": "Width",
    "subset_lower": "Lower",
    "subset_upper": "Upper",
    "midpoint_bias": "First N: midpoint - mean",
    "midpoint_success": "Midpoint in t interval",
    "time_saved": "Time saved",
}


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="RUN_OR_CSV",
        help="a run or sweep folder, or a table with the columns run, fold, correct, total "
        "or run, fold, label, probability",
    )
    add_rule_options(parser)
    parser.add_argument(
        "--paper",
        action="store_true",
        help="add the paper's tests of G-EPOC: all subsets of N folds, midpoints, time saved",
    )
    parser.add_argument("--race", action="store_true", help="replay the runs as a race instead")
    parser.add_argument(
        "--group-by",
        type=lambda text: list(map(int, text.split(","))),
        default=[],
        metavar="1,3",
        help="with --race: the fields of a run's name, between |, that say which race it is in",
    )
    parser.add_argument(
        "--margin", type=float, default=MARGIN, help="with --race (default: %(default)s)"
    )
    args = parser.parse_intermixed_args(argv)

    is_a_race = bool(args.race or args.group_by)
    if args.margin >= 1:
        parser.error("--margin must be under 1 (0.01 is one point)")
    sources = read_complete_runs(args.paths, args.metric, in_step=is_a_race)
    if is_a_race:
        reports = [replay_races(runs, args.group_by, args.margin) for runs in sources]
    else:
        reports = [_replay(runs, args) for runs in sources]
    texts = (races_text(each) if "races" in each else _text(each) for each in reports)
    print(json.dumps(reports, indent=2) if args.json else "\n\n".join(texts))


def _replay(source: CompleteRuns, args: argparse.Namespace) -> Figures:
    folds = len(source.folds[0])
    never = StopRule("none", folds, None, args.confidence, args.target, source.metric)
    runs = never.gather(source.folds)
    seconds = None if source.seconds is None else np.array(source.seconds)
    rules = never.with_others()
    if not rules:
        raise GepocError(f"{source.name}: a replay needs runs of 3 folds or more, not {folds}.")

    methods = {}
    for rule in (replace(rule, max_width=args.max_width) for rule in rules):
        replay = Replay.of(runs, rule)
        saved = None if seconds is None else time_saved(seconds, replay.folds_used(rule))
        methods[rule.method] = replay.at_stop(rule)._asdict() | {
            "max_width": rule.width_limit,
            "time_saved": saved,
            "by_finished": {n: replay.summary(n)._asdict() for n in range(2, folds)},
        }
    report: Figures = {
        "name": source.name,
        "runs": len(source.folds),
        "folds": folds,
        "metric": source.metric,
        "methods": methods,
    }
    if args.paper:
        if not isinstance(runs, CountArrays):
            raise GepocError("the paper's tests are of accuracy: add --metric accuracy")
        StopRule("gepoc", folds)  # Refuses a number of folds that has no schedule.
        steps = tqdm(range(2, folds), "subsets", leave=False, disable=None)
        report["paper"] = {n: paper_tests(runs, n, seconds)._asdict() for n in steps}
    return report


def _text(report: Figures) -> str:
    methods = {METHODS[method].title: figures for method, figures in report["methods"].items()}
    at_stop = [
        {"Method": name, "Folds used": f"{figures['folds_used']:.2f}"}
        | _cells(figures, STOP_COLUMNS)
        for name, figures in methods.items()
    ]
    by_finished = []
    for finished in range(2, report["folds"]):
        row = {"N": str(finished)}
        for name, figures in methods.items():
            step = figures["by_finished"][finished]
            row |= _cells(step, {"median_width": f"{name} width", "coverage": f"{name} coverage"})
        by_finished.append(row | _cells(step, {"mean_error": "Mean error"}))
    parts = [
        f"{report['name']}: {report['runs']} run(s) of {report['folds']} folds, by "
        f"{METRICS[report['metric']].noun}. Widths (medians) "
        "and errors of the early mean are in points, shares in percent.",
        "At the stop:",
        markdown_table(at_stop),
        "After N folds:",
        markdown_table(by_finished),
    ]
    if "paper" in report:
        rows = [{"N": str(n)} | _cells(row, PAPER_COLUMNS) for n, row in report["paper"].items()]
        parts += ["The paper's tests of G-EPOC:", markdown_table(rows)]
    return "\n\n".join(parts)


def _cells(figures: Figures, columns: dict[str, str]) -> dict[str, str]:
    return {title: points(figures[key]) for key, title in columns.items()}
