"""Standard output and error that outlive their reader, as in `gepoc train | head -1`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO


class _Stream:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        with self._discarding_if_unread():
            self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def flush(self) -> None:
        with self._discarding_if_unread():
            self._stream.flush()

    @contextmanager
    def _discarding_if_unread(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            # The descriptor itself, for the sake of child processes and of Python's last flush.
            discard_output(self._stream.fileno())


def discard_output(descriptor: int) -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, descriptor)
    os.close(nowhere)


@contextmanager
def outliving_readers() -> Iterator[None]:
    output: Any = _Stream(sys.stdout)
    errors: Any = _Stream(sys.stderr)
    with redirect_stdout(output), redirect_stderr(errors):
        try:
            yield
        finally:
            output.flush()
