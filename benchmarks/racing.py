"""The race's rule against its peers', on published fold scores and on real predictions.

python benchmarks/racing.py DATA             DATA holds fold_results/ and predictions/
python benchmarks/racing.py --simulations    the corrected score and `compare`, at equal skill
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

from gepoc.cli.tables import markdown_table, points
from gepoc.metrics.metric import Metric
from gepoc.metrics.paired import Scoring, against_best, optimism
from gepoc.metrics.registry import METRICS
from gepoc.stopping.items import FoldItems, pooled_cases, split_into_folds
from gepoc.stopping.racing import MARGIN, standings, survivors

# The fields of a run's name that say which race it is in.
FILES = {"amlb2019": [0], "autogluon2020": [0], "weka_uci54": [0, 2], "eeg_by_subject": [0, 2]}
FEWEST_CANDIDATES = 5
# From the scores of candidates x folds, to the winner and the number of fits.
Rule = Callable[[np.ndarray], tuple[int, int]]


def in_step(scores: np.ndarray, keep: Callable[[np.ndarray], np.ndarray]) -> tuple[int, int]:
    going, fits = np.arange(len(scores)), 0
    for finished in range(1, scores.shape[1] + 1):
        fits += len(going)
        going = going[keep(scores[going, :finished])]
        if len(going) == 1:
            break
    return going[scores[going].mean(axis=1).argmax()], fits


def ours(scores: np.ndarray) -> tuple[int, int]:
    return in_step(scores, lambda seen: survivors(dict(enumerate(seen)), scores.shape[1]))


def anova(scores: np.ndarray) -> tuple[int, int]:
    """tidymodels' tune_race_anova, with the folds as fixed blocks."""

    def keep(seen: np.ndarray) -> np.ndarray:
        (count, finished), means = seen.shape, seen.mean(axis=1)
        if finished < 3:
            return np.arange(count)
        freedom = (count - 1) * (finished - 1)
        residuals = seen - means[:, None] - seen.mean(axis=0) + seen.mean()
        error = np.sqrt(2 * (residuals**2).sum() / freedom / finished)
        return np.flatnonzero(means.max() - means <= special.stdtrit(freedom, 0.975) * error)

    return in_step(scores, keep)


def bergman(bar: Callable[[np.ndarray], float]) -> Rule:
    def rule(scores: np.ndarray) -> tuple[int, int]:
        folds, best, fits = scores.shape[1], 0, scores.shape[1]
        for row in range(1, len(scores)):
            running = scores[row].cumsum() / np.arange(1, folds + 1)
            fails = np.flatnonzero(running[:-1] <= bar(scores[best]))
            fits += fails[0] + 1 if len(fails) else folds
            if not len(fails) and running[-1] > scores[best].mean():
                best = row
        return best, fits

    return rule


def wilcoxon(scores: np.ndarray) -> tuple[int, int]:
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        study, fits = (
            optuna.create_study(direction="maximize", pruner=optuna.pruners.WilcoxonPruner()),
            0,
        )
        for own in scores:
            trial = study.ask()
            for fold, score in enumerate(own):
                fits += 1
                trial.report(score, fold)
                if fold + 1 < len(own) and trial.should_prune():
                    study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                    break
            else:
                study.tell(trial, own.mean())
    return study.best_trial.number, fits


RULES: dict[str, Rule] = {
    "gepoc": ours,
    "ANOVA": anova,
    "Bergman, forgiving": bergman(np.min),
    "Bergman, aggressive": bergman(np.mean),
}


def published_races(data: Path, name: str, count: int) -> Iterator[np.ndarray]:
    """At least `count`: each race equally often, its folds and candidates in random orders."""
    table = pd.read_csv(data / "fold_results" / f"{name}.csv")
    runs = table.assign(score=table["correct"] / table["total"]).pivot(
        index="run", columns="fold", values="score"
    )
    groups = runs.groupby(lambda run: tuple(run.split("|")[field] for field in FILES[name]))
    races = [group.to_numpy() for _, group in groups if len(group) >= FEWEST_CANDIDATES]
    rng = np.random.default_rng(1)
    for race in races * -(-count // len(races)):
        yield rng.permutation(rng.permutation(race), axis=1)


def ridge_races(data: Path, count: int) -> Iterator[list[list[FoldItems]]]:
    table, rng = pd.read_csv(data / "predictions" / "ct_ridge.csv.gz"), np.random.default_rng(1)
    races = [
        [
            split_into_folds(rows["label"], rows[each], rows["fold"], rows["patient"])
            for each in table.columns[5:]
        ]
        for _, rows in table.groupby(["task", "split"])
    ]
    for race in races * -(-count // len(races)):
        order = rng.permutation(len(race[0]))
        yield [[race[each][fold] for fold in order] for each in rng.permutation(len(race))]


def outcome(final: np.ndarray, winner: int, fits: int, folds: int = 10) -> tuple[bool, float]:
    """Whether the winner is within a point of the best, and the share of all fits."""
    return final.max() - final[winner] <= MARGIN + 1e-12, fits / len(final) / folds


def on_real_races(data: Path, count: int) -> None:
    rules = RULES | ({"Optuna": wilcoxon} if find_spec("optuna") else {})
    cells: dict[str, dict[str, list[tuple[bool, float]]]] = defaultdict(lambda: defaultdict(list))
    for name, (title, rule) in product(FILES, rules.items()):
        for race in published_races(data, name, count // 20 if rule is wilcoxon else count):
            cells[title][name].append(outcome(race.mean(axis=1), *rule(race)))
    auc = METRICS["auc"]
    for number, runs in enumerate(ridge_races(data, count // 5)):
        final = np.array([auc.value(pooled_cases(run)) for run in runs])
        by_fold = np.array([[auc.value(pooled_cases([fold])) for fold in run] for run in runs])
        for title, rule in rules.items():
            if rule is not wilcoxon or number < 90:
                cells[title]["ct_ridge"].append(outcome(final, *rule(by_fold)))
        result = standings(runs, auc, 10, MARGIN)
        cells["gepoc, from predictions"]["ct_ridge"].append(
            outcome(final, result.going[0], result.fits)
        )

    rows = []
    for title, own in cells.items():
        means = {name: np.mean(outcomes, axis=0) for name, outcomes in own.items()}
        fits = [means[name][1] for name in FILES if name in means]
        rows.append(
            {"Rule": title, "Mean of the files": points(np.mean(fits)) if fits else "-"}
            | {
                name: " on ".join(map(points, means.get(name, ()))) or "-"
                for name in [*FILES, "ct_ridge"]
            }
        )
    print(f"Winner within a point of the best, on % of the fits\n\n{markdown_table(rows)}")


def simulated_candidates(
    rng: np.random.Generator, patients: int, slices: int, prevalence: float, skills: np.ndarray
) -> list[list[FoldItems]]:
    """Ten folds. Half of the noise is shared by the candidates, and half by a patient's slices."""
    patient = np.repeat(np.arange(patients), rng.integers(1, 2 * slices, patients))
    labels = patient // 10 < prevalence * patients / 10

    def noise() -> np.ndarray:
        return (rng.normal(size=patients)[patient] + rng.normal(size=len(patient))) / 2

    shared, runs = noise(), []
    for skill in skills:
        score = special.expit((2 * labels - 1) * skill + shared + noise())
        runs.append(split_into_folds(labels, score, patient % 10, patient))
    return runs


def choose(runs: list[list[FoldItems]], metric: Metric, racing: bool) -> tuple[int, float, float]:
    """The winner, who runs all folds, with its own and its corrected score."""

    def scored(each: int, folds: int) -> Scoring:
        return Scoring.of(metric, [pooled_cases(runs[each][:folds])])

    reached = dict.fromkeys(range(len(runs)), 10)
    winner = max(reached, key=lambda each: scored(each, 10).value)
    if racing:
        result = standings(runs, metric, 10, MARGIN)
        winner, reached = result.going[0], result.out_after
    stages = [
        [
            scored(each, end)
            for each in (winner, *(n for n in reached if reached[n] >= end and n != winner))
        ]
        for end in sorted(set(reached.values()))
    ]
    own = scored(winner, 10)
    return winner, own.value, own.value - optimism(stages, len(own.cases.labels), 0)


def at_equal_skill(studies: int) -> None:
    rows = []
    cohorts = ((100, 1, 0.5), (80, 8, 0.5), (200, 1, 0.1), (100, 8, 0.2))
    for (patients, slices, prevalence), name in product(
        cohorts, ("accuracy", "balanced_accuracy", "auc")
    ):
        metric, rng, results = METRICS[name], np.random.default_rng(0), []
        truth = stats.norm.cdf(0.7 * (np.sqrt(2) if name == "auc" else 1))
        for _ in range(studies):
            runs = simulated_candidates(rng, patients, slices, prevalence, np.full(16, 0.7))
            tests = against_best([Scoring.of(metric, [pooled_cases(run)]) for run in runs])
            errors = [
                np.subtract(choose(runs, metric, racing)[1:], truth) for racing in (False, True)
            ]
            results.append([*np.ravel(errors), min(test[1] for test in tests if test) < 0.05])
        titles = (
            "Sweep: own error",
            "Corrected",
            "Race: own error",
            "Race: corrected",
            "Differences found",
        )
        rows.append(
            {"Patients, slices, prevalence": f"{patients}, {slices}, {prevalence}", "Metric": name}
            | dict(zip(titles, map(points, np.mean(results, axis=0)), strict=True))
        )
    print(f"16 candidates of equal skill, {studies} studies each (%)\n\n{markdown_table(rows)}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--races", type=int, default=6000, help="for each file")
    parser.add_argument("--simulations", action="store_true")
    parser.add_argument("--studies", type=int, default=400, help="for each setting")
    args = parser.parse_args()
    if not (args.data or args.simulations):
        parser.error("give a data folder or --simulations")
    if args.data:
        on_real_races(args.data, args.races)
    if args.simulations:
        at_equal_skill(args.studies)


if __name__ == "__main__":
    main()
