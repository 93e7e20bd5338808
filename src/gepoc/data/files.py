"""The first stage: every file under a folder, with what its header says."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gepoc.data.formats.reader import HEADER_VERSION, Header, Place
from gepoc.data.volume_names import patients_of_volumes, stem
from gepoc.io.array_cache import Memo, stamp
from gepoc.io.process_pool import ProcessPool

SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
SYSTEM_FILE = Header(reason="hidden or system file")
DATA_FILE = Header(reason="voxels of a detached header")


class Entry(NamedTuple):
    """One frame of a file, or a file that has none."""

    path: str  # relative to the root, with forward slashes
    frame: int  # from 0
    header: Header
    place: Place
    patient: str | None  # by its folder, its tag or, for a volume, its name
    reason: str | None  # why it is not a wanted slice
    is_guessed: bool = False  # whether the patient was read from a volume's path

    @property
    def scan(self) -> str:
        """Its series or volume. Pictures have none but their folder."""
        if self.header.is_volume:
            return self.path
        return self.header.series or self.path.rpartition("/")[0] or "."

    @property
    def is_multiframe(self) -> bool:
        return len(self.header.frames) > 1


@dataclass(frozen=True)
class Files:
    root: Path
    entries: list[Entry]  # sorted by path
    stamps: dict[str, str]  # by path; each changes with its file
    cache_dir: Path

    def is_unchanged(self, path: str) -> bool:
        with suppress(OSError):
            # A stamp goes on with its inode, and with that of a detached data file.
            return f"{self.stamps[path]} ".startswith(f"{stamp((self.root / path).stat())} ")
        return False


def index_files(
    root: Path,
    cache_dir: Path,
    processes: ProcessPool,
    *,
    plane: str,
    patient_folder: int | None = None,
    check_patients: bool = True,
    within: tuple[str, ...] = ("",),
) -> Files:
    """`within` limits it to some files and folders under `root`. Headers are remembered."""
    skip = {os.path.realpath(cache_dir)}
    found = dict(entry for name in within for entry in _walk(str(root), name, skip))
    headers = {path: entry for path, entry in found.items() if isinstance(entry, Header)}
    stamps = {path: entry for path, entry in found.items() if isinstance(entry, str)}
    with Memo(cache_dir, root, "headers", HEADER_VERSION) as memo:
        for path, file_stamp in stamps.items():
            if known := memo.get(path, file_stamp):
                headers[path] = Header(*known)
        unknown = sorted(stamps.keys() - headers.keys())
        results = processes.map(partial(_read_header, root), unknown, "Indexing")
        for path, header in zip(unknown, results, strict=True):
            headers[path] = header
            # A problem may pass, as when a decoder is installed, so it is not remembered.
            if not header.problem and not header.data_file:
                memo.put(path, stamps[path], header)

    _join_data_files(root, headers, stamps)
    beside, named = ({}, {}) if patient_folder else patients_of_volumes(headers)
    named = named if check_patients else {path: stem(path) for path in named}
    entries = []
    for path, header in sorted(headers.items()):
        patient = _folder_at(path, patient_folder) if patient_folder else header.patient_id
        patient = patient or beside.get(path) or named.get(path)
        for frame, place in enumerate(map(Place._make, header.frames)):
            wanted = plane == "any" or place.plane in (None, plane)
            reason = header.reason if wanted else f"{place.plane} slice (data.plane={plane})"
            entries.append(Entry(path, frame, header, place, patient, reason, path in named))
    return Files(root, entries, stamps, cache_dir)


def _join_data_files(root: Path, headers: dict[str, Header], stamps: dict[str, str]) -> None:
    """A detached header and its voxels are one file, which changes when either does."""
    for path, data in [(path, h.data_file) for path, h in headers.items() if h.data_file]:
        stamps[path] += f" {stamp(Path(data).stat())}"
        if (own := Path(os.path.relpath(data, root)).as_posix()) in headers:
            headers[own] = DATA_FILE


def _folder_at(path: str, level: int) -> str | None:
    folders = path.split("/")[:-1]
    return folders[level - 1 if level > 0 else level] if abs(level) <= len(folders) else None


def _read_header(root: Path, path: str) -> Header:
    # Imported here, so that a start with everything cached never loads pydicom.
    from gepoc.data.formats.registry import read_header

    return read_header(root / path)


def _walk(root: str, path: str, skip: set[str]) -> Iterator[tuple[str, str | Header]]:
    """Each file with its stamp, or with a header where there is no need to open it."""
    try:
        status = os.stat(f"{root}/{path}")  # noqa: PTH116 (pathlib would double the time)
        names = os.listdir(f"{root}/{path}") if stat.S_ISDIR(status.st_mode) else None  # noqa: PTH208
    except OSError as error:
        yield path, Header(problem=f"unreadable, or a broken link: {error.strerror}")
        return
    if names is None:
        is_file = stat.S_ISREG(status.st_mode)
        # Files that were unpacked together can agree in size and times, and then swap places.
        yield path, f"{stamp(status)} {status.st_ino}" if is_file else SYSTEM_FILE
    # A link back to a folder above would go round for ever. Inodes cannot tell: network drives
    # may give every folder the same.
    elif (folder := os.path.realpath(f"{root}/{path}")) not in skip:
        above = skip | {folder}
        for name in names:
            child = f"{path}/{name}" if path else name
            if name.startswith(".") or name.lower() in SYSTEM_NAMES:
                yield child, SYSTEM_FILE
            else:
                yield from _walk(root, child, above)
