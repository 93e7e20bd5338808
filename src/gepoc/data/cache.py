"""The slice cache. Entries go by content and preprocessing, so all runs and jobs share them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from gepoc.data.files import Files
from gepoc.data.preprocessing import PREPROCESSING_VERSION, Preprocessing, preprocess
from gepoc.errors import GepocError
from gepoc.io.array_cache import ArrayCache, Memo, allocate, stamp
from gepoc.io.process_pool import ProcessPool

# The pool's processes import this module, and start sooner without pandas.
if TYPE_CHECKING:
    from gepoc.data.cohort.cohort import Cohort
    from gepoc.data.cohort.slices import Slices

Key = tuple[str, int]  # a path and a frame
Decoded = dict[int, str] | str  # the digest of each frame, or what is wrong with their file


class Decoder:
    """Decodes slices into the cache, and learns their digests on the way."""

    def __init__(
        self, files: Files, preprocessing: Preprocessing, cache_dir: Path, processes: ProcessPool
    ) -> None:
        self._files, self._preprocessing = files, preprocessing
        self._cache_dir, self._processes = cache_dir, processes
        self._offsets = {entry.path: entry.header.offset for entry in files.entries}
        # What fails can depend on the channels, so that digests are remembered for each.
        self._subject = f"digests {preprocessing.channels}"
        # Why each file that could not be decoded failed, by path.
        self.failures: dict[str, str] = {}

    def digests(self, slices: "Slices") -> list[str | None]:
        """None where decoding failed."""
        keys, stamps = _keys(slices), self._files.stamps
        with Memo(self._cache_dir, self._files.root, self._subject, PREPROCESSING_VERSION) as memo:
            known = {key: memo.get(f"{key[1]} {key[0]}", stamps[key[0]]) for key in keys}
            unknown = [key for key in keys if not known[key]]
            for path, decoded in _decode(
                self._files.root,
                unknown,
                self._offsets,
                self._preprocessing,
                self._cache_dir,
                self._processes,
            ):
                if isinstance(decoded, str):
                    self.failures[path] = decoded
                    continue
                for frame, digest in decoded.items():
                    known[path, frame] = digest
                    if self._is_unchanged(path):
                        memo.put(f"{frame} {path}", stamps[path], digest)
        return [known[key] for key in keys]

    def _is_unchanged(self, path: str) -> bool:
        with suppress(OSError):
            return stamp((self._files.root / path).stat()) == self._files.stamps[path]
        return False


def load_inputs(cohort: "Cohort", cache_dir: Path) -> np.ndarray:
    """The model's input for each sample: uint16 (samples, channels, size, size).

    A sample's slices follow one another as channels. Missing or damaged entries are decoded again.
    A memory map if it would not fit in RAM.
    """
    settings, slices = cohort.preprocessing, cohort.slices[cohort.samples.members()[1]]
    cache = _slice_cache(cache_dir)
    shape = (len(slices), settings.channels, settings.size, settings.size)
    inputs = allocate(shape, np.uint16, cache_dir)

    def fill(rows: list[int]) -> list[int]:
        missing = []
        for row in tqdm(rows, "Loading", leave=False, unit="slice", disable=None, delay=1):
            entry = cache.get(_entry_name(slices.digest[row], settings))
            if entry is None:
                missing.append(row)
            else:
                inputs[row] = entry
        return missing

    if missing := fill(list(range(len(slices)))):
        with ProcessPool() as processes:
            keys = _keys(slices[missing])
            decoded = _decode(cohort.root, keys, {}, settings, cache_dir, processes)
            failures = {path: result for path, result in decoded if isinstance(result, str)}
        # A file that has changed went into the cache under another digest.
        if missing := fill(missing):
            lines = [
                f"  {path}: {failures.get(path, 'it holds another image now')}"
                for path in dict.fromkeys(slices.path[missing])
            ]
            raise GepocError(
                f"Files in {cohort.root} have changed since they were checked:\n" + "\n".join(lines)
            )
    return inputs.reshape(len(cohort.samples), -1, settings.size, settings.size)


def _decode(
    root: Path,
    keys: list[Key],
    offsets: dict[str, int],
    preprocessing: Preprocessing,
    cache_dir: Path,
    processes: ProcessPool,
) -> Iterator[tuple[str, Decoded]]:
    """Put these slices into the cache, reading every file once."""
    by_file: dict[str, list[int]] = {}
    for path, frame in sorted(keys):
        by_file.setdefault(path, []).append(frame)
    tasks = [(path, frames, offsets.get(path, 0)) for path, frames in by_file.items()]
    decode_file = partial(_decode_file, root, preprocessing, _slice_cache(cache_dir))
    return zip(by_file, processes.map(decode_file, tasks, "Decoding"), strict=True)


def _slice_cache(cache_dir: Path) -> ArrayCache:
    return ArrayCache(cache_dir / "slices", PREPROCESSING_VERSION)


def _keys(slices: "Slices") -> list[Key]:
    return list(zip(slices.path.tolist(), slices.frame.tolist(), strict=True))


def _entry_name(digest: str, preprocessing: Preprocessing) -> str:
    return f"{digest} {preprocessing.size} {preprocessing.windows}"


def _decode_file(
    root: Path, preprocessing: Preprocessing, cache: ArrayCache, task: tuple[str, list[int], int]
) -> Decoded:
    # Imported here, so that a start with everything cached never loads pydicom.
    from gepoc.data.formats.registry import read_frames

    path, frames, offset = task
    digests = []
    try:
        for frame in read_frames(root / path, frames, offset):
            digests.append(frame.digest())
            cache.put(_entry_name(digests[-1], preprocessing), preprocess(frame, preprocessing))
    except GepocError as error:
        return str(error)
    return dict(zip(frames, digests, strict=True))
