"""Brings a file's tensors to the network's names and shapes, as its library's own loader would."""

import re
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.vision_transformer import VisionTransformer, interpolate_embeddings

from gepoc.config.training import ModelSettings
from gepoc.models.backbones import TIMM_TARGET, timm_features

# Applied in turn, until the network has the name.
RENAMINGS = (
    (r"^_orig_mod\.", ""),  # torch.compile
    (r"^module\.", ""),  # DataParallel
    (r"^_orig_mod\.", ""),  # the two in the other order
    (r"(denselayer\d+\.(?:norm|conv))\.([12])\.", r"\1\2."),  # torchvision's DenseNet files
    (r"mlp\.linear_1\.", "mlp.0."),  # and those of its vision transformers
    (r"mlp\.linear_2\.", "mlp.3."),
)


def convert(
    offered: dict[str, Tensor], backbone: nn.Module, model: ModelSettings
) -> dict[str, Tensor]:
    """`offered` holds at least one tensor: given none, timm would download its own."""
    wanted = backbone.state_dict()
    offered = {_renamed(name, wanted): tensor for name, tensor in offered.items()}
    if (
        model.target == TIMM_TARGET
        and model.weights != "imagenet"
        and _lacks_features(offered, backbone)
    ):
        return offered | _by_timm(offered, model)
    if isinstance(backbone, VisionTransformer) and "encoder.pos_embedding" in offered:
        return interpolate_embeddings(backbone.image_size, backbone.patch_size, offered)
    return offered


def surplus_layers(offered: dict[str, Tensor], backbone: nn.Module) -> int:
    """How many more the file has within the network's parts, as ResNet-34 has beside ResNet-18.

    By number, since its names may be converted. One more may be a last layer that was taken out.
    """
    wanted = backbone.state_dict()
    parts = {name.partition(".")[0] for name in wanted}
    theirs = sum(
        tensor.ndim > 1 and _renamed(name, wanted).partition(".")[0] in parts
        for name, tensor in offered.items()
    )
    surplus = theirs - sum(tensor.ndim > 1 for tensor in wanted.values())
    return surplus if surplus > 1 else 0


def _renamed(name: str, wanted: dict[str, Tensor]) -> str:
    for pattern, replacement in RENAMINGS:
        if name not in wanted:
            name = re.sub(pattern, replacement, name)
    return name


def _lacks_features(offered: dict[str, Tensor], backbone: Any) -> bool:
    last = backbone.pretrained_cfg.get("classifier") or ()
    heads = [last] if isinstance(last, str) else last
    return any(
        name not in offered or offered[name].shape != tensor.shape
        for name, tensor in backbone.state_dict().items()
        if name.rpartition(".")[0] not in heads
    )


def _by_timm(offered: dict[str, Tensor], model: ModelSettings) -> dict[str, Tensor]:
    """What timm makes of them: it resamples position embeddings, and reads authors' own files."""

    def built(**source: object) -> dict[str, Tensor]:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(2**40)  # which no file was saved with
            return timm_features(model, **source)

    # Another number of classes than ours makes timm put up with missing layers.
    overlay = {"state_dict": dict(offered), "source": "timm", "num_classes": -1}
    with suppress(RuntimeError, LookupError, ValueError, AssertionError):  # another model's file
        filled = built(pretrained=True, pretrained_cfg_overlay=overlay)
        blank = built(pretrained=False)
        return {name: value for name, value in filled.items() if not value.equal(blank[name])}
    return {}
