"""Trains pruned fits again, and takes their weights only if they give the stored figures."""

import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from gepoc.errors import GepocError
from gepoc.models.network import Network
from gepoc.models.weights import fingerprints, load_starting_weights
from gepoc.store import layout
from gepoc.store.fold_record import PRUNED, WEIGHTS, FoldRecord
from gepoc.store.pruning import pruned_fits
from gepoc.store.rescoring import untrained_network
from gepoc.store.run import Run
from gepoc.store.tasks import Task
from gepoc.study.events import Planned
from gepoc.study.fold_runner import FoldRunner
from gepoc.study.repair import repair, save_frozen_layers
from gepoc.training.cards import claim_device
from gepoc.training.events import Listener

AFRESH = "For a model, run its train command with another output_dir"


def restore_weights(run: Run, listener: Listener) -> int:
    """Returns how many fits it trained. No result changes. The caller holds the run's lock."""
    alike = defaultdict(list)
    for record in map(FoldRecord.load, fits := pruned_fits(run.folder)):
        training = record.training
        alike[training.device, training.precision, training.threads].append(record)
    for records in alike.values():
        _train_again(run, records, listener)
    return len(fits)


def _train_again(run: Run, records: list[FoldRecord], listener: Listener) -> None:
    network = _starting_network(run)
    save_frozen_layers(run, network)
    # A run of its own, so that it resumes. With no manifest, nothing lists it.
    scratch = run.folder / layout.WORK / layout.RESTORING
    scratch.mkdir(parents=True, exist_ok=True)
    repair(again := _as_trained(replace(run, folder=scratch), records[0]))
    tasks = [_task(run, record) for record in records]
    with claim_device(again.config.device) as device:
        runner = FoldRunner(again, network, device)
        for done, (task, stored) in enumerate(zip(tasks, records, strict=True)):
            listener(Planned([(scratch, each) for each in tasks[done:]], 1))
            runner.complete(task, listener)
            _take_weights(FoldRecord.load(again.work_folder(task)), stored, scratch)
    shutil.rmtree(scratch)


def _starting_network(run: Run) -> Network:
    config, known = run.config, run.identity.fingerprints
    network = untrained_network(run)
    today = fingerprints(network, load_starting_weights(network, config.model))
    if changed := [name for name, own in today.items() if known.get(name, own) != own]:
        raise GepocError(
            f"the model differs from the run's in its {' and '.join(changed)}. Put back what it "
            f"was trained with. {AFRESH}"
        )
    return network


def _as_trained(run: Run, record: FoldRecord) -> Run:
    config, training = run.config, record.training
    update = {
        "device": "cpu" if training.device == "CPU" else "cuda",
        "compute": config.compute.model_copy(update={"threads": training.threads}),
        "train": config.train.model_copy(update={"precision": training.precision}),
    }
    return replace(run, config=config.model_copy(update=update))


def _task(run: Run, record: FoldRecord) -> Task:
    refit = Task(record.folder.name, "refit", None, len(record.training.history))
    return next((task for task in run.tasks if task.fold == record.fold), refit)


def _take_weights(record: FoldRecord, stored: FoldRecord, scratch: Path) -> None:
    scores = [(each.test, each.validation, each.holdout) for each in (record, stored)]
    if record.training.history != stored.training.history or not all(
        np.array_equal(now.probabilities, then.probabilities)
        for now, then in zip(*scores, strict=True)
    ):
        shutil.rmtree(scratch)
        first = stored.training
        raise GepocError(
            f"{stored.folder.name} comes out otherwise here, so these weights would not be those "
            f"behind its results, which are unchanged. It was trained on the {first.device} with "
            f"gepoc {first.versions.get('gepoc')} and torch {first.versions.get('torch')}. {AFRESH}"
        )
    (record.folder / WEIGHTS).rename(stored.folder / WEIGHTS)
    (stored.folder / PRUNED).unlink()
    shutil.rmtree(record.folder)
