"""Training beside a program that uses PyTorch itself."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

# Each has a precision for float32, which is "none" in a new process.
BACKENDS: list[Any] = [
    torch.backends,
    torch.backends.mkldnn.matmul,  # type: ignore[attr-defined]
    torch.backends.mkldnn.conv,  # type: ignore[attr-defined]
    torch.backends.cuda.matmul,
]


@contextmanager
def own_torch() -> Iterator[None]:
    """PyTorch as a command finds it, so that folds come out alike; afterwards as it was."""
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        _full_precision(undo)
        undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        torch.backends.cudnn.benchmark = False

        # Asking an unused card for its state would take memory on it.
        cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        undo.enter_context(torch.random.fork_rng(cards))
        if cards:
            undo.callback(torch.cuda.set_device, torch.cuda.current_device())
        if torch.get_default_device().type != "cpu":
            undo.enter_context(torch.device("cpu"))
        for device in ("cpu", "cuda"):
            undo.callback(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device))
            torch.set_autocast_enabled(device, False)
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        yield


def _full_precision(undo: ExitStack) -> None:
    """PyTorch has an older and a newer switch, and raises where they disagree."""
    for backend in BACKENDS:
        undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
    with suppress(RuntimeError):  # the caller used the newer one
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    for backend in BACKENDS:
        backend.fp32_precision = "none"
