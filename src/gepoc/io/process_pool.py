"""Spreads work on many files over processes that never outlive their parent."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from typing import Any, Self

from tqdm import tqdm

from gepoc.errors import GepocError

# Below this many files, starting processes costs more than it saves.
FEWEST_FILES = 400
MOST_WORKERS = 16
CHUNK = 32
WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Or glibc hands each slice's arrays back to the system, and page faults take half the time.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TOP_PAD_": str(2**25),
}


class ProcessPool:
    """A pool that starts when first needed, and stops at the end of the `with` block."""

    def __init__(self) -> None:
        self._pool: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def map[Item, Result](
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        description: str,
        slices: int = 0,
    ) -> Iterator[Result]:
        """Results in the order of `items`, with a progress bar.

        `slices` is how many they hold in all, since a volume takes as long as that many files.
        """
        if not items:
            return
        work = max(slices, len(items))
        if not self._pool and work >= FEWEST_FILES and len(items) > 1:
            self._pool = _start_pool()
        if self._pool:
            results = self._pool.map(function, items, chunksize=max(1, CHUNK * len(items) // work))
        else:
            results = map(function, items)
        try:
            yield from tqdm(
                results, description, len(items), leave=False, unit="file", disable=None
            )
        except BrokenExecutor as error:
            raise GepocError(
                "A process died while reading the images: it ran out of memory, or a corrupt file "
                "crashed its decoder. Run again with LOKY_MAX_CPU_COUNT=2 to use less memory."
            ) from error


def _start_pool() -> Any:
    # Unlike fork, loky is safe beside threads and CUDA; unlike spawn, it does not rerun the script.
    from joblib.externals import loky

    count = min(loky.cpu_count(), MOST_WORKERS)
    # A daemon, such as a Dask worker, may not have children.
    if count < 2 or multiprocessing.current_process().daemon:
        return None
    return loky.ProcessPoolExecutor(
        count,
        initializer=_follow_parent,
        initargs=(os.getpid(),),
        env=WORKER_ENVIRONMENT,
    )


def _follow_parent(parent: int) -> None:
    def exit_when_orphaned() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    # On Windows a virtual environment's launcher stands between the two.
    if os.name == "posix":
        threading.Thread(target=exit_when_orphaned, daemon=True).start()
