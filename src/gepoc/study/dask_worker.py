"""What runs in a Dask worker's process."""

import json
import os
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from dask.system import CPU_COUNT
from distributed import Worker, WorkerPlugin, get_worker
from filelock import FileLock

from gepoc.errors import Unavailable
from gepoc.models.weights import fingerprints, load_starting_weights
from gepoc.store import layout
from gepoc.store.identity import Identity
from gepoc.store.rescoring import untrained_network
from gepoc.store.run import Run
from gepoc.store.tasks import Task
from gepoc.study.events import RunEpochEnded
from gepoc.study.fold_runner import FoldRunner
from gepoc.training.cards import claim_device
from gepoc.training.device import using_gpu
from gepoc.training.events import Event


@dataclass(frozen=True)
class Order:
    study: str  # tells one start of a study from another
    run: Run
    task: Task
    ticket: Path  # the worker notes each epoch in it
    workers: int


class _Withdrawn(Exception):
    pass


class RunnerCache(WorkerPlugin):
    """Keeps the last run's network and data on the worker's device, for its next fold."""

    name, idempotent = "gepoc", True

    def setup(self, worker: Worker) -> None:
        # Folds in one process would share PyTorch's random generator.
        self.one_at_a_time = threading.Lock()
        self._runners: dict[tuple[str, Path], FoldRunner] = {}
        self._device_claim = ExitStack()

    def runner(self, order: Order) -> FoldRunner:
        key = order.study, order.run.folder
        if key not in self._runners:
            self.release()
            self._runners[key] = self._start(order.run, order.workers)
        return self._runners[key]

    def release(self) -> None:
        self._runners.clear()
        self._device_claim.close()

    def _start(self, run: Run, workers: int) -> FoldRunner:
        config = run.config
        network = untrained_network(run)
        weights = load_starting_weights(network, config.model)
        if Identity.of(config, run.cohort, fingerprints(network, weights)) != run.identity:
            raise Unavailable(
                "a Dask worker has other starting weights or layers than this machine"
            )
        if not config.executor.address:
            torch.set_num_threads(max(1, CPU_COUNT // workers))
        return FoldRunner(
            run, network, self._device_claim.enter_context(claim_device(config.device))
        )


def complete(order: Order) -> None:
    def check_ticket() -> None:
        if not order.ticket.exists():
            raise _Withdrawn

    def listen(event: Event) -> None:
        check_ticket()
        if isinstance(event, RunEpochEnded):
            _note_epoch(order.ticket, event)

    run, cache = order.run, _cache(get_worker())
    if not (run.folder / layout.MANIFEST).exists():
        raise Unavailable(
            f"a Dask worker cannot see {run.folder}; it must be on a shared file system"
        )
    with cache.one_at_a_time, suppress(_Withdrawn), using_gpu():
        check_ticket()
        with task_lock(run, order.task):
            check_ticket()
            cache.runner(order).complete(order.task, listen)


def _note_epoch(ticket: Path, event: RunEpochEnded) -> None:
    # Not opened to append, which would bring a withdrawn ticket back.
    with suppress(OSError), ticket.open("r+", encoding="utf-8") as file:
        file.seek(0, os.SEEK_END)
        file.write(json.dumps([event.epoch, dict(event.figures), event.seconds]) + "\n")


def noted_epochs(ticket: Path) -> list[tuple[int, dict[str, float], float]]:
    with suppress(OSError, ValueError):  # no result depends on them
        *whole, _ = ticket.read_text(encoding="utf-8").split("\n")
        return list(map(json.loads, whole))
    return []


def release(dask_worker: Worker) -> None:
    with using_gpu():
        _cache(dask_worker).release()


def task_lock(run: Run, task: Task) -> FileLock:
    return FileLock(run.folder / layout.WORK / f"{task.name}.lock")


def _cache(worker: Worker) -> RunnerCache:
    plugin = worker.plugins[RunnerCache.name]
    assert isinstance(plugin, RunnerCache)
    return plugin
