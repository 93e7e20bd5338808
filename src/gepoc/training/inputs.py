"""What the trained layers are fed: slices, or the frozen layers' output for them."""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from gepoc.io.array_cache import ArrayCache, allocate
from gepoc.io.files import digest
from gepoc.models.network import Network
from gepoc.models.tensors import tensor_digest

# The rest is left to the network, its optimiser and the activations.
SHARE_OF_FREE_GPU_MEMORY = 0.25
FEATURE_BATCH = 16


class Inputs:
    """Rows of uint16 slices or float32 features, served as float32 batches on the device.

    They live on the GPU when they fit, and otherwise stream from RAM or a memory map.
    """

    def __init__(self, rows: np.ndarray, device: torch.device) -> None:
        self.device = device
        # PyTorch cannot index uint16 on every device, so the same bits are held as int16.
        self._rows = torch.from_numpy(rows.view(np.int16) if rows.dtype == np.uint16 else rows)
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            if rows.nbytes <= SHARE_OF_FREE_GPU_MEMORY * free:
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

    @torch.no_grad()
    def map(self, function: Callable[[Tensor], Tensor], rows: np.ndarray, size: int) -> Tensor:
        return torch.cat([function(batch) for batch in self.batches(rows, size)])


@torch.no_grad()
def frozen_features(
    network: Network, slices: np.ndarray, device: torch.device, cache_dir: Path
) -> np.ndarray:
    """The frozen stages' output for each slice, computed once for all folds and sweep sizes."""
    cache = ArrayCache(cache_dir / "features")
    recipe = digest(
        [
            tensor_digest(network.state(frozen=True)),
            [stage.name for stage in network.frozen_stages],
            repr(list(network.backbone.children())[:-1]),
            [network.normalise.mean.tolist(), network.normalise.std.tolist()],
            [slices.shape[1:], device.type, torch.__version__],
        ]
    )
    keys = [hashlib.sha256(recipe.encode() + image.tobytes()).hexdigest() for image in slices]
    network.eval()

    def compute(rows: list[int]) -> np.ndarray:
        # Always a full batch: kernels chosen by shape would round differently, and a result
        # would then depend on what the cache happened to hold.
        images = Inputs(slices[np.resize(rows, FEATURE_BATCH)], device)
        return network.run_frozen(images[torch.arange(FEATURE_BATCH)]).cpu().numpy()

    features = allocate((len(slices), *compute([0]).shape[1:]), np.float32, cache_dir)
    missing = []
    for row, key in enumerate(keys):
        if (known := cache.get(key)) is None:
            missing.append(row)
        else:
            features[row] = known
    starts = range(0, len(missing), FEATURE_BATCH)
    for start in tqdm(starts, "frozen layers", unit="batch", leave=False, disable=None):
        rows = missing[start : start + FEATURE_BATCH]
        for row, values in zip(rows, compute(rows), strict=False):
            features[row] = values
            cache.put(keys[row], features[row])
    return features
