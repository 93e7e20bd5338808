"""A run's finished folds, and what follows from them. A fold's figures are computed once."""

from functools import cached_property

import numpy as np

from gepoc.metrics.metric import predicted_classes
from gepoc.results.predictions import LabelledPredictions
from gepoc.stopping.counts import FoldCounts
from gepoc.stopping.rule import Estimate
from gepoc.store.fold_record import FoldRecord
from gepoc.store.results import FoldFigures, FoldResult, Range
from gepoc.store.run import Run
from gepoc.store.tasks import Task, refit_task


class FinishedFold:
    """A fold's record, and where the run stood after it."""

    def __init__(self, run: Run, record: FoldRecord, earlier: list[FoldCounts]) -> None:
        self._run, self.record = run, record
        rows, cohort = record.test.rows, run.cohort
        right = predicted_classes(record.test.probabilities) == cohort.labels[rows]
        by_patient = run.config.cv.group_by == "patient"
        self.counts = FoldCounts.of_hits(right, cohort.samples.person[rows] if by_patient else None)
        self._so_far = [*earlier, self.counts]

    @cached_property
    def estimate(self) -> Estimate:
        return self._run.config.stop_rule.decide(self._so_far)

    @cached_property
    def result(self) -> FoldResult:
        assert self.record.fold is not None
        ranges = {
            method: Range(
                lower=each.lower, upper=each.upper, midpoint=each.midpoint, stop=each.stop
            )
            for method, each in self._run.config.stop_rule.compare(self._so_far).items()
        }
        return FoldResult(
            fold=self.record.fold,
            correct=self.counts.correct,
            total=self.counts.total,
            accuracy=self.counts.accuracy,
            running_mean=float(np.mean([counts.accuracy for counts in self._so_far])),
            ranges=ranges,
            patients=self.counts.patients,
            **self.record.training.model_dump(exclude={"versions"}),
        )

    @cached_property
    def figures(self) -> FoldFigures:
        tested = LabelledPredictions.pooled(self._run.cohort, [self.record.test])
        return FoldFigures(
            **dict(tested.by_sample(self._run.config.split_seed)), fold=self.result.fold
        )


class Ledger:
    def __init__(self, run: Run) -> None:
        self.run = run
        # In their planned order, up to the first that is missing.
        self.folds: list[FinishedFold] = []
        for task in run.tasks:
            if not (record := run.record(task)):
                break
            self._add(record)

    def accept(self, task: Task) -> None:
        """Count a completed task, which must be the first of `missing_tasks`."""
        record = self.run.accept(task)
        if task.fold is not None:
            self._add(record)

    @property
    def records(self) -> list[FoldRecord]:
        return [fold.record for fold in self.folds]

    @property
    def stopped_early(self) -> bool:
        return bool(self.folds) and self.folds[-1].estimate.stop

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

    def tested(self) -> LabelledPredictions:
        return LabelledPredictions.pooled(self.run.cohort, [each.test for each in self.records])

    def validated(self) -> LabelledPredictions:
        scores = [each.validation for each in self.records]
        return LabelledPredictions.pooled(self.run.cohort, scores)

    def held_out(self) -> LabelledPredictions | None:
        """By the final model, if there is one and a holdout."""
        scores = [member.holdout for member in self.final_model()]
        if not scores or not len(scores[0].rows):
            return None
        mean = np.mean([each.probabilities for each in scores], axis=0)
        return LabelledPredictions(self.run.cohort, scores[0].rows, mean)

    def untested_rows(self) -> np.ndarray:
        unfinished = self.run.cohort.split.fold_order[len(self.folds) :]
        return np.flatnonzero(np.isin(self.run.cohort.split.parts, unfinished))

    def _add(self, record: FoldRecord) -> None:
        self.folds.append(FinishedFold(self.run, record, [fold.counts for fold in self.folds]))
