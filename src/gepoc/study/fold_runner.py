"""Carries out a run's tasks on one device, each into its own folder under `work`."""

import logging
import time

import numpy as np
import torch

from gepoc.data.cache import load_inputs
from gepoc.data.cohort.cohort import Cohort
from gepoc.metrics.metric import predicted_classes
from gepoc.models.network import Network, to_probabilities
from gepoc.models.saliency import grad_cam
from gepoc.models.weight_files import save_weights
from gepoc.store.fold_record import (
    MISTAKES_KEPT,
    WEIGHTS,
    FoldRecord,
    Mistakes,
    Scores,
    UndrawnScores,
    VersionedTraining,
)
from gepoc.store.run import Run
from gepoc.store.tasks import Task
from gepoc.training.background import backgrounds
from gepoc.training.batches import ArrayBatches
from gepoc.training.checkpoints import Checkpoints
from gepoc.training.device import device_name, prepare_process, versions
from gepoc.training.events import Listener
from gepoc.training.features import frozen_features
from gepoc.training.inputs import Inputs
from gepoc.training.objective import CrossEntropy
from gepoc.training.trainer import FitPlan, Trainer

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.safetensors"


class FoldRunner:
    def __init__(self, run: Run, network: Network, device: torch.device) -> None:
        config = run.config
        prepare_process(config.compute, device)
        self._run = run
        self._images = load_inputs(run.cohort, config.cache_dir)
        self._from_features = bool(network.frozen_stages) and not config.train.augment
        self._trainer = Trainer(
            network, config.train, config.compute, device, from_features=self._from_features
        )
        self._batches = self._served(self._images, run.cohort)
        self._precision = str(self._trainer.precision).removeprefix("torch.")
        log.info("Training on the %s in %s", device_name(device), self._precision)

    def complete(self, task: Task, listener: Listener) -> None:
        run, trainer = self._run, self._trainer
        # Dask runs a lost worker's tasks again, even those that it had finished.
        if run.is_complete(task):
            return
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
        progress = trainer.fit(plan, self._batches, objective, checkpoints, listener)

        began = time.perf_counter()
        test, validation, holdout = (
            Scores(rows, to_probabilities(trainer.logits(self._batches, rows)))
            for rows in (roles.test, roles.validation, roles.holdout)
        )
        mistakes, undrawn = self._mistakes(test), self._score_undrawn(task)
        save_weights(folder / WEIGHTS, trainer.weights)
        training = VersionedTraining(
            history=progress.history,
            best_epoch=progress.best_epoch,
            seconds=progress.seconds + time.perf_counter() - began,
            device=device_name(trainer.device),
            precision=self._precision,
            threads=torch.get_num_threads(),
            versions=versions(),
        )
        FoldRecord(folder, task.fold, training, test, validation, holdout, mistakes, undrawn).save()

    def release(self) -> None:
        """Leave the network as it was given: on the host, with its starting weights."""
        self._trainer.reset()
        self._trainer.network.zero_grad()
        self._trainer.network.cpu()

    def _served(self, images: np.ndarray, cohort: Cohort) -> ArrayBatches:
        config, network, device = self._run.config, self._trainer.network, self._trainer.device
        if self._from_features:
            images = frozen_features(network, images, device, config.cache_dir)
        outside = backgrounds(cohort, config.train)
        return ArrayBatches(Inputs(images, device), cohort.labels, config.train, outside)

    def _score_undrawn(self, task: Task) -> UndrawnScores:
        """The rest of the tested patients' slices. Only those are loaded, and only for now."""
        if not (undrawn := self._run.cohort.undrawn):
            return UndrawnScores()
        roles = undrawn.split.roles(task.fold)
        if not len(rows := np.union1d(roles.test, roles.holdout)):
            return UndrawnScores()
        theirs = undrawn.subset(rows)
        batches = self._served(load_inputs(theirs, self._run.config.cache_dir), theirs)
        return UndrawnScores(
            theirs.samples.digests(theirs.slices).astype(str),
            to_probabilities(self._trainer.logits(batches, np.arange(len(rows)))),
        )

    def _mistakes(self, test: Scores) -> Mistakes:
        """Kept with the fold, so that a report needs neither the data nor the weights."""
        wrong = predicted_classes(test.probabilities) != self._run.cohort.labels[test.rows]
        showable = wrong & ~self._run.cohort.is_burned_in[test.rows]
        confidence = test.probabilities[showable].max(1)
        rows = test.rows[showable][np.argsort(-confidence, kind="stable")[:MISTAKES_KEPT]]
        images = self._images[rows]
        heat = np.empty((0, 0, 0), np.float32)
        if len(rows):
            batch = Inputs(images, self._trainer.device)[torch.arange(len(rows))]
            heat = grad_cam(self._trainer.network, batch)
        return Mistakes(rows, (images >> 8).astype(np.uint8), heat)
