"""Builds a network as its library would for these images and weights.

What that takes beyond the user's settings is added to them. A run stores it, so that the network
that it trained is the one that scores.
"""

from contextlib import suppress
from itertools import chain
from typing import Any

from torch import Tensor, nn

from gepoc.config.training import ModelSettings
from gepoc.data.preprocessing import Preprocessing
from gepoc.errors import GepocError
from gepoc.models.backbones import TIMM_TARGET, is_torchvision, seeded_backbone, torchvision_weights
from gepoc.models.network import Network
from gepoc.models.own_code import has_own_code
from gepoc.models.scans import pool_over_slices
from gepoc.models.stages import IMAGENET_MEAN, IMAGENET_STD
from gepoc.models.tensors import copy_into


def build_network(model: ModelSettings, classes: int, seed: int, inputs: Preprocessing) -> Network:
    """A network that takes these inputs. Its `settings` build it again, by `rebuild_network`."""
    model = _with_defaults(model, _torchvision_defaults(model))
    if has_own_code(model):
        _refuse_shared_layers(model, classes, seed)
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


def built_anew(network: Network, inputs: Preprocessing) -> Network:
    """Another network with the same weights."""
    new = rebuild_network(network.settings, network.classes, network.seed, inputs, check=True)
    copy_into(new.backbone.state_dict(), network.backbone.state_dict())
    return new


def _refuse_shared_layers(model: ModelSettings, classes: int, seed: int) -> None:
    """They would bring what they learnt in one fold or run into the next."""
    of_slices = model.model_copy(update={"pool": None})
    first, second = (seeded_backbone(of_slices, classes, seed) for _ in "12")
    places = {tensor.data_ptr() for tensor in _learning_tensors(first).values()}
    for name, tensor in _learning_tensors(second).items():
        if tensor.data_ptr() in places:
            raise GepocError(
                f"{model.target} gives the same {name} each time it is called, so training would "
                "carry over to other folds. Make its layers within the call, or copy.deepcopy them"
            )


def _learning_tensors(backbone: nn.Module) -> dict[str, Tensor]:
    tensors = chain(backbone.named_parameters(), backbone.named_buffers())
    return {
        name: tensor
        for name, tensor in tensors
        if (tensor.requires_grad or name.endswith("running_mean"))
        and not nn.parameter.is_lazy(tensor)
        and tensor.numel()
    }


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
