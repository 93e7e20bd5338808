"""One process works on a run at a time. Quick to import."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, SoftFileLock, Timeout

from gepoc.errors import Unavailable
from gepoc.store.layout import LOCK

# How network file systems say that they have no flock, where filelock does not fall back itself.
NO_FLOCK = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Hold the run for this process. With flock, the system drops the lock if the process dies."""
    try:
        # A short wait, because `is_in_use` holds the lock for a moment.
        held = _acquire(folder, timeout=1)
    except Timeout as refusal:
        raise Unavailable(_describe_holder(folder, Path(refusal.lock_file))) from None
    with held:
        yield


def is_in_use(folder: Path) -> bool:
    try:
        with _acquire(folder, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # a read-only copy
        return False


def _acquire(folder: Path, timeout: float) -> AcquireReturnProxy:
    try:
        return FileLock(folder / LOCK).acquire(timeout)
    except OSError as error:
        if error.errno not in NO_FLOCK:
            raise
        return SoftFileLock(folder / f"{LOCK}.held").acquire(timeout)


def _describe_holder(folder: Path, lock: Path) -> str:
    message = f"another process is working on {folder}. Wait for it, or choose another output_dir"
    # Without flock, the lock is a file that names its process and machine. Only that machine can
    # tell whether the process lives.
    with suppress(OSError, ValueError):
        process, machine, *_ = lock.read_text().splitlines()
        message += (
            f". This file system has no locks that end with their process: if process "
            f"{process} on {machine} has ended, remove {lock}"
        )
    return message
