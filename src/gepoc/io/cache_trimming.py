"""What the cache holds, and which entries to give up first. Quick to import."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

# The folders of the array caches. The rest of the cache may be a running job's only copy.
PARTS = ("slices", "features", "index")


class Entry(NamedTuple):
    last_used: float
    size: int
    part: str
    path: Path


def entries(cache_dir: Path) -> list[Entry]:
    """The last used first. Files that are being written, or are not gepoc's, are not among them."""
    found = []
    for part in PARTS:
        for path in (cache_dir / part).glob("??/*"):
            if re.fullmatch(r"[0-9a-f]{32}", path.name) and path.name[:2] == path.parent.name:
                with suppress(FileNotFoundError):
                    status = path.stat()
                    last_used = max(status.st_atime, status.st_mtime)
                    found.append(Entry(last_used, status.st_size, part, path))
    return sorted(found, reverse=True)


def beyond(limit: float, held: list[Entry]) -> list[Entry]:
    """Those that must go for the others to take at most `limit` bytes."""
    for position, entry in enumerate(held):
        if (limit := limit - entry.size) < 0:
            return held[position:]
    return []
