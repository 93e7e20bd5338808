"""Compares the stop rules on complete runs and in seeded simulations; prints Markdown tables.

python benchmarks/stopping.py DATA               DATA holds fold_results/*.csv
python benchmarks/stopping.py --simulations
python benchmarks/stopping.py --timing           on a quiet machine
"""

import argparse
import timeit
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from tqdm import tqdm

from gepoc.cli.tables import markdown_table, points
from gepoc.results.complete_runs import read_complete_runs
from gepoc.stopping.counts import CountArrays, Floats
from gepoc.stopping.registry import METHODS
from gepoc.stopping.replay import Replay, Summary
from gepoc.stopping.rule import StopRule, estimate

WIDTHS = (0.04, 0.10, 0.20)
FOLDS = (5, 10, 20)
ACCURACIES = (0.5, 0.7, 0.85, 0.95, 0.99)
ITEMS = (10, 30, 100, 1000)
# The one file that was made for this project, and so is left out of the published runs.
OWN_FILE = "ct_by_patient"


class Noise(NamedTuple):
    """Correlations between two items of one patient, and between two items of one fold."""

    name: str
    patient_size: int = 1
    within_patient: float = 0.0
    within_fold: float = 0.0


NOISES = (
    Noise("independent items"),
    Noise("patients of 5, correlation 0.1", 5, 0.1),
    Noise("patients of 5, correlation 0.3", 5, 0.3),
    Noise("patients of 10, correlation 0.5", 10, 0.5),
    Noise("whole folds, correlation 0.03", within_fold=0.03),
)


def simulate(runs: int, folds: int, accuracy: float, items: int, noise: Noise) -> CountArrays:
    """Beta-binomial folds of `items` items; with patients, of that many on average."""
    rng = np.random.default_rng([folds, round(100 * accuracy), items, noise.patient_size])

    def vary(mean: float | Floats, correlation: float, shape: tuple[int, ...]) -> Floats:
        if not correlation:
            return np.broadcast_to(mean, shape)
        strength = 1 / correlation - 1
        return rng.beta(mean * strength, (1 - mean) * strength, shape)

    chance = vary(accuracy, noise.within_fold, (runs, folds, 1))
    if noise.patient_size == 1:
        total = np.full(chance.shape, items)
    else:
        patients = items // noise.patient_size
        total = rng.integers(1, 2 * noise.patient_size, (runs, folds, patients))
    correct = rng.binomial(total, vary(chance, noise.within_patient, total.shape)).astype(float)
    result = CountArrays(correct.sum(axis=2), total.sum(axis=2).astype(float), correct, total * 1.0)
    return without_patients(result) if noise.patient_size == 1 else result


def without_patients(runs: CountArrays) -> CountArrays:
    none = runs.patient_total[..., :0]
    return replace(runs, patient_correct=none, patient_total=none)


def running_deviation(runs: CountArrays) -> Floats:
    """The sample SD after 2, 3, ... folds."""
    prefixes = (runs.accuracy[:, :n] for n in range(2, runs.finished + 1))
    return np.column_stack([prefix.std(axis=1, ddof=1) for prefix in prefixes])


def t_interval(runs: CountArrays, mean: Floats) -> Replay:
    """The textbook interval, with the correction for sampling N of K folds."""
    finished = np.arange(2, runs.finished)
    half = stats.t.ppf(0.975, finished - 1) * running_deviation(runs)[:, :-1] / np.sqrt(finished)
    half *= np.sqrt(1 - finished / runs.finished)
    half = np.pad(half, ((0, 0), (1, 1)), constant_values=((0, 0), (1, 0)))
    return Replay(mean, mean - half, mean + half)


def e_fold_stops(runs: CountArrays) -> NDArray[np.int_]:
    """Mahlich et al. 2024: stop once the SD has twice in a row fallen, or risen by 5% at most."""
    deviation = running_deviation(runs)
    steady = deviation[:, 1:] <= 1.05 * deviation[:, :-1] + 1e-12
    twice = steady[:, 1:] & steady[:, :-1]
    return np.where(twice.any(axis=1), twice.argmax(axis=1) + 4, runs.finished)


def rivals(runs: CountArrays) -> Iterator[tuple[str, StopRule, Replay]]:
    for rule in StopRule("gepoc", runs.finished).with_others():
        replay = Replay.of(runs, rule)
        yield METHODS[rule.method].title, rule, replay
    # On the same terms as the predictive range: no stop before the third fold.
    yield "t interval", StopRule("predictive", runs.finished), t_interval(runs, replay.mean)


def at_widths(replay: Replay, rule: StopRule) -> list[Summary]:
    return [replay.at_stop(replace(rule, max_width=width)) for width in WIDTHS]


def joined(shares: Iterator[float]) -> str:
    return " / ".join(map(points, shares))


def compare_on_files(data: Path) -> None:
    paths = sorted((data / "fold_results").glob("*.csv"))
    if not paths:
        raise SystemExit(f"There are no tables in {data / 'fold_results'}")
    counts = {Path(source.name).stem: source.folds for source in read_complete_runs(paths)}
    counts["published"] = [run for name in counts if name != OWN_FILE for run in counts[name]]
    rows = []
    for name, runs in ((name, CountArrays.of(runs)) for name, runs in counts.items()):
        label = {"Runs": f"{name} ({len(runs.total)})"}
        for method, rule, replay in rivals(runs):
            stops = at_widths(replay, rule)
            rows.append(
                label
                | {
                    "Method": method,
                    "Coverage": joined(stop.coverage for stop in stops),
                    "Folds": " / ".join(f"{stop.folds_used:.2f}" for stop in stops),
                    "Error at 0.10": points(stops[1].mean_error),
                    "Width after 5": points(replay.summary(5).median_width, 2),
                }
            )
        e_fold = replay.summary(e_fold_stops(runs))
        rows.append(
            dict.fromkeys(rows[0], "-")
            | label
            | {"Method": "e-fold", "Folds": f"{e_fold.folds_used:.2f}"}
            | {"Error at 0.10": points(e_fold.mean_error)}
        )
    print(f"Complete runs, at max_width {WIDTHS}\n\n{markdown_table(rows)}\n")

    # The files' own fold order is one of many, and fold 0 is not always a typical one.
    rng, rows = np.random.default_rng(0), []
    del counts["published"]
    for name, source in counts.items():
        shuffled = [[run[i] for i in rng.permutation(len(run))] for run in source * 10]
        runs = CountArrays.of(shuffled)
        rule = StopRule("predictive", runs.finished)
        variants = {name: runs}
        if runs.patient_total.size:
            variants[f"{name}, patients withheld"] = without_patients(runs)
        for label, variant in variants.items():
            replay = Replay.of(variant, rule)
            coverage = joined(stop.coverage for stop in at_widths(replay, rule))
            wrong_side = max(stop.wrong_side for stop in at_targets(variant, rule, ACCURACIES))
            rows.append({"Runs": label, "Coverage": coverage, "Wrong side": points(wrong_side)})
    print(f"Predictive, each run in 10 random orders\n\n{markdown_table(rows)}\n")


def at_targets(runs: CountArrays, rule: StopRule, targets: tuple[float, ...]) -> list[Summary]:
    """With a width limit that is hardly ever met, so that the target has every look."""
    # The ranges depend on whether there is a target, but not on its value.
    replay = Replay.of(runs, replace(rule, target=targets[0]))
    return [replay.at_stop(replace(rule, max_width=1e-6, target=target)) for target in targets]


def compare_in_simulations(repeats: int) -> None:
    by_width, by_target = defaultdict(list), defaultdict(list)
    settings = list(product(NOISES, FOLDS, ACCURACIES, ITEMS))
    for noise, folds, accuracy, items in tqdm(settings, leave=False, disable=None):
        if items < 2 * noise.patient_size:
            continue
        runs = simulate(repeats, folds, accuracy, items, noise)
        rule = StopRule("predictive", folds)
        variants = {noise.name: runs}
        if noise.patient_size > 1:
            variants[f"{noise.name}, patients withheld"] = without_patients(runs)
        # The hardest targets: the true accuracy, and one SD of the final mean below it.
        targets = accuracy, accuracy - runs.mean.std()
        for label, variant in variants.items():
            replay = Replay.of(variant, rule)
            for width, stop in zip(WIDTHS, at_widths(replay, rule), strict=True):
                by_width[label].append((stop.coverage, f"{folds}, {accuracy}, {items}, {width}"))
            by_target[label] += at_targets(variant, rule, targets)
    rows = [
        {
            "Noise": label,
            "Under 95": f"{sum(coverage < 0.95 for coverage, _ in cells)} of {len(cells)}",
            "Least coverage": points(min(cells)[0]),
            "At K, accuracy, items, width": min(cells)[1],
            "Target: most on wrong side": points(max(s.wrong_side for s in by_target[label])),
            "Target: least coverage": points(min(s.coverage for s in by_target[label])),
        }
        for label, cells in by_width.items()
    ]
    print(f"Predictive, {repeats} simulated runs a setting\n\n{markdown_table(rows)}\n")


def time_estimates() -> None:
    runs = simulate(1, 9, 0.85, 125, NOISES[2])
    correct, total = runs.correct[0], runs.total[0]
    patients = np.stack([runs.patient_correct[0], runs.patient_total[0]], axis=-1).tolist()
    rows = []
    for method in METHODS:
        call = partial(estimate, correct, total, method=method, patients=patients)
        seconds = timeit.repeat(call, number=1, repeat=200)
        median, slowest = (f"{1000 * value:.1f}" for value in np.percentile(seconds, [50, 100]))
        rows.append({"Method": METHODS[method].title, "Median ms": median, "Slowest ms": slowest})
    print(f"One estimate at N = 9, with 25 patients a fold\n\n{markdown_table(rows)}\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="?", type=Path, help="the folder that holds fold_results/")
    parser.add_argument("--simulations", action="store_true")
    parser.add_argument("--repeats", type=int, default=1000, help="simulated runs a setting")
    parser.add_argument("--timing", action="store_true")
    args = parser.parse_args()
    if not (args.data or args.simulations or args.timing):
        parser.error("give a data folder, --simulations or --timing")
    if args.data:
        compare_on_files(args.data)
    if args.simulations:
        compare_in_simulations(args.repeats)
    if args.timing:
        time_estimates()


if __name__ == "__main__":
    main()
