"""Where tasks are carried out. Every executor yields them in the order given, once complete."""

from collections.abc import Generator, Sequence
from functools import cached_property
from typing import Protocol

from gepoc.errors import GepocError
from gepoc.models.network import Network
from gepoc.store.run import Run
from gepoc.store.tasks import Task
from gepoc.study.fold_runner import FoldRunner
from gepoc.training.device import choose_device
from gepoc.training.events import Listener


class Executor(Protocol):
    @property
    def capacity(self) -> int:
        """How many tasks run side by side."""

    def complete(self, tasks: Sequence[Task]) -> Generator[Task, None, None]:
        """Closing the generator cancels the tasks that it has not yielded."""

    def close(self) -> None: ...


class LocalExecutor:
    capacity = 1

    def __init__(self, run: Run, network: Network, listener: Listener) -> None:
        self._run, self._network, self._listener = run, network, listener

    @cached_property
    def _worker(self) -> FoldRunner:
        return FoldRunner(self._run, self._network, choose_device(self._run.config.device))

    def complete(self, tasks: Sequence[Task]) -> Generator[Task, None, None]:
        for task in tasks:
            self._worker.complete(task, self._listener)
            yield task

    def close(self) -> None:
        vars(self).pop("_worker", None)


def make_executor(run: Run, network: Network, listener: Listener) -> Executor:
    if run.config.executor.kind == "local":
        return LocalExecutor(run, network, listener)
    try:
        from gepoc.study.dask_executor import DaskExecutor
    except ModuleNotFoundError as error:
        raise GepocError(f"executor=dask needs gepoc's [dask] extra ({error})") from error
    return DaskExecutor(run)
