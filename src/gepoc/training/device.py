"""Picks the precision, sets the process up for a device, and explains its failures."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version

import torch

from gepoc.config.training import ComputeSettings
from gepoc.errors import GepocError, OutOfMemory
from gepoc.models import processor

PACKAGES = ("gepoc", "torch", "torchvision", "timm", "pydicom", "pillow", "numpy", "scikit-learn")
# From glibc's malloc.h.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
# Parts of PyTorch's messages. Only its own allocator for a GPU raises OutOfMemoryError.
LACK_OF_MEMORY = ("out of memory", "_STATUS_ALLOC_FAILED", "can't allocate memory")
KNOWN_FAILURES = {
    "no kernel image": (
        "this build of PyTorch does not support the GPU. For cards before Turing, install its "
        "CUDA 12.6 build from pytorch.org; or use device=cpu"
    ),
    "does not have a deterministic implementation": (
        "a layer of this model has no repeatable CUDA kernel. Set compute.deterministic=false; "
        "AlexNet needs a data.size from 223 to 254"
    ),
}


def choose_precision(name: str, device: torch.device, is_heavy: bool = True) -> torch.dtype:
    """On a CPU, casting pays only where the trained layers are heavy on arithmetic."""
    if name != "auto":
        return getattr(torch, name)
    if device.type != "cuda":
        return torch.bfloat16 if is_heavy and processor.has_fast_bfloat16() else torch.float32
    # bfloat16 is native from Ampere (8) on. Before Volta (7) half precision is slower than full.
    major, _ = torch.cuda.get_device_capability(device)
    return torch.bfloat16 if major >= 8 else torch.float16 if major == 7 else torch.float32


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}


def free_memory(device: torch.device) -> int:
    """Bytes free on a card; the CPU has none of its own."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def default_generator(device: torch.device) -> torch.Generator:
    """The generator that dropout draws from."""
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index]
    return torch.default_generator


def prepare_process(compute: ComputeSettings, device: torch.device) -> None:
    if compute.threads:
        torch.set_num_threads(compute.threads)
    if device.type == "cuda":
        if compute.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(compute.deterministic)
        torch.cuda.set_device(device)
    else:
        keep_freed_memory()


def keep_freed_memory() -> None:
    """Otherwise each step gets its 228 MB of gradients from the kernel, a page fault at a time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


def lacks_memory(error: Exception) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError | OutOfMemory):
        return True
    return isinstance(error, RuntimeError) and any(each in str(error) for each in LACK_OF_MEMORY)


@contextmanager
def using_gpu() -> Iterator[None]:
    """Explain the usual failures of a GPU, and hand back the memory that the block held."""
    try:
        yield
    except RuntimeError as error:
        if lacks_memory(error):
            raise OutOfMemory(
                "the device ran out of memory. Lower train.batch_size, or close other programs "
                "that use it"
            ) from None
        for symptom, advice in KNOWN_FAILURES.items():
            if symptom in str(error):
                raise GepocError(advice) from error
        raise
    finally:
        if torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()
