"""Builds a network as its library would for these images and weights.

What that takes beyond the user's settings is added to them. A run stores it, so that the network
that it trained is the one that scores.
"""

from contextlib import suppress
from typing import Any

from gepoc.config.training import ModelSettings
from gepoc.data.preprocessing import Preprocessing
from gepoc.errors import GepocError
from gepoc.models.backbones import TIMM_TARGET, is_torchvision, torchvision_weights
from gepoc.models.network import Network
from gepoc.models.scans import pool_over_slices
from gepoc.models.stages import IMAGENET_MEAN, IMAGENET_STD


def build_network(model: ModelSettings, classes: int, seed: int, inputs: Preprocessing) -> Network:
    """A network that takes these inputs. Its `settings` build it again, by `rebuild_network`."""
    model = _with_defaults(model, _torchvision_defaults(model))
    try:
        return rebuild_network(model, classes, seed, inputs, check=True)
    except GepocError:
        # Only now: a network that takes several sizes keeps the layers that it was pretrained with.
        if (sized := _with_defaults(model, _size_option(model, inputs.size))) != model:
            with suppress(GepocError):
                return build_network(sized, classes, seed, inputs)
        raise


def rebuild_network(
    model: ModelSettings, classes: int, seed: int, inputs: Preprocessing, *, check: bool = False
) -> Network:
    of_slices = {"pool": None, "freeze": "none"} if inputs.by_scan else {}
    network = Network(model.model_copy(update=of_slices), classes, seed)
    if check:
        network.check_fits(inputs.input_channels, inputs.size)
    if inputs.by_scan:
        pool_over_slices(network, model, inputs.size)
    return network


def _with_defaults(model: ModelSettings, defaults: dict[str, Any]) -> ModelSettings:
    return ModelSettings.model_validate(defaults | model.model_dump(exclude_defaults=True))


def _size_option(model: ModelSettings, size: int) -> dict[str, Any]:
    if model.target == TIMM_TARGET:
        return {"img_size": size}
    return {"image_size": size} if is_torchvision(model) and model.title[:4] == "vit_" else {}


def _torchvision_defaults(model: ModelSettings) -> dict[str, Any]:
    """What torchvision's own builders and transforms do for its pretrained weights."""
    if not is_torchvision(model):
        return {}
    is_pretrained, defaults = model.weights != "none", dict[str, Any]()
    if model.title.lower() in ("googlenet", "inception_v3", "inception3"):
        defaults["aux_logits"] = False  # the loss has no use for auxiliary heads
        if is_pretrained and "transform_input" not in model.options:
            defaults |= {"transform_input": True, "init_weights": False}
    if is_pretrained and (weights := torchvision_weights(model)):
        statistics = tuple(weights.transforms().mean), tuple(weights.transforms().std)
        if statistics != (IMAGENET_MEAN, IMAGENET_STD):
            defaults["_normalise_"] = statistics
    return defaults
