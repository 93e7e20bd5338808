"""Named tensors on disk, as safetensors: nothing is ever unpickled."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor

from gepoc.io.files import atomic

Tensors = Mapping[str, Tensor]


def snapshot(tensors: Tensors) -> dict[str, Tensor]:
    """Contiguous copies on the CPU, which training can no longer change."""
    return {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }


def save_snapshot(path: Path, tensors: dict[str, Tensor], note: str = "") -> None:
    with atomic(path) as scratch:
        scratch.touch()
        usual_mode = scratch.stat().st_mode
        try:
            save_file(tensors, scratch, {"note": note})
        except SafetensorError as error:
            raise OSError(f"cannot write {path}: {error}") from error
        scratch.chmod(usual_mode)  # safetensors makes its files unreadable to colleagues


def copy_into(live: Tensors, source: Tensors) -> None:
    """Overwrite `live` in place, which keeps its device, memory layout and optimiser."""
    for name, tensor in live.items():
        tensor.copy_(source[name])


def tensor_digest(tensors: Tensors) -> str:
    hasher = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        hasher.update(name.encode())
        hasher.update(tensor.cpu().contiguous().numpy().data)
    return hasher.hexdigest()[:32]


def size_in_bytes(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
