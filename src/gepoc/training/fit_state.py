"""What a fit holds on the device besides the weights."""

import torch
from torch import Tensor

from gepoc.config.training import TrainSettings
from gepoc.models.network import Network
from gepoc.models.tensors import Tensors


class FitState:
    """Three times the size of the trained weights, so it lasts only as long as its fit."""

    def __init__(self, network: Network, settings: TrainSettings, device: torch.device) -> None:
        self._network = network
        self.best = {name: tensor.clone() for name, tensor in network.state(frozen=False).items()}
        self.loss_sum = torch.zeros((), device=device)
        self.optimiser, self._moments = _adam(network, settings)

    def live(self) -> Tensors:
        """All that a checkpoint holds."""
        now = self._network.state(frozen=False)
        groups = {"now": now, "best": self.best, "adam": self._moments}
        return {"loss_sum": self.loss_sum} | {
            f"{kind}/{name}": tensor
            for kind, tensors in groups.items()
            for name, tensor in tensors.items()
        }


def _adam(network: Network, settings: TrainSettings) -> tuple[torch.optim.Adam, dict[str, Tensor]]:
    """Fused Adam with its state made up front, so that a checkpoint can be restored into it."""
    trained = {name: p for name, p in network.backbone.named_parameters() if p.requires_grad}
    optimiser = torch.optim.Adam(
        trained.values(), settings.learning_rate, weight_decay=settings.weight_decay, fused=True
    )
    moments: dict[str, Tensor] = {}
    for name, parameter in trained.items():
        optimiser.state[parameter] = state = {
            "step": torch.zeros((), device=parameter.device),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }
        moments |= {f"{name}/{kind}": tensor for kind, tensor in state.items()}
    return optimiser, moments
