"""Streams the voxels of a volume, so that no more is decompressed than its header declares."""

import bz2
import gzip
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from gepoc.errors import GepocError

TRUNCATED = "truncated: the file ends before its voxels do"
SURPLUS = "it holds more voxels than its header declares, so their size or type may be wrong"
OPENERS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open}


@dataclass(frozen=True)
class Voxels:
    path: Path
    shape: tuple[int, ...]  # the first axis runs fastest in the file
    dtype: np.dtype
    compression: Literal["gzip", "bzip2"] | None
    # Bytes to pass over, before decompressing and after.
    start: int = 0
    skip: int = 0
    slope: float = 1.0
    intercept: float = 0.0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def check_whole(self) -> None:
        if not self.path.is_file():
            raise GepocError(f"its voxels are in {self.path.name}, which is missing")
        if not self.compression and self.path.stat().st_size < self.start + self.skip + self.nbytes:
            raise GepocError(TRUNCATED)

    def planes(self) -> Iterator[np.ndarray]:
        """As stored, along the last axis."""
        size = self.nbytes // self.shape[-1]
        with self._stream() as stream:
            for _ in range(self.shape[-1]):
                if len(content := stream.read(size)) < size:
                    raise GepocError(TRUNCATED)
                yield np.frombuffer(content, self.dtype).reshape(self.shape[:-1], order="F")
            # Less than a row is padding. Asking for it also reaches the checksum.
            row = self.shape[0] * self.dtype.itemsize
            if len(stream.read(row)) == row:
                raise GepocError(SURPLUS)

    def read(self) -> np.ndarray:
        """Without slope and intercept, which would double the memory of most files."""
        kind = np.float32 if self.dtype.kind == "f" else self.dtype.newbyteorder("=")
        stored = np.empty(self.shape, kind, order="F")
        for number, plane in enumerate(self.planes()):
            stored[..., number] = plane
        return stored

    def scaled(self, stored: np.ndarray) -> np.ndarray:
        """In the same steps as DICOM, so that equal slices are equal to the bit."""
        values = stored.astype(np.float32, order="C")
        values *= self.slope
        values += self.intercept
        return values

    @contextmanager
    def _stream(self) -> Iterator[Any]:
        with ExitStack() as stack:
            stream: Any = stack.enter_context(self.path.open("rb"))
            stream.seek(self.start)
            if self.compression:
                stream = stack.enter_context(OPENERS[self.compression](stream))
            stream.seek(self.skip, 1)
            yield stream
