"""`gepoc compare RUN_OR_DIR...`: rank runs that share a split, and test their differences."""

import argparse
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gepoc.errors import GepocError
from gepoc.metrics.registry import METRICS, PRIMARY
from gepoc.store import layout
from gepoc.store.study_record import find_runs

if TYPE_CHECKING:
    from gepoc.results.comparison import Ranking

log = logging.getLogger(__name__)


def main(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("folders", type=Path, nargs="+", metavar="RUN_OR_DIR")
    parser.add_argument("--metric", choices=PRIMARY, type=str.lower, help="default: the runs' own")
    parser.add_argument("--json", action="store_true", help="print JSON, on the scale of 0 to 1")
    args = parser.parse_intermixed_args(argv)
    ranking = rank_runs(args.folders, args.metric)

    from gepoc.cli.study_text import ranking_text

    print(json.dumps(_figures(ranking), indent=2) if args.json else ranking_text(ranking))


def rank_runs(given: Sequence[Path], metric_name: str | None) -> "Ranking":
    folders = dict.fromkeys(run.resolve() for each in given for run in find_runs(each))

    from gepoc.results.comparison import compare, shared_metric
    from gepoc.results.ledger import Ledger
    from gepoc.store.run import Run

    ledgers = []
    for folder in folders:
        if (folder / layout.MANIFEST).exists() and (ledger := Ledger(Run.open(folder))).folds:
            ledgers.append(ledger)
        else:
            log.warning("%s is left out: it is gone, or has no finished fold", folder)
    if len(ledgers) < 2:
        raise GepocError(f"a comparison needs two runs with finished folds, not {len(ledgers)}")
    metric = METRICS[metric_name] if metric_name else shared_metric([each.run for each in ledgers])
    ranking = compare(ledgers, metric)
    if (shared := ranking.ranks[0].folds) < (most := max(len(each.folds) for each in ledgers)):
        log.warning(
            "only %d of up to %d folds count, since not all runs have more. Name fewer runs, or "
            "finish them with `train` and stopping=none",
            shared,
            most,
        )
    return ranking


def _figures(ranking: "Ranking") -> dict[str, Any]:
    return {
        "metric": ranking.metric.name,
        "folds": ranking.ranks[0].folds,
        "patients": ranking.patients,
        "corrected": ranking.corrected.model_dump(),
        "ranks": [
            {
                "name": rank.name,
                "runs": [str(each.run.folder) for each in rank.ledgers],
                "value": rank.value,
                "sd": rank.sd,
                "difference": rank.difference and rank.difference._asdict(),
                "adjusted_p": rank.adjusted_p,
            }
            for rank in ranking.ranks
        ],
    }
