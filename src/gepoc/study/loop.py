"""The cross-validation loop: train a fold, count it, ask the stop rule."""

import shutil
from collections.abc import Iterator
from contextlib import closing

from gepoc.errors import GepocError
from gepoc.models.network import Network
from gepoc.models.tensors import size_in_bytes
from gepoc.store import layout
from gepoc.store.fold_record import ARRAYS, RECORD, WEIGHTS, FoldRecord
from gepoc.store.run import Run
from gepoc.store.tasks import Task, fold_tasks, refit_task
from gepoc.study.executors import make_executor
from gepoc.training.events import Listener

# The weights, the best weights and Adam's two moments; twice, while one replaces another.
CHECKPOINT_COPIES = 8
ROOM_FOR_RESULTS = 20_000_000


def train_missing(run: Run, network: Network, listener: Listener) -> Iterator[list[FoldRecord]]:
    """Train what the run lacks, yielding the folds so far each time that one is added."""
    folds = run.folds()
    weight_bytes = size_in_bytes(network.state(frozen=False))
    with closing(make_executor(run, network, listener)) as executor:
        if run.needs_another_fold(folds):
            tasks = fold_tasks(run.config)[len(folds) :]
            checkpoints = min(executor.capacity, len(tasks)) * CHECKPOINT_COPIES
            _check_disk(run, (len(tasks) + checkpoints) * weight_bytes)
            with closing(executor.complete(tasks)) as completed:
                for task in completed:
                    folds.append(_accept(run, task))
                    yield folds
                    if not run.needs_another_fold(folds):
                        break
        if not run.final_model(folds):
            _check_disk(run, (1 + CHECKPOINT_COPIES) * weight_bytes)
            for task in executor.complete([refit_task(folds)]):
                _accept(run, task)
    shutil.rmtree(run.folder / layout.WORK, ignore_errors=True)


def _accept(run: Run, task: Task) -> FoldRecord:
    """Make a completed task count, by one rename."""
    completed = run.folder / layout.WORK / task.name
    for file in completed.iterdir():
        if file.name not in (RECORD, ARRAYS, WEIGHTS):
            file.unlink()
    accepted = run.folder / layout.FOLDS / task.name
    accepted.parent.mkdir(exist_ok=True)
    # It can exist only if an earlier fold was deleted by hand; then it stands.
    if not accepted.exists():
        completed.rename(accepted)
    return FoldRecord.load(accepted)


def _check_disk(run: Run, needed: int) -> None:
    work = run.folder / layout.WORK
    needed += ROOM_FOR_RESULTS - sum(file.stat().st_size for file in work.glob("*/*.safetensors"))
    free = shutil.disk_usage(run.folder).free
    if free < needed:
        raise GepocError(
            f"the run needs up to {needed / 1e9:.2f} GB for weights and checkpoints, and the disk "
            f"of {run.folder} has {free / 1e9:.2f} GB free. Make room, or choose another output_dir"
        )
