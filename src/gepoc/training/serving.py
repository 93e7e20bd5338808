"""Brings a cohort to a network, in the form that costs least, and scores its samples."""

from copy import copy
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gepoc.config.training import TrainSettings
from gepoc.data.cache import Images
from gepoc.data.cohort.cohort import Cohort
from gepoc.models.network import Network, to_probabilities
from gepoc.models.scans import explain
from gepoc.training.background import backgrounds
from gepoc.training.batches import ArrayBatches, Batches
from gepoc.training.features import FrozenFeatures
from gepoc.training.inputs import Inputs
from gepoc.training.scan_batches import ScanBatches


class Scored(NamedTuple):
    probabilities: np.ndarray
    # What each slice of the scans, in turn, adds to each logit. Empty where slices are classified.
    evidence: np.ndarray


class Served:
    """`network` is on the device. Its trained layers may change; its frozen ones may not."""

    def __init__(
        self,
        network: Network,
        cohort: Cohort,
        settings: TrainSettings,
        device: torch.device,
        cache_dir: Path,
        *,
        keep_features: bool = True,
    ) -> None:
        self._network, self._device, self._by_scan = network, device, cohort.preprocessing.by_scan
        self._settings, self._cache_dir = settings, cache_dir
        self._frozen = FrozenFeatures(network, device, cache_dir, keep_features)
        # Maps from inside an encoder would be too large to keep for every slice of every scan.
        is_worth_it = len(network.trained_stages) == 1 if self._by_scan else network.frozen_stages
        self.from_features = bool(is_worth_it) and not settings.augment
        self._load(cohort)

    def with_cohort(self, cohort: Cohort) -> Self:
        """For other samples of the same kind, without fingerprinting the frozen layers again."""
        other = copy(self)
        other._load(cohort)
        return other

    def _load(self, cohort: Cohort) -> None:
        settings, device = self._settings, self._device
        self.images = Images(cohort, self._cache_dir)
        everything, outside = np.arange(len(self.images)), backgrounds(cohort, settings)
        if self.from_features:
            kept = self._frozen.of(self.images)
        else:
            self.images.prepare(everything)
            kept = self.images[everything[:0] if self._by_scan else everything]
        self._inputs = Inputs(kept, device)
        self.batches: Batches = ArrayBatches(self._inputs, cohort.labels, settings, outside)
        if self._by_scan:
            self.batches = ScanBatches(
                self._features if self.from_features else self.on_device,
                cohort.samples.sizes,
                cohort.labels,
                settings,
                device,
                are_features=self.from_features,
                backgrounds=outside,
            )

    def on_device(self, numbers: np.ndarray) -> Tensor:
        """These images, from the slice cache."""
        return Inputs(self.images[numbers], self._device)[torch.arange(len(numbers))]

    @torch.no_grad()
    def score(self, rows: np.ndarray) -> Scored:
        """In full precision, as the ONNX export computes it."""
        network = self._network.eval()
        logits = [torch.empty(0, network.classes, device=self._device)]
        evidence = logits.copy()
        for batch in self.batches.in_order(rows) if len(rows) else ():
            features = batch if self.from_features else network.run_frozen(batch)
            if self._by_scan:
                own, by_slice = explain(network, features)
                evidence += by_slice
            logits.append(own if self._by_scan else network.run_trained(features))
        return Scored(to_probabilities(torch.cat(logits)), torch.cat(evidence).cpu().numpy())

    def _features(self, numbers: np.ndarray) -> Tensor:
        return self._inputs[self._inputs.place(numbers)]
