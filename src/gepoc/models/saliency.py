"""Grad-CAM (Selvaraju et al. 2017) on a network's last feature map."""

import numpy as np
import torch
from torch import Tensor, nn

from gepoc.models.network import Network


def grad_cam(network: Network, images: Tensor, classes: np.ndarray) -> np.ndarray:
    """For each image, a coarse map in [0, 1] of what speaks for its class of `classes`.

    The maps are empty for a network with no stack of convolutions, such as a transformer, and
    for a recurrent one, whose gradients cuDNN gives only in training.
    """
    leaves = [module for module in network.backbone.modules() if not list(module.children())]
    is_recurrent = any(isinstance(module, nn.RNNBase) for module in leaves)
    if is_recurrent or sum(isinstance(module, nn.Conv2d) for module in leaves) < 2:
        return np.empty((len(images), 0, 0), np.float32)
    latest: list[Tensor] = []

    def keep_feature_map(_module: nn.Module, _inputs: object, output: object) -> None:
        if (
            isinstance(output, Tensor)
            and output.ndim == 4
            and output.shape[2] == output.shape[3] > 1
        ):
            latest[:] = [output]

    hooks = [module.register_forward_hook(keep_feature_map) for module in leaves]
    try:
        # The input asks for gradients, as frozen layers do not.
        logits = network.eval()(images.detach().requires_grad_())
    finally:
        for hook in hooks:
            hook.remove()
    if not latest:
        return np.empty((len(images), 0, 0), np.float32)
    (maps,) = latest
    # Against the other classes: with two, what raises both logits explains nothing.
    margin = logits[range(len(logits)), classes.tolist()] - logits.mean(1)
    (gradients,) = torch.autograd.grad(margin.sum(), maps)
    heat = (gradients.mean((2, 3), keepdim=True) * maps.detach()).sum(1).relu()
    return (heat / heat.amax((1, 2), keepdim=True).clamp(min=1e-12)).cpu().numpy()
