"""What the trained layers are fed: slices, or the frozen layers' output for them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gepoc.training.device import free_memory

# The rest is left to the network, its optimiser and the activations.
SHARE_OF_FREE_GPU_MEMORY = 0.25


class Inputs:
    """Rows of uint16 slices or float32 features, served as float32 batches on the device.

    They live on the GPU when they fit, and otherwise stream from RAM or a memory map.
    """

    def __init__(self, rows: np.ndarray, device: torch.device) -> None:
        self.device = device
        # PyTorch cannot index uint16 on every device, so the same bits are held as int16.
        self._rows = torch.from_numpy(rows.view(np.int16) if rows.dtype == np.uint16 else rows)
        if rows.nbytes <= SHARE_OF_FREE_GPU_MEMORY * free_memory(device):
            self._rows = self._rows.to(device)

    def place(self, rows: np.ndarray) -> Tensor:
        """Row numbers, moved once to where the rows are, so that no step waits for a copy."""
        return torch.tensor(rows, device=self._rows.device)

    def __getitem__(self, rows: Tensor) -> Tensor:
        batch = self._rows[rows].to(self.device, non_blocking=True)
        if batch.dtype == torch.int16:
            return batch.view(torch.uint16).float().div_(np.iinfo(np.uint16).max)
        return batch

    def batches(self, rows: np.ndarray, size: int) -> Iterator[Tensor]:
        return (self[batch] for batch in self.place(rows).split(size))
