"""Private, checksummed files in the cache folder, and arrays too large for memory."""

import io
import json
import math
import os
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from gepoc.io.files import atomic, digest

SAVE_EVERY_SECONDS = 60


def private_folder(folder: Path) -> Path:
    """The cache holds patient data, so only its owner may enter."""
    with _writing_to(folder.parent):
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.stat().st_mode & 0o077:
            folder.chmod(0o700)
    return folder


@contextmanager
def _writing_to(cache_dir: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # No GepocError, which a decoder would take for a fault of the image.
        raise OSError(
            f"cannot write to the cache, {cache_dir} ({error.strerror or error}). Choose another "
            "folder with cache_dir=DIR, or with the environment variable GEPOC_CACHE"
        ) from error


class ArrayCache:
    """Arrays by key. It needs no locks: entries appear by rename and are checked when read.

    `version` is that of the code which makes the entries, and is part of every key.
    """

    def __init__(self, folder: Path, version: int) -> None:
        self.folder, self._version = private_folder(Path(folder)), version

    def __contains__(self, key: str) -> bool:
        """Unchecked, so `get` may still find it damaged."""
        return self._path(key).exists()

    def get(self, key: str) -> np.ndarray | None:
        """Read-only; None if the entry is missing or damaged."""
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        if content[-4:] != _checksum(key, memoryview(content)[:-4]) or len(content) <= 4:
            return None
        start = 10 + int.from_bytes(content[8:10], "little")  # of the values, in an .npy file
        shape, is_fortran, dtype = _parse_header(content[:start])
        values = np.frombuffer(content, dtype, math.prod(shape), start)
        return values.reshape(shape, order="F" if is_fortran else "C")

    def put(self, key: str, array: np.ndarray) -> None:
        content = io.BytesIO()
        np.lib.format.write_array(content, array, (1, 0), allow_pickle=False)
        content.write(_checksum(key, content.getbuffer()))
        with _writing_to(self.folder.parent), atomic(self._path(key), durable=False) as scratch:
            scratch.write_bytes(content.getbuffer())

    def _path(self, key: str) -> Path:
        name = digest([self._version, key])
        return self.folder / f"{name[:2]}/{name}"


@lru_cache(maxsize=64)  # parsing takes longer than reading a slice, and most entries are alike
def _parse_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header[8:]))


def _checksum(key: str, content: memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(4)


def stamp(status: os.stat_result) -> str:
    """Changes with the file. The change time catches edits that put the modification time back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Memo:
    """Remembers a JSON value for each file under a root, for as long as the file is unchanged.

    Of two jobs that save at the same moment one may lose its entries, which costs only time.
    """

    def __init__(self, cache_dir: Path, root: Path, subject: str, version: int) -> None:
        self._cache = ArrayCache(cache_dir / "index", version)
        self._key = ascii((subject, str(root)))
        self._known = self._load()
        self._new: dict[str, list[Any]] = {}
        self._saved_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._save()

    def get(self, name: str, stamp: str) -> Any:
        entry = self._known.get(name)
        return entry[1] if entry and entry[0] == stamp else None

    def put(self, name: str, stamp: str, value: Any) -> None:
        self._known[name] = self._new[name] = [stamp, value]
        if time.monotonic() > self._saved_at + SAVE_EVERY_SECONDS:
            self._save()

    def _load(self) -> dict[str, list[Any]]:
        content = self._cache.get(self._key)
        return {} if content is None else json.loads(content.tobytes())

    def _save(self) -> None:
        if self._new:
            content = json.dumps(self._load() | self._new, separators=(",", ":"))
            self._cache.put(self._key, np.frombuffer(content.encode(), np.uint8))
        self._new, self._saved_at = {}, time.monotonic()


def allocate(shape: Sequence[int], dtype: DTypeLike, cache_dir: Path) -> np.ndarray:
    """An array to fill: in RAM if it takes under half of what is free, else a memory map."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= free_memory() // 2:
        return np.empty(shape, dtype)
    # A file with no name vanishes with the process, however that ends.
    maps = private_folder(Path(cache_dir) / "maps")
    with _writing_to(cache_dir), tempfile.TemporaryFile(dir=maps) as file:
        # A full disk is then an error here, rather than a bus error at some later write.
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, size)
        return np.memmap(file, dtype, "w+", shape=tuple(shape))


def free_memory() -> int:
    """Bytes of free RAM, within the limit that a container or a Slurm job sets."""
    import psutil

    limits = [psutil.virtual_memory().available]
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        group = Path(line.split(":", 2)[2].lstrip("/"))
        for level in (group, *group.parents):
            for name in (f"{level}/memory.max", f"memory/{level}/memory.limit_in_bytes"):
                file = Path("/sys/fs/cgroup", name)
                if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                    limits.append(int(text))
    return min(limits)
