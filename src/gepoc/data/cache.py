"""The slice cache. Entries go by content and preprocessing, so all runs and jobs share them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from tqdm import tqdm

from gepoc.data.files import Files
from gepoc.data.formats.values import VALUES_VERSION, Values
from gepoc.data.preprocessing import PREPROCESSING_VERSION, Preprocessing, interpreted, preprocess
from gepoc.errors import GepocError
from gepoc.io.array_cache import ArrayCache, Memo, allocate
from gepoc.io.process_pool import ProcessPool

# The pool's processes import this module, and start sooner without pandas.
if TYPE_CHECKING:
    from gepoc.data.cohort.cohort import Cohort
    from gepoc.data.cohort.slices import Slices

Key = tuple[str, int]  # a path and a frame


class Decoded(NamedTuple):
    """What only a slice's pixels show."""

    digest: str
    # As in `Values`.
    span: tuple[float, float] | None
    fault: str | None


FileResult = dict[int, Decoded] | str  # by frame, or what is wrong with the file


class Decoder:
    """Decodes slices into the cache, and remembers what their pixels show."""

    def __init__(self, files: Files, preprocessing: Preprocessing, processes: ProcessPool) -> None:
        self._files, self.preprocessing, self._processes = files, preprocessing, processes
        # These decide how a picture is interpreted.
        subject = f"pixels {VALUES_VERSION} {preprocessing.channels} {preprocessing.picture_offset}"
        self._memo = Memo(files.cache_dir, files.root, subject, PREPROCESSING_VERSION)
        # Why each file that could not be decoded failed, by path.
        self.failures: dict[str, str] = {}

    def decode(self, slices: "Slices", *, keep: bool = True) -> list[Decoded | None]:
        """None where decoding failed. `keep=False` is for slices that no model will see."""
        keys, stamps = _keys(slices), self._files.stamps
        with self._memo as memo:
            remembered = (memo.get(f"{frame} {path}", stamps[path]) for path, frame in keys)
            known = {
                key: Decoded(*each) for key, each in zip(keys, remembered, strict=True) if each
            }
            unknown = [key for key in keys if key not in known]
            entries = self._files.entries if unknown else []
            # A draw comes back for more, and a volume would be decompressed again each time.
            begun = {path for path, _ in unknown}
            whole = [(e.path, e.frame) for e in entries if e.header.is_volume and e.path in begun]
            unknown = list({*unknown, *whole})
            offsets = {entry.path: entry.header.offset for entry in entries}
            cache = _slice_cache(self._files.cache_dir) if keep else None
            for path, result in _decode(
                self._files.root, unknown, offsets, self.preprocessing, cache, self._processes
            ):
                if isinstance(result, str):
                    self.failures[path] = result
                    continue
                is_unchanged = self._files.is_unchanged(path)
                for frame, decoded in result.items():
                    known[path, frame] = decoded
                    if is_unchanged:
                        memo.put(f"{frame} {path}", stamps[path], decoded)
        return [known.get(key) for key in keys]

    def probes(self, slices: "Slices") -> list[int | None]:
        """As in `Header`."""
        by_path = {entry.path: entry.header.probe for entry in self._files.entries}
        return [by_path[path] for path in slices.path]


class Images:
    """A cohort's `images` as the model sees them, read from the cache as they are asked for."""

    def __init__(self, cohort: "Cohort", cache_dir: Path) -> None:
        self._cohort, self._cache_dir = cohort, cache_dir
        self._cache, self._rows = _slice_cache(cache_dir), cohort.images
        settings = cohort.preprocessing
        self.shape = (settings.input_channels, settings.size, settings.size)

    def __len__(self) -> int:
        return len(self._rows)

    def names(self) -> list[str]:
        """Equal names stand for equal images."""
        return [f"{PREPROCESSING_VERSION} {list(map(self._name, own))}" for own in self._rows]

    def prepare(self, numbers: np.ndarray) -> None:
        """Decode all that the cache lacks of these, so that no file is opened again and again."""
        rows = np.unique(self._rows[numbers]).tolist()
        self._decode([row for row in rows if self._name(row) not in self._cache])

    def __getitem__(self, numbers: np.ndarray) -> np.ndarray:
        """uint16 (images, channels, size, size); a memory map if it would not fit in RAM."""
        rows, settings = self._rows[numbers].ravel(), self._cohort.preprocessing
        shape = (len(rows), settings.channels, settings.size, settings.size)
        inputs = allocate(shape, np.uint16, self._cache_dir)

        def fill(places: list[int]) -> list[int]:
            missing = []
            for place in tqdm(places, "Loading", leave=False, unit="slice", disable=None, delay=1):
                if (entry := self._cache.get(self._name(rows[place]))) is None:
                    missing.append(place)
                else:
                    inputs[place] = entry
            return missing

        if missing := fill(list(range(len(rows)))):
            failures = self._decode(np.unique(rows[missing]).tolist())
            # A file that has changed went into the cache under another digest.
            if missing := fill(missing):
                lines = "".join(
                    f"\n  {path}: {failures.get(path, 'it holds another image now')}"
                    for path in dict.fromkeys(self._cohort.slices.path[rows[missing]])
                )
                raise GepocError(
                    f"Files in {self._cohort.root} have changed since they were checked:{lines}"
                )
        return inputs.reshape(len(numbers), *self.shape)

    def _name(self, row: int) -> str:
        return _entry_name(self._cohort.slices.digest[row], self._cohort.preprocessing)

    def _decode(self, rows: list[int]) -> dict[str, str]:
        """Returns what is wrong with each file that fails."""
        cohort = self._cohort
        with ProcessPool() as processes:
            keys = _keys(cohort.slices[rows])
            decoded = _decode(cohort.root, keys, {}, cohort.preprocessing, self._cache, processes)
            return {path: result for path, result in decoded if isinstance(result, str)}


def load_inputs(cohort: "Cohort", cache_dir: Path) -> np.ndarray:
    """All its images at once. Missing or damaged entries are decoded again."""
    return Images(cohort, cache_dir)[np.arange(len(cohort.images))]


def _decode(
    root: Path,
    keys: list[Key],
    offsets: dict[str, int],
    preprocessing: Preprocessing,
    cache: ArrayCache | None,
    processes: ProcessPool,
) -> Iterator[tuple[str, FileResult]]:
    """Put these slices into the cache, reading every file once."""
    by_file: dict[str, list[int]] = {}
    for path, frame in sorted(keys):
        by_file.setdefault(path, []).append(frame)
    tasks = [(path, frames, offsets.get(path, 0)) for path, frames in by_file.items()]
    decode_file = partial(_decode_file, root, preprocessing, cache)
    return zip(by_file, processes.map(decode_file, tasks, "Decoding", len(keys)), strict=True)


def _slice_cache(cache_dir: Path) -> ArrayCache:
    return ArrayCache(cache_dir / "slices", PREPROCESSING_VERSION)


def _keys(slices: "Slices") -> list[Key]:
    return list(zip(slices.path.tolist(), slices.frame.tolist(), strict=True))


def _entry_name(digest: str, preprocessing: Preprocessing) -> str:
    return f"{digest} {preprocessing.size} {preprocessing.windows}"


def _decode_file(
    root: Path,
    preprocessing: Preprocessing,
    cache: ArrayCache | None,
    task: tuple[str, list[int], int],
) -> FileResult:
    # Imported here, so that a start with everything cached never loads pydicom.
    from gepoc.data.formats.registry import read_frames

    path, frames, offset = task
    decoded = []
    try:
        for stored in read_frames(root / path, frames, offset):
            frame = interpreted(stored, preprocessing)
            digest, values = frame.digest(), Values(frame)
            decoded.append(Decoded(digest, values.span(), values.fault()))
            if cache:
                cache.put(_entry_name(digest, preprocessing), preprocess(frame, preprocessing))
    except GepocError as error:
        return str(error)
    return dict(zip(frames, decoded, strict=True))
