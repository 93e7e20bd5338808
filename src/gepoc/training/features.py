"""The frozen layers' output, cached by content."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from gepoc.io.array_cache import ArrayCache, allocate
from gepoc.io.files import digest
from gepoc.models.network import Network
from gepoc.models.own_code import has_own_code
from gepoc.models.tensors import tensor_digest
from gepoc.training.device import versions
from gepoc.training.inputs import Inputs

# Raise it when the same layers come to give other output.
FEATURE_VERSION = 3
FEATURE_BATCH = 16


@torch.no_grad()
def frozen_features(
    network: Network, slices: np.ndarray, device: torch.device, cache_dir: Path
) -> np.ndarray:
    """The frozen stages' output for each slice, computed once for all folds and sweep sizes."""
    cache = ArrayCache(cache_dir / "features", FEATURE_VERSION)
    recipe = digest([_all_that_shapes_features(network), slices.shape[1:], device.type])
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


def _all_that_shapes_features(network: Network) -> list[object]:
    """Any argument may, such as a pooling that has no weights. So may an unsaved buffer."""
    saved = network.backbone.state_dict()
    unsaved = {name: each for name, each in network.backbone.named_buffers() if name not in saved}
    return [
        network.settings.model_dump(mode="json", exclude={"weights"}),
        network.code,
        network.seed if has_own_code(network.settings) else None,
        tensor_digest(network.state(frozen=True) | unsaved),
        [network.normalise.mean.tolist(), network.normalise.std.tolist()],
        [versions()[library] for library in ("torch", "torchvision", "timm")],
    ]
