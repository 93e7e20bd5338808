"""The frozen layers' output, cached by content."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from gepoc.io.array_cache import ArrayCache, allocate
from gepoc.io.files import digest
from gepoc.models.network import Network
from gepoc.models.tensors import tensor_digest
from gepoc.training.inputs import Inputs

# Raise it when the same layers come to give other output.
FEATURE_VERSION = 2
FEATURE_BATCH = 16


@torch.no_grad()
def frozen_features(
    network: Network, slices: np.ndarray, device: torch.device, cache_dir: Path
) -> np.ndarray:
    """The frozen stages' output for each slice, computed once for all folds and sweep sizes."""
    cache = ArrayCache(cache_dir / "features", FEATURE_VERSION)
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
