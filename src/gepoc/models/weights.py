"""Finds the starting weights, and says which layers they cover."""

import http.client
import pickle
import socket
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from torchvision.models import WeightsEnum

from gepoc.config.training import ModelSettings
from gepoc.errors import GepocError
from gepoc.io.files import digest
from gepoc.models.backbones import TIMM_TARGET, timm_features, torchvision_weights
from gepoc.models.conversions import convert, surplus_layers
from gepoc.models.network import Network
from gepoc.models.starting_weights import StartingWeights
from gepoc.models.tensors import copy_into, tensor_digest

DOWNLOAD_TIMEOUT_SECONDS = 30


class WeightsUnreachable(GepocError):
    """The pretrained weights are neither cached nor downloadable."""


def load_starting_weights(network: Network, model: ModelSettings) -> StartingWeights:
    """Copy into `network` every tensor of the configured weights that fits it."""
    if model.weights == "none":
        source, offered = "none", {}
    elif model.weights == "imagenet":
        source, offered = "imagenet", _download(model)
    else:
        source, offered = "file", _read(Path(model.weights).expanduser())
    surplus = surplus_layers(offered, network.backbone) if source == "file" else 0
    if offered:
        offered = convert(offered, network.backbone, model)

    fitting = {
        name: tensor
        for name, tensor in network.backbone.state_dict().items()
        if name in offered and offered[name].shape == tensor.shape
    }
    copy_into(fitting, offered)
    parameters = [name for name, _ in network.backbone.named_parameters()]
    layers = dict.fromkeys(map(_layer, parameters))
    statistics = [name for name in network.backbone.state_dict() if name.endswith("running_var")]
    incomplete = {_layer(name) for name in parameters + statistics if name not in fitting}
    loaded = [layer for layer in layers if layer not in incomplete]
    if source != "none" and not loaded:
        raise GepocError(
            f"model.weights={model.weights} matches no layer of {model.title}: it has "
            f"{', '.join(list(offered)[:2]) or 'no tensors'}, and the model needs "
            f"{', '.join(parameters[:2])} and so on"
        )
    random = [layer for layer in layers if layer in incomplete]
    frozen = list(dict.fromkeys(map(_layer, network.state(frozen=True))))
    has_new_head = random[-1:] == list(layers)[-1:]
    return StartingWeights(
        source, tensor_digest(fitting), loaded, random, frozen, has_new_head, surplus
    )


def fingerprints(network: Network, weights: StartingWeights) -> dict[str, str]:
    """What a run's identity holds of its untrained network."""
    shapes = {name: list(tensor.shape) for name, tensor in network.backbone.state_dict().items()}
    return {
        "code": network.code,
        "layers": digest(shapes),
        "starting weights": digest([weights.digest, tensor_digest(network.state(frozen=True))]),
    }


def _layer(tensor_name: str) -> str:
    return tensor_name.rpartition(".")[0] or tensor_name


def _read(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise GepocError(f"model.weights: there is no file {path}. Give a file, imagenet or none")
    try:
        if path.suffix.lower() == ".safetensors":
            content: Any = load_file(path)
        else:
            content = torch.load(path, map_location="cpu", weights_only=True)
        nested = [key for key in ("state_dict", "model_state_dict", "model") if key in content]
        tensors = (content[nested[0]] if nested else content).items()
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        LookupError,
        AttributeError,
        TypeError,
    ) as error:
        raise GepocError(
            f"model.weights: {path} is damaged, or holds more than tensors. "
            "Save it with torch.save(model.state_dict(), ...) or as .safetensors"
        ) from error
    return {name: tensor for name, tensor in tensors if isinstance(tensor, Tensor)}


def _download(model: ModelSettings) -> dict[str, Tensor]:
    if model.target == TIMM_TARGET:
        return _from_timm(model)
    if weights := torchvision_weights(model):
        return _from_torchvision(weights)
    raise GepocError(f"{model.target} has no ImageNet weights; set model.weights to a file or none")


def _from_torchvision(weights: WeightsEnum) -> dict[str, Tensor]:
    # torch.hub sets no timeout, and hospital firewalls often drop packets without an answer.
    previous = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_SECONDS)
    try:
        return dict(weights.get_state_dict(check_hash=True, weights_only=True))
    except (OSError, RuntimeError, http.client.HTTPException) as error:
        raise _unreachable(weights.url, error) from error
    finally:
        socket.setdefaulttimeout(previous)


def _from_timm(model: ModelSettings) -> dict[str, Tensor]:
    try:
        return timm_features(model, pretrained=True)
    except Exception as error:  # the hub's client raises its HTTP library's own errors
        source = f"model.safetensors from huggingface.co/timm/{model.title}"
        raise _unreachable(source, error) from error


def _unreachable(source: str, error: Exception) -> WeightsUnreachable:
    cause = str(error).partition("\n")[0]
    if isinstance(error, OSError) and error.filename and error.errno:  # no network's error has both
        return WeightsUnreachable(
            f"cannot keep the ImageNet weights ({cause}). Set the environment variables "
            "TORCH_HOME and HF_HOME to a folder that you can write to, or add model.weights=FILE"
        )
    return WeightsUnreachable(
        f"cannot get the ImageNet weights ({cause}). On a machine with internet access, "
        f"download {source}, copy it here and add model.weights=THAT_FILE"
    )
