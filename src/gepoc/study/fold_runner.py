"""Carries out a run's tasks on one device, each into its own folder under `work`."""

import logging
import time

import numpy as np
import torch

from gepoc.config.training import TrainSettings
from gepoc.models.network import Network, to_probabilities
from gepoc.models.tensors import size_in_bytes
from gepoc.models.weight_files import weights_writer
from gepoc.store.fold_record import (
    WEIGHTS,
    FoldRecord,
    Scores,
    UndrawnScores,
    VersionedTraining,
)
from gepoc.store.run import Run
from gepoc.store.tasks import Task
from gepoc.study.cases import pick_cases
from gepoc.study.clerk import Clerk
from gepoc.study.events import with_run_epochs
from gepoc.training.checkpoints import Checkpoints
from gepoc.training.device import device_name, prepare_process, versions
from gepoc.training.events import Listener
from gepoc.training.objective import CrossEntropy
from gepoc.training.serving import Served
from gepoc.training.trainer import FitPlan, Trainer

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.safetensors"
SLOW_TO_WRITE = 20_000_000  # bytes


def _as_begun(run: Run, device: torch.device) -> TrainSettings:
    """A run that began in float32 on a CPU goes on in it, whatever this one could do."""
    settings, first = run.config.train, run.record(run.tasks[0])
    began_so = first and (first.training.device, first.training.precision) == ("CPU", "float32")
    if began_so and device.type == "cpu":
        return settings.model_copy(update={"precision": "float32"})
    return settings


class FoldRunner:
    def __init__(self, run: Run, network: Network, device: torch.device) -> None:
        config = run.config
        prepare_process(config.compute, device)
        self._run = run
        self._served = Served(
            network.move_to(device), run.cohort, config.train, device, config.cache_dir
        )
        self._trainer = Trainer(
            network,
            _as_begun(run, device),
            config.compute,
            device,
            from_features=self._served.from_features,
        )
        self._precision = str(self._trainer.precision).removeprefix("torch.")
        log.info("Training on the %s in %s", device_name(device), self._precision)

    def complete(
        self, task: Task, listener: Listener, clerk: Clerk | None = None
    ) -> FoldRecord | None:
        """Returns the record if it has left the writing to the clerk."""
        run, trainer = self._run, self._trainer
        # Dask runs a lost worker's tasks again, even those that it had finished.
        if run.is_complete(task):
            return None
        folder, roles = run.work_folder(task), run.cohort.split.roles(task.fold)
        seed = (run.config.seed, run.config.cv.folds if task.fold is None else task.fold)
        plan = FitPlan(task.title, seed, task.epochs, roles.training, roles.validation)
        objective = CrossEntropy(
            run.cohort.labels[plan.training],
            len(run.cohort.classes),
            run.config.train.balance_classes,
            trainer.device,
        )
        checkpoints = Checkpoints(folder / CHECKPOINT, run.config.compute.checkpoint_seconds)
        listener = with_run_epochs(run.folder, task, listener)
        progress = trainer.fit(plan, self._served.batches, objective, checkpoints, listener)

        began = time.perf_counter()
        tested = self._served.score(roles.test)
        validation = self._scores(roles.validation, trainer.validation_logits)
        holdout = self._scores(roles.holdout)
        test, undrawn = Scores(roles.test, *tested), self._score_undrawn(task)
        mistakes = pick_cases(run, roles.test, tested, self._served, trainer.network)
        training = VersionedTraining(
            history=progress.history,
            best_epoch=progress.best_epoch,
            seconds=progress.seconds + time.perf_counter() - began,
            device=device_name(trainer.device),
            precision=self._precision,
            threads=torch.get_num_threads(),
            versions=versions(),
        )
        record = FoldRecord(
            folder, task.fold, training, test, validation, holdout, mistakes, undrawn
        )
        if clerk:
            clerk.wait()  # so that only one copy of the weights is ever waiting
        write_weights = weights_writer(folder / WEIGHTS, trainer.weights)
        if clerk and size_in_bytes(trainer.weights) > SLOW_TO_WRITE:
            clerk.later(write_weights)
            clerk.later(record.save)
            return record
        write_weights()
        record.save()
        return None

    def release(self) -> None:
        """Leave the network as it was given: on the host, with its starting weights."""
        self._trainer.reset()
        self._trainer.network.zero_grad()
        self._trainer.network.cpu()

    def _scores(self, rows: np.ndarray, known_logits: torch.Tensor | None = None) -> Scores:
        if known_logits is None:
            return Scores(rows, self._served.score(rows).probabilities)
        return Scores(rows, to_probabilities(known_logits))

    def _score_undrawn(self, task: Task) -> UndrawnScores:
        """The rest of the tested patients' slices. Only those are loaded, and only for now."""
        if not (undrawn := self._run.cohort.undrawn):
            return UndrawnScores()
        roles = undrawn.split.roles(task.fold)
        if not len(rows := np.union1d(roles.test, roles.holdout)):
            return UndrawnScores()
        theirs = undrawn.subset(rows)
        return UndrawnScores(
            theirs.samples.digests(theirs.slices).astype(str),
            self._served.with_cohort(theirs).score(np.arange(len(rows))).probabilities,
        )
