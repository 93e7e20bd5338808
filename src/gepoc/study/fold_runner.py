"""Carries out a run's tasks on one device, each into its own folder under `work`."""

import logging
import time

import numpy as np
import torch

from gepoc.config.training import TrainSettings
from gepoc.models.building import built_anew
from gepoc.models.network import Network, to_probabilities
from gepoc.models.own_code import has_own_code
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
        """`network` holds the starting weights."""
        self._run, self._network, self._device = run, network, device
        self._loaded: tuple[Served, Trainer] | None = None

    def complete(
        self, task: Task, listener: Listener, clerk: Clerk | None = None
    ) -> FoldRecord | None:
        """Returns the record if it has left the writing to the clerk."""
        run = self._run
        # Dask runs a lost worker's tasks again, even those that it had finished.
        if run.is_complete(task):
            return None
        prepare_process(run.config.compute, self._device)
        served, trainer = self._load()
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
        progress = trainer.fit(plan, served.batches, objective, checkpoints, listener)

        began = time.perf_counter()
        tested = served.score(roles.test)
        validation = _scores(served, roles.validation, trainer.validation_logits)
        holdout = _scores(served, roles.holdout)
        test, undrawn = Scores(roles.test, *tested), _score_undrawn(served, run, task)
        mistakes = pick_cases(run, roles.test, tested, served, trainer.network)
        training = VersionedTraining(
            history=progress.history,
            best_epoch=progress.best_epoch,
            seconds=progress.seconds + time.perf_counter() - began,
            device=device_name(trainer.device),
            precision=_precision(trainer),
            threads=torch.get_num_threads(),
            versions=versions(),
        )
        record = FoldRecord(
            folder, task.fold, training, test, validation, holdout, mistakes, undrawn
        )
        if clerk:
            clerk.wait()  # so that only one copy of the weights is ever waiting
        write_weights = weights_writer(folder / WEIGHTS, weights := trainer.weights)
        if clerk and size_in_bytes(weights) > SLOW_TO_WRITE:
            clerk.later(write_weights)
            clerk.later(record.save)
            return record
        write_weights()
        record.save()
        return None

    def release(self) -> None:
        """Leave the network as it was given: on the host, with its starting weights."""
        if self._loaded:
            self._loaded[1].reset()
        self._network.cpu()

    def _load(self) -> tuple[Served, Trainer]:
        run, network, device = self._run, self._network, self._device
        config, is_first = run.config, not self._loaded
        # A reset reaches only the weights, and unknown code may remember its slices anywhere.
        if has_own_code(config.model):
            self._loaded, network = None, built_anew(network, run.cohort.preprocessing)
        if not self._loaded:
            network.move_to(device)
            served = Served(network, run.cohort, config.train, device, config.cache_dir)
            settings = _as_begun(run, device)
            trainer = Trainer(
                network, settings, config.compute, device, from_features=served.from_features
            )
            self._loaded = served, trainer
            if is_first:
                log.info("Training on the %s in %s", device_name(device), _precision(trainer))
        return self._loaded


def _precision(trainer: Trainer) -> str:
    return str(trainer.precision).removeprefix("torch.")


def _scores(served: Served, rows: np.ndarray, known_logits: torch.Tensor | None = None) -> Scores:
    if known_logits is None:
        return Scores(rows, served.score(rows).probabilities)
    return Scores(rows, to_probabilities(known_logits))


def _score_undrawn(served: Served, run: Run, task: Task) -> UndrawnScores:
    """The rest of the tested patients' slices. Only those are loaded, and only for now."""
    if not (undrawn := run.cohort.undrawn):
        return UndrawnScores()
    roles = undrawn.split.roles(task.fold)
    if not len(rows := np.union1d(roles.test, roles.holdout)):
        return UndrawnScores()
    theirs = undrawn.subset(rows)
    return UndrawnScores(
        theirs.samples.digests(theirs.slices).astype(str),
        served.with_cohort(theirs).score(np.arange(len(rows))).probabilities,
    )
