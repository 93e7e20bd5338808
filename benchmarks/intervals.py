"""How often each metric's 95% interval holds the truth, in seeded simulated studies.

python benchmarks/intervals.py [--studies 1000]
"""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special
from tqdm import tqdm

from gepoc.cli.tables import markdown_table, points
from gepoc.metrics.bootstrap import measure
from gepoc.metrics.calibration import calibration
from gepoc.metrics.figures import Figure
from gepoc.metrics.metric import Cases
from gepoc.metrics.registry import METRICS

POPULATION = 300_000


class Study(NamedTuple):
    positives: int  # patients
    negatives: int
    slices: int  # of a patient, on average
    accuracy: float  # within each class
    correlation: float = 0.6  # of two scores of one patient


STUDIES = [
    *(
        Study(positives, negatives, slices, accuracy)
        for positives, negatives in ((5, 45), (10, 90), (25, 25))
        for slices in (1, 6)
        for accuracy in (0.6, 0.79, 0.93)
    ),
    Study(5, 45, 20, 0.79, 0.1),
    Study(25, 25, 20, 0.93, 0.9),
    Study(5, 45, 1, 0.85),
    Study(100, 100, 6, 0.79),
]


def simulate(study: Study, rng: np.random.Generator) -> Cases:
    """Normal scores. The probabilities fit the prevalence, and the classes are called as equals."""
    patients = study.positives + study.negatives
    owner = np.repeat(np.arange(patients), rng.integers(1, 2 * study.slices, patients))
    labels, shift = (owner < study.positives).astype(int), special.ndtri(study.accuracy)
    score = (
        shift * (2 * labels - 1)
        + np.sqrt(study.correlation) * rng.normal(size=patients)[owner]
        + np.sqrt(1 - study.correlation) * rng.normal(size=len(owner))
    )
    probability = special.expit(2 * shift * score + np.log(study.positives / study.negatives))
    return Cases(labels, np.c_[1 - probability, probability], owner, (score > 0).astype(int))


def intervals(cases: Cases, seed: int) -> Iterator[tuple[str, Figure]]:
    figures = measure(cases.labels, cases.probabilities, cases.patients, seed, cases.called)
    yield from ((name, figures[name]) for name in METRICS)
    fit = calibration(cases.labels == 1, cases.probabilities[:, 1], cases.patients)
    yield from (("slope", fit.slope), ("intercept", fit.intercept))


def coverage(study: Study, studies: int) -> dict[str, float]:
    """By metric, among the studies that give it an interval."""
    rng, times = np.random.default_rng(0), POPULATION // (study.positives + study.negatives)
    large = study._replace(positives=times * study.positives, negatives=times * study.negatives)
    population = simulate(large._replace(slices=1), rng)
    truth = {name: metric.value(population) for name, metric in METRICS.items()}
    truth |= {"slope": 1, "intercept": 0}
    held: dict[str, list[bool]] = {name: [] for name in truth}
    for seed in range(studies):
        for name, figure in intervals(simulate(study, rng), seed):
            if figure.lower is not None and figure.upper is not None:
                held[name].append(figure.lower <= truth[name] <= figure.upper)
    return {name: float(np.mean(each)) for name, each in held.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=1000, help="for each setting")
    studies = parser.parse_args().studies
    rows = [
        {name: str(value) for name, value in study._asdict().items()}
        | {f"{name} %": points(share) for name, share in coverage(study, studies).items()}
        for study in tqdm(STUDIES, leave=False, disable=None)
    ]
    print(markdown_table(rows))


if __name__ == "__main__":
    main()
