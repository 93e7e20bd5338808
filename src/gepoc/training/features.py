"""The frozen layers' output, cached by content."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from gepoc.data.cache import Images
from gepoc.io.array_cache import ArrayCache, allocate
from gepoc.io.files import digest
from gepoc.models.network import Network
from gepoc.models.own_code import has_own_code
from gepoc.models.tensors import tensor_digest
from gepoc.training.device import versions
from gepoc.training.inputs import Inputs

# Raise it when the same layers come to give other output.
FEATURE_VERSION = 4
FEATURE_BATCH = 16


@torch.no_grad()
def frozen_features(
    network: Network, images: Images, device: torch.device, cache_dir: Path, *, keep: bool = True
) -> np.ndarray:
    """The frozen stages' output for each image, computed once for all folds and sweep sizes.

    Images are loaded a batch at a time, and only if their features are not known.
    """
    cache = ArrayCache(cache_dir / "features", FEATURE_VERSION)
    recipe = digest([_all_that_shapes_features(network), device.type])
    keys = [f"{recipe} {name}" for name in images.names()]
    network.eval()

    def compute(rows: list[int]) -> np.ndarray:
        # Always a full batch: kernels chosen by shape would round differently, and a result
        # would then depend on what the cache happened to hold.
        batch = Inputs(images[np.resize(rows, FEATURE_BATCH)], device)
        return network.run_frozen(batch[torch.arange(FEATURE_BATCH)]).cpu().numpy()

    def each_row() -> Iterator[tuple[int, np.ndarray]]:
        missing = []
        for row, key in enumerate(keys):
            if (known := cache.get(key)) is None:
                missing.append(row)
            else:
                yield row, known
        images.prepare(np.array(missing, int))
        starts = range(0, len(missing), FEATURE_BATCH)
        for start in tqdm(starts, "frozen layers", unit="batch", leave=False, disable=None):
            rows = missing[start : start + FEATURE_BATCH]
            for row, values in zip(rows, compute(rows), strict=False):
                if keep:
                    cache.put(keys[row], np.ascontiguousarray(values))
                yield row, values

    first = next(found := each_row())
    features = allocate((len(images), *first[1].shape), np.float32, cache_dir)
    for row, values in chain([first], found):
        features[row] = values
    return features


def _all_that_shapes_features(network: Network) -> list[object]:
    """Any argument may, such as a pooling that has no weights. So may an unsaved buffer."""
    saved, is_of_scans = network.backbone.state_dict(), hasattr(network.backbone, "scan_head")
    unsaved = {name: each for name, each in network.backbone.named_buffers() if name not in saved}
    return [
        # A scan's encoder is the same under every head.
        network.settings.model_dump(mode="json", exclude={"weights", *["pool"] * is_of_scans}),
        is_of_scans,
        network.code,
        network.seed if has_own_code(network.settings) else None,
        tensor_digest(network.state(frozen=True) | unsaved),
        [network.normalise.mean.tolist(), network.normalise.std.tolist()],
        [versions()[library] for library in ("torch", "torchvision", "timm")],
    ]
