"""Trained weights on disk. Each file carries the checksum of its own tensors."""

import zlib
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import Tensor

from gepoc.errors import Damaged
from gepoc.models.tensors import Tensors, save_snapshot, snapshot, tensor_digest


def save_weights(path: Path, live: Tensors) -> None:
    weights_writer(path, live)()


def weights_writer(path: Path, live: Tensors) -> Callable[[], None]:
    """Copies them now, to be written when the result is called."""
    tensors = snapshot(live)

    def write() -> None:
        save_snapshot(path, tensors, _checksum(tensors))
        tensors.clear()

    return write


def load_weights(path: Path) -> dict[str, Tensor]:
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            checksum = (file.metadata() or {}).get("note")  # format 1 left it empty
    except (SafetensorError, FileNotFoundError):
        raise Damaged(f"{path} is missing or damaged") from None
    if checksum and checksum != (_checksum if len(checksum) == 8 else tensor_digest)(tensors):
        raise Damaged(f"{path} is damaged: it does not match its checksum")
    return tensors


def _checksum(tensors: Tensors) -> str:
    """CRC-32. Stored files may also hold a `tensor_digest`, which on a processor without SHA
    instructions takes as long as writing them."""
    value = 0
    for name, tensor in sorted(tensors.items()):
        value = zlib.crc32(tensor.numpy().data, zlib.crc32(name.encode(), value))
    return f"{value:08x}"
