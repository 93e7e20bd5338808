"""Where a study's jobs are carried out."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Protocol

import psutil
import torch

from gepoc.config.schema import Config
from gepoc.errors import GepocError
from gepoc.store.fold_record import FoldRecord
from gepoc.study.candidate import Candidate, Job
from gepoc.study.clerk import Clerk
from gepoc.study.fold_runner import FoldRunner
from gepoc.training.cards import claim_device
from gepoc.training.device import free_memory, lacks_memory, using_gpu
from gepoc.training.events import Listener


class Executor(Protocol):
    @property
    def capacity(self) -> int:
        """How many jobs run side by side."""

    def complete(self, jobs: Sequence[Job]) -> FoldRecord | None:
        """Return once the first job is complete; with its record, if the clerk still has that.

        The others may be started meanwhile. Started jobs that are no longer listed are withdrawn.
        """

    def close(self) -> None:
        """Withdraws every job."""


class LocalExecutor:
    capacity = 1

    def __init__(self, device: str, listener: Listener, clerk: Clerk) -> None:
        self._device_name, self._listener, self._clerk = device, listener, clerk
        self._runners: dict[Candidate, FoldRunner] = {}
        self._most_free = 0
        self._resources = ExitStack()

    @cached_property
    def _device(self) -> torch.device:
        return self._resources.enter_context(claim_device(self._device_name))

    def complete(self, jobs: Sequence[Job]) -> FoldRecord | None:
        candidate = jobs[0].candidate
        self._release(self._runners.keys() - {job.candidate for job in jobs})
        if candidate not in self._runners:
            # Others stay ready for their next fold while they take under half of the memory.
            self._most_free = max(self._most_free, free := self._free_memory())
            if free < self._most_free / 2 or candidate.run.config.compute.compile:
                self._release(list(self._runners))
            self._runners[candidate] = FoldRunner(candidate.run, candidate.network, self._device)
        runner, rivals = self._runners[candidate], self._runners.keys() - {candidate}
        try:
            return runner.complete(jobs[0].task, self._listener, self._clerk)
        except Exception as error:
            if not (rivals and lacks_memory(error)):
                raise
        # Only out here, since the error holds the failed fit's tensors.
        self._release(rivals)
        return runner.complete(jobs[0].task, self._listener, self._clerk)

    def _free_memory(self) -> int:
        return free_memory(self._device) or psutil.virtual_memory().available

    def _release(self, candidates: Collection[Candidate]) -> None:
        if candidates:
            with using_gpu():
                for candidate in candidates:
                    self._runners.pop(candidate).release()

    def close(self) -> None:
        self._runners.clear()
        self._resources.close()


def make_executor(config: Config, listener: Listener, clerk: Clerk) -> Executor:
    if config.executor.kind == "local":
        return LocalExecutor(config.device, listener, clerk)
    return import_dask_executor()(config, listener)


def import_dask_executor() -> Callable[[Config, Listener], Executor]:
    try:
        from gepoc.study.dask_executor import DaskExecutor
    except ModuleNotFoundError as error:
        raise GepocError(f"executor=dask needs gepoc's [dask] extra ({error})") from error
    return DaskExecutor
