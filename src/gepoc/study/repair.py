"""Clears what would make a resumed run wrong, so that the study does that work again."""

import logging
import shutil
from contextlib import suppress

from gepoc.errors import Damaged
from gepoc.io.files import clear_partial
from gepoc.models.network import Network
from gepoc.models.tensors import tensor_digest
from gepoc.models.weight_files import load_weights, save_weights
from gepoc.store import layout
from gepoc.store.fold_record import RECORD, WEIGHTS, FoldRecord, is_pruned
from gepoc.store.run import Run

log = logging.getLogger(__name__)


def repair(run: Run) -> None:
    # Before anything is written: a half-written checkpoint may be what filled the disk.
    clear_partial(run.folder, recursive=True)
    work = run.folder / layout.WORK
    accepted = [
        *run.folder.glob(f"{layout.FOLDS}/fold-*"),
        *run.folder.glob(f"{layout.FOLDS}/refit-*"),
    ]
    for folder in [*accepted, *(record.parent for record in work.glob(f"[fr]*/{RECORD}"))]:
        try:
            FoldRecord.load(folder)
            if not is_pruned(folder):
                load_weights(folder / WEIGHTS)
        except Damaged as damage:
            log.warning("%s. That fit is trained again", damage.fault)
            # Kept until the run has finished, in case it is all that is left of the fold.
            aside = work / f"damaged-{folder.name}"
            shutil.rmtree(aside, ignore_errors=True)
            work.mkdir(exist_ok=True)
            folder.rename(aside)


def keep_frozen_layers(run: Run, network: Network) -> None:
    """Unless pruned folds make them of no use. A refit may yet be trained, and need them."""
    fits = [run.folder / layout.FOLDS / task.name for task in run.tasks]
    if run.config.final_model == "refit" or not any(map(is_pruned, fits)):
        save_frozen_layers(run, network)


def save_frozen_layers(run: Run, network: Network) -> None:
    """`network` holds the starting weights."""
    if network.frozen_stages:
        frozen, path = network.state(frozen=True), run.folder / layout.FROZEN_WEIGHTS
        with suppress(Damaged):
            if tensor_digest(load_weights(path)) == tensor_digest(frozen):
                return
        save_weights(path, frozen)
