"""Runs folds side by side on Dask workers, which share the run folders with this process."""

import logging
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from distributed import Client, Future, KilledWorker, LocalCluster, wait

from gepoc.config.schema import Config
from gepoc.errors import Unavailable
from gepoc.io.files import write_text
from gepoc.store import layout
from gepoc.store.run import Run
from gepoc.study import dask_worker
from gepoc.study.candidate import Candidate, Job
from gepoc.study.events import RunEpochEnded
from gepoc.training.cards import card_count
from gepoc.training.events import Listener

log = logging.getLogger(__name__)

CPU_WORKERS = 2


class DaskExecutor:
    """Dask cannot stop a running task, so a worker goes on only while the job's ticket exists."""

    def __init__(self, config: Config, listener: Listener) -> None:
        self._listener = listener
        self._config, self._study = config, uuid.uuid4().hex
        self._runs: dict[Candidate, Run] = {}
        self._started: dict[Job, tuple[Future, Path]] = {}
        self._told = Counter[Path]()  # epochs, by ticket
        self._resources = ExitStack()

    @cached_property
    def _client(self) -> Client:
        client = self._connect()
        client.register_plugin(dask_worker.RunnerCache())
        log.info("Training on %d Dask workers", len(client.nthreads()))
        return client

    def _connect(self) -> Client:
        config = self._config
        if config.executor.address:
            client = self._resources.enter_context(Client(config.executor.address))
            self._resources.callback(client.run, dask_worker.release, on_error="ignore")
            if not client.nthreads():
                log.info("Waiting for a Dask worker to join %s", config.executor.address)
                client.wait_for_workers(1)
            return client
        cluster = LocalCluster(
            n_workers=config.executor.workers or card_count(config.device) or CPU_WORKERS,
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

    def complete(self, jobs: Sequence[Job]) -> None:
        self._withdraw(self._started.keys() - set(jobs))
        try:
            while jobs[0] not in self._started or not self._started[jobs[0]][0].done():
                running = [future for future, _ in self._started.values() if not future.done()]
                waiting = [job for job in jobs if job not in self._started]
                running += map(self._start, waiting[: max(0, self.capacity - len(running))])
                with suppress(TimeoutError):  # look again, for epochs and for workers that joined
                    wait(running, timeout=1, return_when="FIRST_COMPLETED")
                self._tell_epochs()
            self._tell_epochs()
            self._started[jobs[0]][0].result()
        except (KilledWorker, CancelledError) as error:
            raise Unavailable(
                f"the Dask cluster lost a fold ({error}). Run the same command again to go on"
            ) from error

    def close(self) -> None:
        with self._resources:
            self._withdraw(self._started)

    def _tell_epochs(self) -> None:
        for job, (_, ticket) in self._started.items():
            for epoch in dask_worker.noted_epochs(ticket)[self._told[ticket] :]:
                self._told[ticket] += 1
                self._listener(RunEpochEnded(job.candidate.run.folder, job.task, *epoch))

    def _start(self, job: Job) -> Future:
        if job.candidate not in self._runs:
            self._runs[job.candidate] = _with_absolute_paths(job.candidate.run)
            # This ends what a killed process left running.
            for stale in (job.candidate.run.folder / layout.WORK).glob("*.ticket"):
                stale.unlink()
        run = self._runs[job.candidate]
        ticket = run.folder / layout.WORK / f"{uuid.uuid4().hex}.ticket"
        write_text(ticket, "")
        order = dask_worker.Order(self._study, run, job.task, ticket, self.capacity)
        future = self._client.submit(
            dask_worker.complete, order, key=f"{job.task.name}-{ticket.stem}"
        )
        self._started[job] = future, ticket
        return future

    def _withdraw(self, jobs: Iterable[Job]) -> None:
        withdrawn = {job: self._started.pop(job) for job in list(jobs)}
        for _, ticket in withdrawn.values():
            ticket.unlink(missing_ok=True)
        for job in withdrawn:
            with dask_worker.task_lock(self._runs[job.candidate], job.task):
                pass  # its worker has let go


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
