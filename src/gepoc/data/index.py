"""Lists every file under a folder with what its header says, and remembers the headers."""

import os
import stat
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gepoc.data.formats.reader import Header
from gepoc.io.array_cache import Memo, stamp
from gepoc.io.process_pool import ProcessPool

# Workers import this module, and start sooner without pandas.
if TYPE_CHECKING:
    import pandas as pd

SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
SYSTEM_FILE = Header(reason="hidden or system file")


def index_files(
    root: Path, cache_dir: Path, workers: ProcessPool, within: tuple[str, ...] = ("",)
) -> "pd.DataFrame":
    """A row for each frame of each file, sorted by path; one row for a file that is no slice.

    `within` limits it to some files and folders under `root`.
    """
    import pandas as pd

    skip = {_identity(cache_dir.stat())} if cache_dir.exists() else set()
    found = dict(entry for name in within for entry in _walk(str(root), name, skip))
    headers = {path: entry for path, entry in found.items() if isinstance(entry, Header)}
    stamps = {path: entry for path, entry in found.items() if isinstance(entry, str)}
    with Memo(cache_dir, root, "headers") as memo:
        for path, file_stamp in stamps.items():
            if known := memo.get(path, file_stamp):
                headers[path] = Header(*known)
        unknown = sorted(stamps.keys() - headers.keys())
        results = workers.map(partial(_read_header, root), unknown, "Indexing")
        for path, header in zip(unknown, results, strict=True):
            headers[path] = header
            # A problem may pass, as when a decoder is installed, so it is not remembered.
            if not header.problem:
                memo.put(path, stamps[path], header)

    rows = [
        (path, stamps.get(path, ""), *header[:-1], len(header.frames) > 1, frame, *place)
        for path, header in sorted(headers.items())
        for frame, place in enumerate(header.frames)
    ]
    per_frame = ["multiframe", "frame", "instance", "plane", "position"]
    # As objects, since pandas' own strings may refuse a file name that is not valid Unicode.
    files = pd.DataFrame(
        rows, columns=["path", "stamp", *Header._fields[:-1], *per_frame], dtype=object
    )
    return files.astype(
        {"burned_in": bool, "multiframe": bool, "frame": int, "instance": float, "position": float}
    )


def _read_header(root: Path, path: str) -> Header:
    # Imported here, so that a start with everything cached never loads pydicom.
    from gepoc.data.formats.registry import read_header

    return read_header(root / path)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _walk(root: str, path: str, skip: set[tuple[int, int]]) -> Iterator[tuple[str, str | Header]]:
    """Each file with its stamp, or with a header where there is no need to open it."""
    try:
        status = os.stat(f"{root}/{path}")  # noqa: PTH116 (pathlib would double the time)
        names = os.listdir(f"{root}/{path}") if stat.S_ISDIR(status.st_mode) else None  # noqa: PTH208
    except OSError as error:
        yield path, Header(problem=f"unreadable, or a broken link: {error.strerror}")
        return
    if names is None:
        is_file = stat.S_ISREG(status.st_mode)
        yield path, stamp(status) if is_file else SYSTEM_FILE
    elif _identity(status) not in skip:
        # A link back to a folder above would go round for ever.
        above = skip | {_identity(status)}
        for name in names:
            child = f"{path}/{name}" if path else name
            if name.startswith(".") or name.lower() in SYSTEM_NAMES:
                yield child, SYSTEM_FILE
            else:
                yield from _walk(root, child, above)
