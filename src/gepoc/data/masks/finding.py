"""Finds the files that `data.masks` names: a folder or a pattern, in the root or outside it."""

import re
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from gepoc.data.checks import Checks
from gepoc.data.files import Files, index_files
from gepoc.data.formats.reader import AN_ARCHIVE, UNREAD_VOLUME, Header
from gepoc.errors import GepocError
from gepoc.io.process_pool import ProcessPool


class MaskFile(NamedTuple):
    path: Path
    name: str  # its path from the root, or else from above the folder that was given
    header: Header
    stamp: str


def find_masks(given: str, files: Files, processes: ProcessPool, checks: Checks) -> list[MaskFile]:
    folder, pattern = _split(Path(given).expanduser(), files.root)
    if folder.is_relative_to(files.root):
        index, prefix = files, ""
    else:
        index, prefix = (
            index_files(folder, files.cache_dir, processes, plane="any"),
            f"{folder.name}/",
        )
    start = "" if folder == index.root else f"{folder.relative_to(index.root).as_posix()}/"
    headers = {e.path: e.header for e in index.entries if e.path.startswith(start)}
    named = {path: h for path, h in headers.items() if _matches(path[len(start) :], pattern)}
    checks.bad_files(
        {
            prefix + path: h.problem
            for path, h in named.items()
            if h.problem and h.problem != AN_ARCHIVE
        }
    )
    # In the root, a mask that was taken for a scan fails the checks of its values.
    checks.problem(
        "data.masks names these volumes, but they hold no labels or are in a format that is not "
        "read. Convert them to NIfTI masks, or give a narrower pattern:",
        (
            prefix + path
            for path, header in named.items()
            if header.reason == UNREAD_VOLUME
            or (
                header.is_volume
                and header.units
                and not (index.root / path).is_relative_to(files.root)
            )
        ),
    )
    masks = [
        MaskFile(index.root / path, prefix + path, header, index.stamps[path])
        for path, header in named.items()
        if header.is_mask
    ]
    if not masks:
        checks.raise_problems()
        other = next((entry.path for entry in files.entries if entry.header.is_mask), None)
        raise GepocError(
            f"data.masks={given} names no NIfTI or NRRD mask, DICOM SEG or RTSTRUCT under "
            f"{folder}. Give a folder, or a pattern such as '*_mask.nii.gz'"
            + (f"; data.masks=. takes all in data.root, such as {other}." if other else ".")
        )
    return masks


def _split(given: Path, root: Path) -> tuple[Path, str]:
    """The folder that it starts with, and the pattern that is left."""
    plain = Path(*takewhile(lambda part: not re.search(r"[*?]", part), given.parts))
    for base in (root, Path()):
        if (base / plain).exists():
            folder = plain if (base / plain).is_dir() else plain.parent
            rest = "/".join(given.parts[len(folder.parts) :])
            # A link in the root was indexed under its own name.
            is_below = base == root and not folder.is_absolute() and ".." not in folder.parts
            return root / folder if is_below else (base / folder).resolve(), rest
    if given.is_absolute():
        raise GepocError(f"data.masks: there is no {plain}.")
    return root, given.as_posix()


def _matches(path: str, pattern: str) -> bool:
    """At any depth, and as the name of a file or of a folder above it."""
    own, pattern = PurePosixPath(path), pattern.removeprefix("**/")
    return not pattern or any(each.match(pattern) for each in (own, *own.parents))
