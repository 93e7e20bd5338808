"""The stop ranges of pooled AUC and balanced accuracy, on real predictions and in simulations.

python benchmarks/pooled_stopping.py DATA            DATA holds predictions/*.csv.gz
python benchmarks/pooled_stopping.py --simulations
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from tqdm import tqdm

from gepoc.cli.tables import markdown_table, points
from gepoc.stopping.items import FoldItems, split_into_folds
from gepoc.stopping.replay import Replay, Summary
from gepoc.stopping.rule import StopRule

WIDTHS = (0.05, 0.10, 0.20)
POOLED_RULES = (
    ("predictive", "auc"),
    ("predictive", "balanced_accuracy"),
    ("gepoc", "balanced_accuracy"),
)
Run = list[FoldItems]


class Cohort(NamedTuple):
    patients: int
    slices: int  # of a patient, on average
    prevalence: float  # among slices
    correlation: float = 0.0  # of two scores of one patient
    focal: bool = False  # whether a third of an ill patient's slices are positive, rather than all


COHORTS = (
    Cohort(1000, 1, 0.05),
    Cohort(100, 1, 0.5),
    Cohort(200, 5, 0.05, 0.5),
    Cohort(600, 5, 0.05, 0.8),
    Cohort(200, 20, 0.05, 0.4, focal=True),
    Cohort(60, 10, 0.5, 0.5),
)


def simulate(
    cohort: Cohort, auc: float, folds: int, fold_effect: float, rng: np.random.Generator
) -> Run:
    """Normal scores. Each fold's network shifts and stretches them, with the SD `fold_effect`."""
    patient = np.repeat(
        np.arange(cohort.patients), rng.integers(1, 2 * cohort.slices, cohort.patients)
    )
    labels = patient < round(cohort.patients * cohort.prevalence * (3 if cohort.focal else 1))
    if cohort.focal:
        labels &= rng.random(len(patient)) < rng.beta(1, 2, cohort.patients)[patient]
    fold, (stretch, shift) = patient % folds, fold_effect * rng.normal(size=(2, folds))
    scores = (
        (labels - 0.5) * np.sqrt(2) * special.ndtri(auc) * (1 + stretch[fold])
        + shift[fold]
        + np.sqrt(cohort.correlation) * rng.normal(size=(cohort.patients, 2))[patient, 1 * labels]
        + np.sqrt(1 - cohort.correlation) * rng.normal(size=len(patient))
    )
    return shuffled(split_into_folds(labels, special.expit(scores), fold, patient), rng)


def shuffled(run: Run, rng: np.random.Generator) -> Run:
    return [run[fold] for fold in rng.permutation(len(run))]


def real_runs(data: Path, orders: int) -> Iterator[tuple[str, list[Run]]]:
    """Each task or recipe, its runs repeated in random fold orders until there are `orders`."""
    ridge = pd.read_csv(data / "predictions" / "ct_ridge.csv.gz")
    trained = pd.read_csv(data / "predictions" / "ct_trained.csv.gz")
    rng = np.random.default_rng(0)
    for table, keys, scores in (
        (ridge, ("task", "split"), ridge.columns[5:]),
        (trained, ("recipe", "seed"), ["test"]),
    ):
        for name, rows in table.groupby(keys[0]):
            runs = [
                split_into_folds(run["label"], run[score], run["fold"], run["patient"])
                for (_, run), score in product(rows.groupby(keys[1]), scores)
            ]
            yield str(name), [shuffled(runs[n % len(runs)], rng) for n in range(orders)]


def at_widths(runs: list[Run], method: str, metric: str) -> list[Summary]:
    rule = StopRule(method, len(runs[0]), metric=metric)
    # In portions, since each run's pooled items are held while its range is found.
    parts = [Replay.of(rule.gather(runs[n : n + 100]), rule) for n in range(0, len(runs), 100)]
    replay = Replay(
        *(np.vstack(each) for each in zip(*(vars(p).values() for p in parts), strict=True))
    )
    return [replay.at_stop(replace(rule, max_width=width)) for width in WIDTHS]


def on_real_runs(data: Path, orders: int) -> None:
    rows = []
    for name, runs in tqdm(real_runs(data, orders), leave=False, disable=None):
        for method, metric in (*POOLED_RULES, ("predictive", "accuracy")):
            stops = at_widths(runs, method, metric)
            rows.append(
                {
                    "Runs": name,
                    "Metric": metric,
                    "Method": method,
                    "Coverage": " / ".join(points(stop.coverage) for stop in stops),
                    "Folds": " / ".join(f"{stop.folds_used:.2f}" for stop in stops),
                }
            )
    print(f"At max_width {WIDTHS}, {orders} fold orders each\n\n{markdown_table(rows)}\n")


def in_simulations(repeats: int) -> None:
    least = defaultdict(list)
    settings = list(product(COHORTS, (0.6, 0.85, 0.97), ((10, 0.0), (5, 0.0), (10, 0.3))))
    for seed, (cohort, auc, (folds, effect)) in enumerate(
        tqdm(settings, leave=False, disable=None)
    ):
        rng = np.random.default_rng([1, seed])
        runs = [simulate(cohort, auc, folds, effect, rng) for _ in range(repeats)]
        for method, metric in POOLED_RULES:
            coverage = min(stop.coverage for stop in at_widths(runs, method, metric))
            least[metric, method, str(effect)].append(
                (coverage, f"{tuple(cohort)}, {auc}, {folds}")
            )
    rows = [
        dict(zip(("Metric", "Method", "Fold effect"), key, strict=True))
        | {"Least coverage": points(min(cells)[0]), "At cohort, AUC, K": min(cells)[1]}
        for key, cells in least.items()
    ]
    print(f"{repeats} simulated runs a setting\n\n{markdown_table(rows)}\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="?", type=Path, help="the folder that holds predictions/")
    parser.add_argument("--simulations", action="store_true")
    parser.add_argument("--repeats", type=int, default=1200, help="runs for each figure")
    args = parser.parse_args()
    if not (args.data or args.simulations):
        parser.error("give a data folder or --simulations")
    if args.data:
        on_real_runs(args.data, args.repeats)
    if args.simulations:
        in_simulations(args.repeats)


if __name__ == "__main__":
    main()
