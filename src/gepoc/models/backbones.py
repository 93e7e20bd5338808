"""The `_target_` functions of the bundled model configs, and calling any such function."""

import sys
import warnings
from collections import OrderedDict
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import WeightsEnum, get_model_weights

from gepoc.config.training import ModelSettings
from gepoc.errors import GepocError
from gepoc.models.own_code import has_own_code
from gepoc.models.reuse import reused

TIMM_TARGET = f"{__name__}.timm_backbone"


def is_torchvision(model: ModelSettings) -> bool:
    return model.target.startswith("torchvision.models.")


def torchvision_weights(model: ModelSettings) -> WeightsEnum | None:
    """What `model.weights=imagenet` stands for, if the model is torchvision's and has any."""
    with suppress(ValueError, KeyError):
        return get_model_weights(model.title)["IMAGENET1K_V1"] if is_torchvision(model) else None
    return None


def seeded_backbone(model: ModelSettings, classes: int, seed: int) -> nn.Module:
    def build() -> nn.Module:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return build_backbone(model, classes)

    if has_own_code(model):  # a copy's hooks and closures would still refer to the original
        return build()
    return reused(repr((model.target, model.options, classes, seed)), build)


def build_backbone(model: ModelSettings, classes: int) -> nn.Module:
    # A user's own module may lie in the working folder, as with `python -m`.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    module, _, function = model.target.rpartition(".")
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The default weight initialization", FutureWarning)
            build = getattr(import_module(module), function)
            backbone = build(num_classes=classes, **model.options)
    except (
        ImportError,
        AttributeError,
        TypeError,
        ValueError,
        RuntimeError,
        AssertionError,
    ) as error:
        raise GepocError(f"cannot build the model {model.target}: {error}") from error
    if not isinstance(backbone, nn.Module):
        raise GepocError(f"{model.target} must return a torch.nn.Module")
    return backbone


def timm_backbone(num_classes: int, name: str, **options: Any) -> nn.Module:
    import timm  # slow to import, and most runs do not need it

    return timm.create_model(name, pretrained=False, num_classes=num_classes, **options)


def timm_features(model: ModelSettings, **source: Any) -> dict[str, Tensor]:
    """Its tensors without a last layer, which timm would replace with an unseeded one."""
    import timm

    options = model.model_copy(update={"pool": None}).options
    return timm.create_model(options.pop("name"), num_classes=0, **options | source).state_dict()


def small_cnn(num_classes: int, size: int, widths: list[int], dropout: float) -> nn.Module:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    channels = 3
    for number, width in enumerate(widths, 1):
        layers[f"block{number}"] = nn.Sequential(
            nn.Conv2d(channels, width, 3, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            nn.MaxPool2d(2),
        )
        channels, size = width, size // 2
    layers["head"] = nn.Sequential(
        nn.Flatten(), nn.Dropout(dropout), nn.Linear(channels * size * size, num_classes)
    )
    return nn.Sequential(layers)
