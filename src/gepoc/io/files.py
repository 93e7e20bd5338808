"""Atomic writes, and the digests that identify content."""

import glob
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block has written it whole.

    `durable=False` skips the flush to disk, for files that are checked when read or rebuilt.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        if durable:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def clear_partial(folder: Path, prefix: str = ".", *, recursive: bool = False) -> None:
    """Remove the scratch files and folders that a killed process left."""
    for leftover in list(
        (folder.rglob if recursive else folder.glob)(f"{glob.escape(prefix)}*{PARTIAL_SUFFIX}")
    ):
        if leftover.is_dir():
            shutil.rmtree(leftover, ignore_errors=True)
        else:
            leftover.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


def digest(value: Any) -> str:
    """A stable fingerprint of a JSON-compatible value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
