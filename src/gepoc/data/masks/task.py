"""Has scans measured against their masks, in parallel, and remembers the results."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gepoc.io.array_cache import Memo
from gepoc.io.files import digest
from gepoc.io.process_pool import ProcessPool

# Raise it whenever a mask would mark other pixels: areas are cached.
MASKS_VERSION = 3
# As a segment, it stands for every one.
ALL = "all"


class Task(NamedTuple):
    root: str
    scan: str  # as messages call it
    frames: list[tuple[str, int]]
    thickness: float | None
    # Of each: its whole path, what messages call it, and the name of its segments if it gives none.
    masks: list[tuple[str, str, str]]
    segments: tuple[str, ...]
    stamps: list[str]  # of all those files


class Measured(NamedTuple):
    # In mm², for each frame. None if no mask has a segment that was asked for.
    areas: list[float] | None = None
    found: Sequence[str] = ()  # every segment of the masks
    taken: Sequence[str] = ()  # the entries of `segments` that name one
    names: Sequence[str] = ()  # those that the masks give themselves
    is_on_the_grid: bool = False
    problem: str | None = None


def measured(tasks: Sequence[Task], cache_dir: Path, processes: ProcessPool) -> list[Measured]:
    if not tasks:
        return []
    keys = [(digest([t.frames[0], t.masks, t.segments]), digest(t)) for t in tasks]
    with Memo(cache_dir, Path(tasks[0].root), "masks", MASKS_VERSION) as memo:
        results = {key: Measured(*known) for key in keys if (known := memo.get(*key))}
        new = {key: task for key, task in zip(keys, tasks, strict=True) if key not in results}
        slices = sum(len(task.frames) for task in new.values())
        done = processes.map(_measure, list(new.values()), "Reading masks", slices)
        for key, result in zip(new, done, strict=True):
            results[key] = result
            if not result.problem:
                memo.put(*key, result)
    return [results[key] for key in keys]


def _measure(task: Task) -> Measured:
    # Imported here, so that a start with everything cached never loads pydicom.
    from gepoc.data.masks.measuring import measure

    return measure(task)
