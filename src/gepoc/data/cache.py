"""The slice cache. Entries go by content and preprocessing, so all runs and jobs share them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from gepoc.config.data import Preprocessing
from gepoc.errors import GepocError
from gepoc.io.array_cache import ArrayCache, Memo, allocate, stamp
from gepoc.io.process_pool import ProcessPool

# Workers import this module, and start sooner without pandas.
if TYPE_CHECKING:
    import pandas as pd

    from gepoc.data.cohort.cohort import Cohort


class Decoder:
    """Decodes slices into the cache, and learns their digests on the way."""

    def __init__(
        self, root: Path, preprocessing: Preprocessing, cache_dir: Path, workers: ProcessPool
    ) -> None:
        self._root, self._cache_dir, self._workers = root, cache_dir, workers
        self._decode_file = partial(
            _decode_file, root, preprocessing, ArrayCache(cache_dir / "slices")
        )
        # What fails can depend on the channels, so that digests are remembered for each.
        self._subject = f"digests {preprocessing.channels}"
        # Why each file that could not be decoded failed, by path.
        self.failures: dict[str, str] = {}

    def digests(self, slices: "pd.DataFrame") -> list[str]:
        """A digest for each row of `path`, `frame` and `stamp`; empty where decoding failed."""
        keys = list(zip(slices["path"].tolist(), slices["frame"].tolist(), strict=True))
        stamps = dict(zip(keys, slices["stamp"].tolist(), strict=True))
        with Memo(self._cache_dir, self._root, self._subject) as memo:
            known = {key: memo.get(f"{key[1]} {key[0]}", stamps[key]) for key in keys}
            for key, digest in self.decode(slices[[not known[key] for key in keys]]):
                known[key] = digest
                if self._is_unchanged(key[0], stamps[key]):
                    memo.put(f"{key[1]} {key[0]}", stamps[key], digest)
        return [known[key] or "" for key in keys]

    def decode(self, slices: "pd.DataFrame") -> Iterator[tuple[tuple[str, int], str]]:
        """Decode each (path, frame), reading every file once, and yield it with its digest."""
        by_file: dict[str, list[int]] = {}
        for path, frame in sorted(zip(slices["path"], slices["frame"], strict=True)):
            by_file.setdefault(path, []).append(frame)
        offsets = dict(zip(slices["path"], slices.get("pixel_tags_at", ()), strict=False))
        tasks = [(path, frames, offsets.get(path, 0)) for path, frames in by_file.items()]
        results = self._workers.map(self._decode_file, tasks, "Decoding")
        for (path, frames, _), result in zip(tasks, results, strict=True):
            if isinstance(result, str):
                self.failures[path] = result
            else:
                yield from zip([(path, frame) for frame in frames], result, strict=True)

    def _is_unchanged(self, path: str, known_stamp: str) -> bool:
        with suppress(OSError):
            return stamp((self._root / path).stat()) == known_stamp
        return False


def load_slices(cohort: "Cohort", cache_dir: Path) -> np.ndarray:
    """The model's inputs in row order: uint16 (slices, channels, size, size).

    Missing or damaged entries are decoded again. A memory map if it would not fit in RAM.
    """
    cache_dir, settings, slices = Path(cache_dir), cohort.preprocessing, cohort.slices
    cache = ArrayCache(cache_dir / "slices")
    shape = (len(slices), settings.channels, settings.size, settings.size)
    inputs = allocate(shape, np.uint16, cache_dir)
    digests = slices["digest"].tolist()

    def fill(rows: list[int]) -> list[int]:
        missing = []
        for row in tqdm(rows, "Loading", leave=False, unit="slice", disable=None, delay=1):
            entry = cache.get(_key(digests[row], settings))
            if entry is None:
                missing.append(row)
            else:
                inputs[row] = entry
        return missing

    if missing := fill(list(range(len(slices)))):
        with ProcessPool() as workers:
            decoder = Decoder(cohort.root, settings, cache_dir, workers)
            list(decoder.decode(slices.iloc[missing]))
        # A file that has changed went into the cache under another digest.
        if missing := fill(missing):
            lines = [
                f"  {path}: {decoder.failures.get(path, 'it holds another image now')}"
                for path in slices["path"].iloc[missing].unique()
            ]
            raise GepocError(
                f"Files in {cohort.root} have changed since they were checked:\n" + "\n".join(lines)
            )
    return inputs


def _key(digest: str, preprocessing: Preprocessing) -> str:
    return f"{digest} {preprocessing.size} {preprocessing.windows}"


def _decode_file(
    root: Path, preprocessing: Preprocessing, cache: ArrayCache, task: tuple[str, list[int], int]
) -> list[str] | str:
    """The frames' digests, or what is wrong with the file."""
    # Imported here, so that a start with everything cached never loads pydicom.
    from gepoc.data.formats.registry import read_frames
    from gepoc.data.preprocessing import preprocess

    path, frames, pixel_tags_at = task
    digests = []
    try:
        for frame in read_frames(root / path, frames, pixel_tags_at):
            digests.append(frame.digest())
            cache.put(_key(digests[-1], preprocessing), preprocess(frame, preprocessing))
    except GepocError as error:
        return str(error)
    return digests
