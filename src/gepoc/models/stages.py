"""Cuts a backbone into named stages, so that the first ones can be frozen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.models import AlexNet

from gepoc.models.dense import run_dense

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Stage:
    name: str
    run: Callable[[Any], Any]  # of a batch, or of the `Bags` of scans
    modules: Sequence[nn.Module]


class Normalise(nn.Module):
    """From one or three channels in [0, 1] to the three that the backbone was pretrained on."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, statistics: Sequence[Sequence[float]] | None) -> None:
        super().__init__()
        pretraining = getattr(backbone, "pretrained_cfg", {})  # timm's models carry their own
        usual = pretraining.get("mean", IMAGENET_MEAN), pretraining.get("std", IMAGENET_STD)
        for name, values in zip(("mean", "std"), statistics or usual, strict=True):
            self.register_buffer(name, torch.tensor(values).view(1, -1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.std).to(memory_format=torch.channels_last)


def cut_into_stages(backbone: nn.Module, normalise: Normalise, freezing: bool) -> list[Stage]:
    """Stages that, run in order on images in [0, 1], give the backbone's logits."""
    if type(backbone) is AlexNet:
        return _alexnet(backbone, normalise)
    if freezing and _is_timms_and_ends_in_linear(backbone):
        return _timm(backbone, normalise)
    # Not named_children(), which skips a layer's second use, such as that of a shared ReLU.
    parts: Any = backbone._modules if type(backbone) is nn.Sequential else {"all": backbone}
    (first_name, first), *others = parts.items()
    return [
        Stage(first_name, lambda images: first(normalise(images)), [first]),
        *(Stage(name, module, [module]) for name, module in others),
    ]


def _is_timms_and_ends_in_linear(backbone: Any) -> bool:
    is_timms = hasattr(backbone, "forward_head") and hasattr(backbone, "get_classifier")
    return is_timms and isinstance(backbone.get_classifier(), nn.Linear)


def _timm(backbone: Any, normalise: Normalise) -> list[Stage]:
    """Everything up to the pooled features, then the last linear layer."""
    head = backbone.get_classifier()

    def features(images: Tensor) -> Tensor:
        maps = backbone.forward_features(normalise(images))
        return backbone.forward_head(maps, pre_logits=True)

    return [Stage("features", features, [backbone]), Stage("head", head, [head])]


def _alexnet(net: AlexNet, normalise: Normalise) -> list[Stage]:
    """torchvision's AlexNet on its own parameters: the same function, with less arithmetic."""
    layers, dense = net.features, net.classifier

    def convolution(name: str, conv: nn.Conv2d, *after: nn.Module) -> Stage:
        return Stage(name, nn.Sequential(conv, *after), [conv])

    def conv1(images: Tensor) -> Tensor:
        if images.shape[1] == 1:
            return layers[1](layers[2](_grey_convolution(layers[0], normalise, images)))
        return layers[1](layers[2](layers[0](normalise(images))))

    def fc6(maps: Tensor) -> Tensor:
        # At the usual sizes the maps are 6x6 already, and the adaptive pool would only copy.
        maps = maps if maps.shape[-2:] == (6, 6) else net.avgpool(maps)
        return dense[2](run_dense(dense[1], dense[0](maps.flatten(1))))

    def fc7(values: Tensor) -> Tensor:
        return dense[5](run_dense(dense[4], dense[3](values)))

    # Max-pooling commutes with ReLU, and pooling first leaves ReLU a quarter of the work.
    return [
        Stage("conv1", conv1, [layers[0]]),
        convolution("conv2", layers[3], layers[5], layers[4]),
        convolution("conv3", layers[6], layers[7]),
        convolution("conv4", layers[8], layers[9]),
        convolution("conv5", layers[10], layers[12], layers[11]),
        Stage("fc6", fc6, dense[:3]),
        Stage("fc7", fc7, dense[3:6]),
        Stage("head", dense[6], [dense[6]]),
    ]


def _grey_convolution(conv: nn.Conv2d, normalise: Normalise, grey: Tensor) -> Tensor:
    """`conv(normalise(grey))` at a third of the cost.

    Each normalised channel is `scale * centred + offset`, so the scales fold into one filter.
    The offsets give one map for the whole batch, constant but for the zero-padded border.
    """
    centre = normalise.mean.mean()
    scale, offset = 1 / normalise.std, (centre - normalise.mean) / normalise.std

    def convolve(image: Tensor, factor: Tensor, bias: Tensor | None) -> Tensor:
        weight = (conv.weight * factor).sum(1, keepdim=True)
        image = image.to(memory_format=torch.channels_last)
        return F.conv2d(image, weight, bias, conv.stride, conv.padding)

    maps = convolve(grey - centre, scale, None)
    border = convolve(torch.ones_like(grey[:1]), offset, conv.bias)
    # With the axes in memory's order, the border's gradient is summed many times as fast.
    return (maps.movedim(1, -1) + border.movedim(1, -1)).movedim(-1, 1)
