"""Ranks runs that share a split, on the folds that they have all finished."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gepoc.config.base import differing, flatten
from gepoc.config.schema import Config
from gepoc.errors import GepocError
from gepoc.metrics.auc import AUC
from gepoc.metrics.figures import Figure
from gepoc.metrics.metric import Cases, Metric
from gepoc.metrics.paired import Difference, Scoring, against_best, optimism
from gepoc.metrics.registry import METRICS
from gepoc.results.decider import Decider
from gepoc.results.ledger import Ledger
from gepoc.results.naming import run_names
from gepoc.results.predictions import LabelledPredictions
from gepoc.store.run import Run

ONE_SPLIT = (
    "Runs are compared on one split: give them the same data, data.pairs and cv settings. To vary "
    "`seed`, fix cv.seed, which otherwise follows it"
)


@dataclass(frozen=True)
class Rank:
    name: str
    ledgers: list[Ledger]  # one for each seed
    folds: int  # that the figures are of
    value: float
    sd: float | None = None  # over seeds
    difference: Difference | None = None  # to the best
    adjusted_p: float | None = None


@dataclass(frozen=True)
class Ranking:
    metric: Metric
    ranks: list[Rank]  # the best first
    own: Figure  # the best one's, as its report has it
    optimism: float  # by which being chosen flatters it
    chance: float
    patients: int | None  # that the best one's figure rests on
    # That `own` is at. The ranks are at the networks' own, as the stop rule is.
    operating_point: str | None

    @property
    def corrected(self) -> Figure:
        return self.own.less(self.optimism)


def compare(ledgers: Sequence[Ledger], metric: Metric) -> Ranking:
    """Each has a finished fold. Those that differ only in `seed` count as one."""
    runs = [each.run for each in ledgers]
    check_one_split(runs)
    groups = defaultdict(list)
    for name, ledger in zip(run_names(runs, ignoring=["seed"]), ledgers, strict=True):
        groups[name or f"model={ledger.run.config.model.title}"].append(ledger)
    folds = min(len(each.folds) for each in ledgers)
    scorings = [scoring(group, folds, metric) for group in groups.values()]
    ranks = [
        Rank(
            name,
            group,
            folds,
            own.value,
            own.values.std(ddof=1) if len(group) > 1 else None,
            *(test or ()),
        )
        for (name, group), own, test in zip(
            groups.items(), scorings, against_best(scorings), strict=True
        )
    ]
    order = np.argsort([-each.value for each in scorings], kind="stable")
    return ranking(metric, [ranks[n] for n in order], [[scorings[n] for n in order]])


def ranking(metric: Metric, ranks: list[Rank], stages: list[list[Scoring]]) -> Ranking:
    """`stages` are those of the choice of the first of the ranks."""
    best, run = ranks[0], ranks[0].ledgers[0].run
    tested = [Decider(each).slices(_tested(each, best.folds)) for each in best.ledgers]
    figures = [each.figures(run.config.split_seed) for each in tested]
    limits = [(own.value, own.lower, own.upper) for own in (each[metric.name] for each in figures)]
    value, lower, upper = np.array(limits, float).mean(axis=0)
    return Ranking(
        metric,
        ranks,
        Figure(value=value, lower=lower, upper=upper),
        optimism(stages, len(tested[0]), run.config.split_seed),
        figures[0].chance(metric),
        run.cohort.samples[tested[0].rows].patient_count,
        None if metric is AUC else run.config.report.threshold,
    )


def scoring(ledgers: Sequence[Ledger], folds: int, metric: Metric) -> Scoring:
    tested = [_tested(ledger, folds) for ledger in ledgers]
    people = np.unique(tested[0].person, return_inverse=True)[1]
    repeats = [Cases(each.labels, each.probabilities, people, each.called) for each in tested]
    if not repeats[0].class_sizes.all():
        raise TooFewFolds(f"the {folds} fold(s) that all runs share lack a class. Train more folds")
    return Scoring.of(metric, repeats)


class TooFewFolds(GepocError):
    pass


def shared_metric(runs: Sequence[Run]) -> Metric:
    if len(names := sorted({run.stop_rule.metric for run in runs})) > 1:
        raise GepocError(
            f"the runs go by different metrics ({', '.join(names)}). Choose one with --metric"
        )
    return METRICS[names[0]]


def check_one_split(runs: Sequence[Run]) -> None:
    check_split_settings([run.config for run in runs])
    if other := next((run for run in runs if run.split_key != runs[0].split_key), None):
        raise GepocError(
            f"{runs[0].folder.name} and {other.folder.name} differ in their images, labels or "
            f"patients. {ONE_SPLIT}"
        )


def check_split_settings(configs: Sequence[Config]) -> None:
    settings = [
        flatten({"cv": each.cv.model_dump()})
        | {"cv.seed": each.split_seed, "data.pairs": each.data.pairs}
        | {"data.sample": each.data.sample or "slice"}
        for each in configs
    ]
    if keys := differing(settings)[0]:
        raise GepocError(
            f"the runs differ in {', '.join(keys)}, and so in patients or parts. {ONE_SPLIT}"
        )


def _tested(ledger: Ledger, folds: int) -> LabelledPredictions:
    return LabelledPredictions.pooled([fold.tested for fold in ledger.folds[:folds]])
