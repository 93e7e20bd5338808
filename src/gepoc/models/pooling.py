"""The head that classifies scans: it pools their slices' features, and says which slices count."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

# A step of Adam moves each weight by about the learning rate. So that a new head learns at a rate
# that suits a pretrained encoder, a step moves a logit by up to this many times that.
GAIN = 2000
# The running statistics rest on about this many of the latest batches.
MEMORY = 20


class Standardise(nn.Module):
    """Centres each feature, and gives them all one scale, by running statistics.

    Batch normalisation would need large batches, and would blow up features that hardly vary.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.mean, self.square = nn.Buffer(torch.zeros(features)), nn.Buffer(torch.ones(features))
        self.batches = nn.Buffer(torch.zeros(()))

    @torch.no_grad()
    def learn(self, values: Tensor) -> None:
        if self.training:
            weight = 1 / self.batches.add_(1).clamp(max=MEMORY)
            self.mean.lerp_(values.mean(0), weight)
            self.square.lerp_(values.square().mean(0), weight)

    def forward(self, values: Tensor) -> Tensor:
        # The floor is for a first batch of one scan, which has no variance.
        variance = (self.square - self.mean.square()).mean().clamp(min=1e-6 * self.square.mean())
        return (values - self.mean) * (variance + 1e-20).rsqrt()


class ScanHead(nn.Module):
    """A linear classifier of pooled features."""

    def __init__(self, pool: str, features: int, classes: int) -> None:
        super().__init__()
        self.pool = pool
        self.pooled = Standardise(features)
        self.weight = nn.Parameter(torch.zeros(features, classes))
        self.bias = nn.Parameter(torch.zeros(classes))
        if pool == "attention":  # which starts as the mean
            self.slices = Standardise(features)
            self.query = nn.Parameter(torch.zeros(features))

    def forward(self, scans: Sequence[Tensor]) -> Tensor:
        """Each scan has a row of features for each slice."""
        # Scans differ by less than half precision can hold, and the head costs next to nothing.
        with torch.autocast("cuda" if self.bias.is_cuda else "cpu", enabled=False):
            if self.pool == "attention" and self.training:
                self.slices.learn(torch.cat(list(scans)))
            pooled = torch.stack([self._pool(scan) for scan in scans])
            self.pooled.learn(pooled)
            return self._classify(pooled) + self.bias

    def evidence(self, scan: Tensor) -> Tensor:
        """What each of a scan's slices adds to each logit. With the bias, they sum to it."""
        if self.pool == "max":
            is_highest = (scan == scan.amax(0)).float()
            shares = is_highest / is_highest.sum(0)
        else:
            shares = self._attention(scan)[:, None]
        return self._classify(scan, shares)

    def _pool(self, scan: Tensor) -> Tensor:
        return scan.amax(0) if self.pool == "max" else self._attention(scan) @ scan

    def _attention(self, scan: Tensor) -> Tensor:
        if self.pool == "mean":
            return torch.ones_like(scan[:, 0]).softmax(0)
        return (self.slices(scan) @ self.query * (GAIN / len(self.query))).softmax(0)

    def _classify(self, features: Tensor, shares: Tensor | float = 1.0) -> Tensor:
        return (shares * self.pooled(features)) @ self.weight * (GAIN / len(self.weight))
