"""Serves samples to the trainer, a batch at a time, on the device."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from gepoc.config.training import TrainSettings
from gepoc.training.augment import draw_transforms, warp
from gepoc.training.inputs import Inputs


class Batches(Protocol):
    """`rows` are numbers of samples."""

    def steps(self, rows: np.ndarray) -> int:
        """How many batches an epoch has."""

    def epoch(self, rows: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[Any, Tensor]]:
        """Inputs and labels to train on. All randomness is drawn from `rng` before it returns."""

    def in_order(self, rows: np.ndarray) -> Iterator[Any]:
        """Inputs to test on."""

    def labels(self, rows: np.ndarray) -> Tensor: ...


class ArrayBatches:
    """Samples of one shape: images, or the frozen layers' output for them."""

    def __init__(
        self,
        inputs: Inputs,
        labels: np.ndarray,
        settings: TrainSettings,
        backgrounds: np.ndarray | None = None,
    ) -> None:
        """`backgrounds` holds what lies outside each image, in each channel; None is black."""
        self._inputs, self._labels, self._settings = inputs, labels, settings
        self._backgrounds = backgrounds

    def steps(self, rows: np.ndarray) -> int:
        return math.ceil(len(rows) / self._settings.batch_size)

    def epoch(self, rows: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        rows = rng.permutation(rows)
        transforms = draw_transforms(len(rows), self._settings.augmentation, rng)
        columns = [
            self._inputs.place(rows),
            self.labels(rows),
            torch.tensor(transforms, device=self._inputs.device),
        ]
        if self._backgrounds is not None:
            columns.append(torch.tensor(self._backgrounds[rows], device=self._inputs.device))
        # Batches of near-equal size: a last one of two slices would count as much as a full one.
        return map(self._batch, *(column.tensor_split(self.steps(rows)) for column in columns))

    def in_order(self, rows: np.ndarray) -> Iterator[Tensor]:
        return self._inputs.batches(rows, self._settings.test_batch_size)

    def labels(self, rows: np.ndarray) -> Tensor:
        return torch.tensor(self._labels[rows], device=self._inputs.device)

    def _batch(self, rows: Tensor, labels: Tensor, *warping: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self._inputs[rows]
        return warp(inputs, *warping) if self._settings.augment else inputs, labels
