"""A run's finished folds, and what follows from them. A fold's figures are computed once."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from gepoc.data.cohort.split import HOLDOUT
from gepoc.io.files import digest
from gepoc.metrics.registry import METRICS
from gepoc.results.predictions import LabelledPredictions
from gepoc.stopping.items import FoldItems, pooled_cases
from gepoc.stopping.rule import Estimate
from gepoc.store import layout
from gepoc.store.fold_record import FoldRecord
from gepoc.store.results import FoldFigures, FoldResult, Range
from gepoc.store.run import Run
from gepoc.store.tasks import Task, refit_task


class FinishedFold:
    """A fold's record, and where the run stood after it."""

    def __init__(self, run: Run, record: FoldRecord, earlier: list[FoldItems]) -> None:
        self._run, self.record = run, record
        self._priors = training_priors(run, record.fold)
        self.tested, self.validated = (
            LabelledPredictions.of(run.cohort, scores.rows, scores.probabilities, self._priors)
            for scores in (record.test, record.validation)
        )
        tested, by_patient = self.tested, run.config.cv.by_patient
        patients = tested.person if by_patient else None
        self.items = FoldItems(tested.labels, tested.probabilities, tested.called, patients)
        self._so_far = [*earlier, self.items]

    @cached_property
    def undrawn(self) -> list[LabelledPredictions]:
        return _undrawn(self._run, [self.record], self.record.fold, self._priors)

    @cached_property
    def estimate(self) -> Estimate:
        return self._run.stop_rule.decide(self._so_far)

    @cached_property
    def result(self) -> FoldResult:
        assert self.record.fold is not None
        rule, counts = self._run.stop_rule, self.items.counts
        ranges = {
            method: Range(
                lower=each.lower, upper=each.upper, midpoint=each.midpoint, stop=each.stop
            )
            for method, each in rule.compare(self._so_far).items()
        }
        own = METRICS[rule.metric].value(pooled_cases([self.items]))
        return FoldResult(
            fold=self.record.fold,
            correct=counts.correct,
            total=counts.total,
            accuracy=counts.accuracy,
            score=None if np.isnan(own) else own,
            running_mean=None if np.isnan(self.estimate.mean) else self.estimate.mean,
            ranges=ranges,
            patients=counts.patients,
            **self.record.training.model_dump(exclude={"versions"}),
        )

    @cached_property
    def figures(self) -> FoldFigures:
        figures = self.tested.figures(self._run.config.split_seed)
        return FoldFigures(**dict(figures), fold=self.result.fold)


class Ledger:
    def __init__(self, run: Run) -> None:
        self.run = run
        # In their planned order, up to the first that is missing.
        self.folds: list[FinishedFold] = []
        self._load_accepted()

    def accept(self, task: Task) -> None:
        """Count a completed task, which must be the first of `missing_tasks`."""
        self.run.accept(task)
        self._load_accepted()

    def anticipate(self, task: Task, record: FoldRecord) -> None:
        """Count the next fold, whose record is on its way to being accepted on disk."""
        self._append(replace(record, folder=self.run.folder / layout.FOLDS / task.name))
        self._load_accepted()

    @property
    def records(self) -> list[FoldRecord]:
        return [fold.record for fold in self.folds]

    @property
    def stopped_early(self) -> bool:
        # A fold that is missing before finished ones must be repaired, whatever the rule says.
        has_gap = any(map(self.run.is_accepted, self.run.tasks[len(self.folds) :]))
        return bool(self.folds) and not has_gap and self.folds[-1].estimate.stop

    @property
    def needs_another_fold(self) -> bool:
        return len(self.folds) < len(self.run.tasks) and not self.stopped_early

    def missing_tasks(self) -> list[Task]:
        """What the run's own rule asks for next, and then what it may ask for after that."""
        if self.needs_another_fold:
            return self.run.tasks[len(self.folds) :]
        return [] if self.final_model() else [refit_task(self.records)]

    def final_model(self) -> list[FoldRecord]:
        """The fits whose mean probability is the run's model; none while the run is unfinished."""
        if self.needs_another_fold:
            return []
        if self.run.config.final_model == "ensemble":
            return self.records
        refit = self.run.record(refit_task(self.records))
        return [refit] if refit else []

    def model_fingerprint(self) -> str:
        """It changes with the final model's members, and with how they were trained."""
        return digest([(each.folder.name, each.training.history) for each in self.final_model()])

    def tested(self) -> LabelledPredictions:
        return LabelledPredictions.pooled([fold.tested for fold in self.folds])

    def held_out(self) -> list[LabelledPredictions]:
        """By the final model, if it has an open holdout: the drawn samples, then the others."""
        members, priors = self.final_model(), training_priors(self.run, None)
        if self.run.is_sealed or not members or not len(rows := members[0].holdout.rows):
            return []
        mean = np.mean([member.holdout.probabilities for member in members], axis=0)
        drawn = LabelledPredictions.of(self.run.cohort, rows, mean, priors)
        return [drawn, *_undrawn(self.run, members, HOLDOUT, priors)]

    def untested_rows(self) -> np.ndarray:
        unfinished = self.run.cohort.split.fold_order[len(self.folds) :]
        return np.flatnonzero(np.isin(self.run.cohort.split.parts, unfinished))

    def _load_accepted(self) -> None:
        """After a repaired fold, that takes in those that were finished before."""
        for task in self.run.tasks[len(self.folds) :]:
            if not (record := self.run.record(task)):
                break
            self._append(record)

    def _append(self, record: FoldRecord) -> None:
        self.folds.append(FinishedFold(self.run, record, [fold.items for fold in self.folds]))


def training_priors(run: Run, fold: int | None) -> np.ndarray:
    """The classes' shares that a fold's loss evened out; for None, those of the final model."""
    classes = len(run.cohort.classes)
    labels = run.cohort.labels[run.cohort.split.roles(fold).training]
    counts = np.bincount(labels, minlength=classes).clip(min=1)
    return counts / counts.sum() if run.config.train.balance_classes else np.ones(classes) / classes


def _undrawn(
    run: Run, records: list[FoldRecord], part: int | None, priors: np.ndarray
) -> list[LabelledPredictions]:
    """A part's undrawn samples, by the mean of these fits. Nothing unless all have scored them."""
    if not (cohort := run.cohort.undrawn):
        return []
    rows = np.flatnonzero(cohort.split.parts == part)
    digests = cohort.samples[rows].digests(cohort.slices)
    places = [pd.Index(each.undrawn.digests, object).get_indexer(digests) for each in records]
    if not len(rows) or np.min(places) < 0:
        return []
    scores = [each.undrawn.probabilities[own] for each, own in zip(records, places, strict=True)]
    return [LabelledPredictions.of(cohort, rows, np.mean(scores, axis=0), priors)]
