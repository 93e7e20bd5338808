"""Makes a network classify scans: its backbone encodes each slice, and a head pools them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchvision.models import AlexNet

from gepoc.config.training import WHOLE_ENCODER, ModelSettings
from gepoc.errors import GepocError
from gepoc.models.network import Network
from gepoc.models.pooling import ScanHead
from gepoc.models.stages import Stage, cut_into_stages


class Bags(NamedTuple):
    """The slices of several scans, one after another."""

    # Made as they are asked for, so that only one is in memory while no gradient is kept.
    chunks: Iterable[Tensor]
    sizes: list[int]

    def scans(self) -> tuple[Tensor, ...]:
        return torch.cat(list(self.chunks)).float().split(self.sizes)


def pool_over_slices(network: Network, model: ModelSettings, size: int) -> None:
    """Change `network` so that it takes `Bags`. A plain batch then counts as scans of one slice."""
    *early, last = _encoder(network)
    encoder = [*early, replace(last, run=lambda values: _as_vectors(last.run(values)))]
    with torch.no_grad():
        network.arrange(encoder, "none")
        features = network.eval()(torch.zeros(1, 3, size, size)).shape[1]
    # Among the backbone's layers, so that it is saved, trained and reset with them.
    network.backbone.scan_head = head = ScanHead(model.pool, features, network.classes)

    def pool(slices: Bags | Tensor) -> Tensor:
        return head(slices.scans() if isinstance(slices, Bags) else slices.split(1))

    stages = [replace(stage, run=_chunk_by_chunk(stage.run)) for stage in encoder]
    freeze = "all_but_last" if model.freeze in WHOLE_ENCODER else model.freeze
    network.arrange([*stages, Stage("pool", pool, [head])], freeze)
    network.settings = model
    if model.weights != "none":  # the statistics of a few scans would wash out how they differ
        layers = network.backbone.modules()
        network.steady_modules = {each for each in layers if isinstance(each, nn.BatchNorm2d)}


def explain(network: Network, frozen_output: Bags) -> tuple[Tensor, list[Tensor]]:
    """The scans' logits, and what each of their slices adds to them."""
    *encoder, last = network.trained_stages
    for stage in encoder:
        frozen_output = stage.run(frozen_output)
    (head,), scans = last.modules, frozen_output.scans()
    assert isinstance(head, ScanHead)
    return head(scans), list(map(head.evidence, scans))


def _encoder(network: Network) -> list[Stage]:
    """The stages before the classifier, whose layers are taken out of the backbone."""
    backbone = network.backbone
    stages = cut_into_stages(backbone, network.normalise, freezing=True)
    if type(backbone) is AlexNet:  # its dense layers are for ImageNet, and tied to places
        backbone.classifier = nn.Identity()
        return stages[:5]
    classifiers = [
        (name, module)
        for name, module in backbone.named_modules()
        if isinstance(module, nn.Linear) and module.out_features == network.classes
    ]
    if not classifiers:
        raise GepocError("data.sample=scan needs a model whose last layer is a torch.nn.Linear")
    name, classifier = classifiers[-1]
    has_its_own_stage = {*nn.ModuleList(stages[-1].modules).parameters()} == {
        *classifier.parameters()
    }
    backbone.set_submodule(name, nn.Identity())
    return stages[:-1] if has_its_own_stage and len(stages) > 1 else stages


def _as_vectors(features: Tensor) -> Tensor:
    return features.mean((2, 3)) if features.ndim == 4 else features.flatten(1)


def _chunk_by_chunk(run: Callable[[Tensor], Tensor]) -> Callable[[Any], Any]:
    return lambda x: x._replace(chunks=map(run, x.chunks)) if isinstance(x, Bags) else run(x)
