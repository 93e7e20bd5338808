"""The cross-validation loop: train a fold, count it, ask the stop rule."""

import shutil
from collections.abc import Iterator
from contextlib import closing

from gepoc.errors import GepocError
from gepoc.models.network import Network
from gepoc.models.tensors import size_in_bytes
from gepoc.results.ledger import Ledger
from gepoc.store import layout
from gepoc.store.run import Run
from gepoc.study.executors import make_executor
from gepoc.training.events import Listener

# The weights, the best weights and Adam's two moments; twice, while one replaces another.
CHECKPOINT_COPIES = 8
ROOM_FOR_RESULTS = 20_000_000


def train_missing(ledger: Ledger, network: Network, listener: Listener) -> Iterator[None]:
    """Train what the run lacks, yielding each time that a fold is added."""
    run = ledger.run
    weight_bytes = size_in_bytes(network.state(frozen=False))
    with closing(make_executor(run, network, listener)) as executor:
        while tasks := ledger.missing_tasks():
            checkpoints = min(executor.capacity, len(tasks)) * CHECKPOINT_COPIES
            _check_disk(run, (len(tasks) + checkpoints) * weight_bytes)
            with closing(executor.complete(tasks)) as completed:
                for task in completed:
                    ledger.accept(task)
                    if task.fold is not None:
                        yield
                    if not ledger.needs_another_fold:
                        break
    shutil.rmtree(run.folder / layout.WORK, ignore_errors=True)


def _check_disk(run: Run, needed: int) -> None:
    work = run.folder / layout.WORK
    needed += ROOM_FOR_RESULTS - sum(file.stat().st_size for file in work.glob("*/*.safetensors"))
    free = shutil.disk_usage(run.folder).free
    if free < needed:
        raise GepocError(
            f"the run needs up to {needed / 1e9:.2f} GB for weights and checkpoints, and the disk "
            f"of {run.folder} has {free / 1e9:.2f} GB free. Make room, or choose another output_dir"
        )
