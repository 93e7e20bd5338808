"""What a fit minimises."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


class Objective(Protocol):
    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Summed over the batch."""

    def validate(self, logits: Tensor, labels: Tensor) -> dict[str, float]:
        """Figures of the whole validation part. The lowest `loss` picks the epoch."""


class CrossEntropy:
    def __init__(
        self, training_labels: np.ndarray, classes: int, balanced: bool, device: torch.device
    ) -> None:
        counts = np.bincount(training_labels, minlength=classes).clip(min=1)
        # They average 1 over the training samples, so that losses keep their usual scale.
        weights = len(training_labels) / (classes * counts) if balanced else np.ones(classes)
        self._class_weights = torch.tensor(weights, dtype=torch.float32, device=device)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, self._class_weights, reduction="sum")

    def validate(self, logits: Tensor, labels: Tensor) -> dict[str, float]:
        return {
            "loss": F.cross_entropy(logits, labels, self._class_weights).item(),
            "accuracy": (logits.argmax(1) == labels).float().mean().item(),
        }
