"""Runs folds side by side on Dask workers, which share the run folder with this process."""

import logging
import threading
import uuid
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch
from dask.system import CPU_COUNT
from distributed import Client, Future, KilledWorker, LocalCluster, get_worker, wait
from filelock import FileLock

from gepoc.errors import GepocError
from gepoc.io.files import write_text
from gepoc.models.network import Network
from gepoc.models.weights import fingerprints, load_starting_weights
from gepoc.store import layout
from gepoc.store.identity import Identity
from gepoc.store.run import Run
from gepoc.store.tasks import Task
from gepoc.study.fold_runner import FoldRunner
from gepoc.training.device import choose_device, using_gpu

log = logging.getLogger(__name__)

CPU_WORKERS = 2


class DaskExecutor:
    def __init__(self, run: Run) -> None:
        self._run = _with_absolute_paths(run)
        self._resources = ExitStack()

    @cached_property
    def _client(self) -> Client:
        config = self._run.config
        if config.executor.address:
            client = self._resources.enter_context(Client(config.executor.address))
            self._resources.callback(client.run, _forget_worker, on_error="ignore")
            if not client.nthreads():
                log.info("Waiting for a Dask worker to join %s", config.executor.address)
                client.wait_for_workers(1)
            return client
        cluster = LocalCluster(
            n_workers=config.executor.workers or _cards(config.device) or CPU_WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,  # Dask would restart a worker for memory that it cannot spill
            silence_logs=logging.ERROR,
        )
        return self._resources.enter_context(Client(self._resources.enter_context(cluster)))

    @property
    def capacity(self) -> int:
        return max(1, len(self._client.nthreads()))

    def complete(self, tasks: Sequence[Task]) -> Generator[Task, None, None]:
        # Dask cannot stop a running task. So a worker goes on only while its ticket exists,
        # which also ends the leftovers of a killed process.
        work = self._run.folder / layout.WORK
        for stale in work.glob("*.ticket"):
            stale.unlink()
        ticket = work / f"{uuid.uuid4().hex}.ticket"
        write_text(ticket, "")
        futures: list[Future] = []
        try:
            log.info("Training on %d Dask workers", self.capacity)
            for position, task in enumerate(tasks):
                while position >= len(futures) or not futures[position].done():
                    running = [future for future in futures if not future.done()]
                    idle = max(0, self.capacity - len(running))
                    started = [self._submit(t, ticket) for t in tasks[len(futures) :][:idle]]
                    futures += started
                    with suppress(TimeoutError):  # look again, for workers that joined
                        wait(running + started, timeout=5, return_when="FIRST_COMPLETED")
                futures[position].result()
                yield task
        except (KilledWorker, CancelledError) as error:
            raise GepocError(
                f"the Dask cluster lost a fold ({error}). Run the same command again to go on"
            ) from error
        finally:
            ticket.unlink(missing_ok=True)
            for task in tasks[: len(futures)]:
                with _task_lock(self._run, task):
                    pass  # its worker has let go

    def _submit(self, task: Task, ticket: Path) -> Future:
        key = f"{task.name}-{ticket.stem}"
        return self._client.submit(_complete, self._run, task, ticket, self.capacity, key=key)

    def close(self) -> None:
        self._resources.close()


def _with_absolute_paths(run: Run) -> Run:
    """Workers may have been started in another folder."""
    model = run.config.model
    if run.weights.source == "file":
        model = model.model_copy(
            update={"weights": str(Path(model.weights).expanduser().resolve())}
        )
    config = run.config.model_copy(
        update={"model": model, "cache_dir": run.config.cache_dir.resolve()}
    )
    cohort = replace(run.cohort, root=run.cohort.root.resolve())
    return replace(run, folder=run.folder.resolve(), config=config, cohort=cohort)


def _cards(device: str) -> int:
    """How many GPUs local workers spread over."""
    if choose_device(device).type == "cpu":
        return 0
    return 1 if ":" in device else torch.cuda.device_count()


def _task_lock(run: Run, task: Task) -> FileLock:
    return FileLock(run.folder / layout.WORK / f"{task.name}.lock")


# The rest runs in the workers' processes.

# Folds in one process would share PyTorch's random generator.
_one_at_a_time = threading.Lock()
_workers: dict[Path, FoldRunner] = {}


class _Withdrawn(Exception):
    pass


def _complete(run: Run, task: Task, ticket: Path, workers: int) -> None:
    def check_ticket() -> None:
        if not ticket.exists():
            raise _Withdrawn

    if not (run.folder / layout.MANIFEST).exists():
        raise GepocError(
            f"a Dask worker cannot see {run.folder}; it must be on a shared file system"
        )
    with _one_at_a_time, suppress(_Withdrawn), using_gpu():
        check_ticket()
        with _task_lock(run, task):
            check_ticket()
            if ticket not in _workers:
                _workers.clear()
                _workers[ticket] = _start_worker(run, workers)
            _workers[ticket].complete(task, lambda _: check_ticket())


def _start_worker(run: Run, workers: int) -> FoldRunner:
    config = run.config
    network = Network(config.model, len(run.cohort.classes), config.seed)
    weights = load_starting_weights(network, config.model)
    if Identity.of(config, run.cohort, fingerprints(network, weights)) != run.identity:
        raise GepocError("a Dask worker has other starting weights or layers than this machine")
    device = choose_device(config.device)
    if not config.executor.address:
        torch.set_num_threads(max(1, CPU_COUNT // workers))
        if (cards := _cards(config.device)) > 1:
            device = torch.device("cuda", int(get_worker().name) % cards)
    return FoldRunner(run, network, device)


def _forget_worker() -> None:
    with using_gpu():
        _workers.clear()
