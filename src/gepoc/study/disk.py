"""Finds a disk too small before training does."""

import shutil

from gepoc.errors import GepocError
from gepoc.models.tensors import size_in_bytes
from gepoc.store import layout
from gepoc.study.candidate import Candidate

# The weights, the best weights and Adam's two moments; twice, while one replaces another.
CHECKPOINT_COPIES = 8
ROOM_FOR_RESULTS = 20_000_000


def check_room(candidate: Candidate, side_by_side: int) -> None:
    folder, tasks = candidate.run.folder, len(candidate.ledger.missing_tasks())
    copies = tasks + min(side_by_side, tasks) * CHECKPOINT_COPIES
    taken = sum(file.stat().st_size for file in (folder / layout.WORK).glob("*/*.safetensors"))
    needed = (
        copies * size_in_bytes(candidate.network.state(frozen=False)) + ROOM_FOR_RESULTS - taken
    )
    free = shutil.disk_usage(folder).free
    if free < needed:
        raise GepocError(
            f"the run needs up to {needed / 1e9:.2f} GB for weights and checkpoints, and the disk "
            f"of {folder} has {free / 1e9:.2f} GB free. Make room, or choose another output_dir"
        )
