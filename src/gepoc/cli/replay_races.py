"""`gepoc replay --race`: what a race would have done on complete cross-validations."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from gepoc.cli.tables import markdown_table, points
from gepoc.errors import GepocError
from gepoc.metrics.registry import METRICS
from gepoc.results.comparison import check_one_split
from gepoc.results.complete_runs import CompleteRuns
from gepoc.results.ledger import Ledger
from gepoc.stopping.racing import fold_scores, standings
from gepoc.stopping.registry import NO_STOP
from gepoc.stopping.rule import Folds, StopRule
from gepoc.store.run import Run

RACES_SHOWN = 20


def replay_races(source: CompleteRuns, fields: list[int], margin: float) -> dict[str, Any]:
    """Runs are in one race if these fields of their names agree, counted from 1 between `|`."""
    metric = METRICS[source.metric]
    groups: dict[str, dict[str, Folds]] = defaultdict(dict)
    for name, folds in zip(source.names, _as_raced(source), strict=True):
        parts = name.split("|")
        if not all(1 <= field <= len(parts) for field in fields):
            raise GepocError(f"--group-by: the run {name} has only {len(parts)} field(s) between |")
        groups["|".join(parts[field - 1] for field in fields)][name] = folds
    races: list[dict[str, Any]] = []
    for group, runs in groups.items():
        if len(runs) > 1:
            names, planned = list(runs), len(source.folds[0])
            final = [fold_scores(folds, metric).mean() for folds in runs.values()]
            result = standings(list(runs.values()), metric, planned, margin)
            races.append(
                {
                    "race": group,
                    "winner": names[result.going[0]],
                    "best": names[int(np.argmax(final))],
                    "behind": round(max(final) - final[result.going[0]], 12),
                    "share_of_fits": result.fits / len(runs) / planned,
                }
            )
    if not races:
        raise GepocError(f"{source.name}: a race needs two runs or more")
    return {
        "name": source.name,
        "metric": metric.name,
        "margin": margin,
        "within_margin": np.mean([race["behind"] <= margin for race in races]),
        "share_of_fits": np.mean([race["share_of_fits"] for race in races]),
        "races": races,
    }


def races_text(report: dict[str, Any]) -> str:
    races = report["races"]
    rows = [
        {"Race": race["race"] or "-", "Winner": race["winner"], "Best": race["best"]}
        | {"Points behind": points(race["behind"]), "Fits %": points(race["share_of_fits"])}
        for race in sorted(races, key=lambda race: -race["behind"])[:RACES_SHOWN]
    ]
    worst = f" The worst {RACES_SHOWN}:" if len(races) > RACES_SHOWN else ""
    return (
        f"{report['name']}: {len(races)} race(s), by {METRICS[report['metric']].noun}. "
        f"The winner is within {100 * report['margin']:g} point(s) of the best "
        f"in {report['within_margin']:.1%}, on {report['share_of_fits']:.1%} of the fits."
        f"{worst}\n\n{markdown_table(rows)}"
    )


def _as_raced(source: CompleteRuns) -> list[Folds]:
    if source.seconds is None:  # a table, whose counts may not give the metric
        StopRule(NO_STOP, len(source.folds[0]), metric=source.metric).gather(source.folds[:1])
        return source.folds
    runs = [Run.open(Path(name)) for name in source.names]
    check_one_split(runs)
    return [[fold.items for fold in Ledger(run).folds] for run in runs]
