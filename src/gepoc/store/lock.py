"""One process works on a run at a time. Quick to import."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from gepoc.errors import GepocError
from gepoc.store.layout import LOCK


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold the run for this process. The system drops the lock if the process dies."""
    try:
        # A short wait, because `is_in_use` holds the lock for a moment.
        held = FileLock(folder / LOCK).acquire(timeout=1)
    except Timeout:
        raise GepocError(
            f"another process is working on {folder}. Wait for it, or choose another output_dir"
        ) from None
    with held:
        yield


def is_in_use(folder: Path) -> bool:
    try:
        with FileLock(folder / LOCK, blocking=False):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy
        return False
