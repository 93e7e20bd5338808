"""Checkpoints within a fold: by elapsed time, and when the process is told to end."""

import json
import logging
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open

from gepoc.models.tensors import Tensors, save_snapshot, snapshot

log = logging.getLogger(__name__)

# Under submitit, Slurm announces a pre-emption or a time limit with SIGUSR2.
SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if name in dir(signal)
]


class Checkpoints:
    """While entered, holds back ending signals until `between_steps` has saved the state."""

    def __init__(self, path: Path, interval_seconds: float) -> None:
        self._path = path
        self._interval = interval_seconds
        self._due = time.monotonic() + interval_seconds
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._handlers: dict[int, Any] = {}
        self._held: int | None = None

    def __enter__(self) -> Self:
        self._hold_signals()
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
        self._release_signals()
        self._finish_writing()

    def restore(self, live: Tensors) -> dict[str, Any] | None:
        """Fill `live` from the checkpoint and return its progress; None if there is none."""
        if not self._path.exists():
            return None
        try:
            file = safe_open(self._path, "pt")
        except SafetensorError:
            log.warning("the checkpoint is damaged, so this fold starts again")
            return None
        with file:
            for name, tensor in live.items():
                tensor.copy_(file.get_tensor(name))
            return dict(json.loads(file.metadata()["note"]))

    def save_after_next_step(self) -> None:
        self._due = time.monotonic()

    def between_steps(
        self, live: Callable[[], Tensors], progress: Callable[[], dict[str, Any]]
    ) -> None:
        if self._held is None and time.monotonic() < self._due:
            return
        self._finish_writing()
        note = json.dumps(progress())
        self._writing = self._writer.submit(save_snapshot, self._path, snapshot(live()), note)
        self._due = time.monotonic() + self._interval
        if self._held is not None:
            self._finish_writing()
            self._release_signals()
            self._hold_signals()  # still here: the signal's own handler chose to go on

    def _finish_writing(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _hold_signals(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._hold) for number in SIGNALS}

    def _hold(self, number: int, _frame: object) -> None:
        impatient = self._held == number
        self._held = number
        if impatient:
            self._release_signals()

    def _release_signals(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        held, self._held = self._held, None
        if held is not None:
            signal.raise_signal(held)
