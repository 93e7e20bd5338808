"""Serves whole scans to the trainer: all their slices to test on, and a sample to train on."""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from gepoc.config.training import TrainSettings
from gepoc.models.scans import Bags
from gepoc.training.augment import draw_transforms, warp

# Images that are encoded at once in testing.
CHUNK = 16


class ScanBatches:
    def __init__(
        self,
        fetch: Callable[[np.ndarray], Tensor],
        sizes: np.ndarray,
        labels: np.ndarray,
        settings: TrainSettings,
        device: torch.device,
        *,
        are_features: bool,
        backgrounds: np.ndarray | None = None,
    ) -> None:
        """`fetch` gives slices by their number, counted through all scans in turn."""
        self._fetch, self._sizes, self._starts = fetch, sizes, np.cumsum(sizes) - sizes
        self._labels, self._settings, self._device = labels, settings, device
        self._are_features, self._backgrounds = are_features, backgrounds

    def steps(self, rows: np.ndarray) -> int:
        return math.ceil(len(rows) / self._settings.batch_size)

    def epoch(self, rows: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[Bags, Tensor]]:
        batches = np.array_split(rng.permutation(rows), self.steps(rows))
        if self._are_features:  # which are small enough to take them all
            return ((self._whole(scans), self.labels(scans)) for scans in batches)
        bags = [self._sampled(scans, rng) for scans in batches]
        return zip(bags, map(self.labels, batches), strict=True)

    def in_order(self, rows: np.ndarray) -> Iterator[Bags]:
        return map(self._whole, np.array_split(rows, self.steps(rows)))

    def labels(self, rows: np.ndarray) -> Tensor:
        return torch.tensor(self._labels[rows], device=self._device)

    def slices_of(self, scan: int) -> np.ndarray:
        return self._starts[scan] + np.arange(self._sizes[scan])

    def _whole(self, scans: np.ndarray) -> Bags:
        numbers = np.concatenate(list(map(self.slices_of, scans)))
        ends = [] if self._are_features else range(CHUNK, len(numbers), CHUNK)
        return Bags(map(self._fetch, np.split(numbers, ends)), self._sizes[scans].tolist())

    def _sampled(self, scans: np.ndarray, rng: np.random.Generator) -> Bags:
        """One slice from each of equal stretches, so that a sample reaches all of a scan."""
        counts = self._sizes[scans].clip(max=self._settings.slices_per_scan).tolist()
        numbers = np.array(
            [
                rng.choice(stretch)
                for scan, count in zip(scans, counts, strict=True)
                for stretch in np.array_split(self.slices_of(scan), count)
            ]
        )
        transforms = draw_transforms(len(numbers), self._settings.augmentation, rng)

        def images() -> Iterator[Tensor]:
            warping = [transforms]
            if self._backgrounds is not None:
                warping.append(self._backgrounds[numbers])
            placed = (torch.tensor(each, device=self._device) for each in warping)
            plain = self._fetch(numbers)
            yield warp(plain, *placed) if self._settings.augment else plain

        return Bags(images(), counts)
