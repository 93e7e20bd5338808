"""The frozen layers' output, cached by content."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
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
FEATURE_VERSION = 6
FEATURE_BATCH = 16


@dataclass(frozen=True)
class FrozenFeatures:
    """The frozen stages' output, computed once for all folds and sweep sizes."""

    network: Network
    device: torch.device
    cache_dir: Path
    keep: bool

    @torch.no_grad()
    def of(self, images: Images) -> np.ndarray:
        """They are loaded a batch at a time, and only if their features are not known."""
        first = next(found := self._each_row(images))
        features = allocate((len(images), *first[1].shape), np.float32, self.cache_dir)
        for row, values in chain([first], found):
            features[row] = values
        return features

    @cached_property
    def _recipe(self) -> str:
        return digest([_all_that_shapes_features(self.network), self.device.type])

    def _each_row(self, images: Images) -> Iterator[tuple[int, np.ndarray]]:
        cache = ArrayCache(self.cache_dir / "features", FEATURE_VERSION)
        keys, missing = [f"{self._recipe} {name}" for name in images.names()], []
        for row, key in enumerate(keys):
            if (known := cache.get(key)) is None:
                missing.append(row)
            else:
                yield row, known
        images.prepare(np.array(missing, int))
        starts = range(0, len(missing), FEATURE_BATCH)
        for start in tqdm(starts, "frozen layers", unit="batch", leave=False, disable=None):
            rows = missing[start : start + FEATURE_BATCH]
            for row, values in zip(rows, self._compute(images, rows), strict=False):
                if self.keep:
                    cache.put(keys[row], np.ascontiguousarray(values))
                yield row, values

    def _compute(self, images: Images, rows: list[int]) -> np.ndarray:
        # Always a full batch: kernels chosen by shape would round differently, and a result
        # would then depend on what the cache happened to hold.
        batch = Inputs(images[np.resize(rows, FEATURE_BATCH)], self.device)
        return self.network.eval().run_frozen(batch[torch.arange(FEATURE_BATCH)]).cpu().numpy()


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
