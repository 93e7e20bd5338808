"""Counts numbers under 1e-38 as zero while a CPU trains.

Adam's moments sink that low for weights that seldom get a gradient. They no longer move a weight
then, but on Intel's processors they make Adam several times as slow.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Afterwards the threads are as the calling one was: NumPy and the user's code share them."""
    was_flushing = (torch.tensor(torch.finfo().smallest_normal) / 2).item() == 0
    _set_on_all_threads(True)
    try:
        yield
    finally:
        _set_on_all_threads(was_flushing)


def _set_on_all_threads(flush: bool) -> None:
    """PyTorch sets only the calling thread. GNU's OpenMP, which it uses on Linux, does not pass
    that on to workers that exist, so each of them makes the call."""
    torch.set_flush_denormal(flush)
    if run_on_team := getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None):
        # The task's one argument is a pointer, which here is the flag itself.
        task = ctypes.CFUNCTYPE(None, ctypes.c_bool)(torch.set_flush_denormal)
        run_on_team(task, flush, torch.get_num_threads(), 0)
