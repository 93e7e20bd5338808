"""A backbone made ready to classify CT slices: normalised input, and frozen first stages."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from gepoc.config.training import ModelSettings
from gepoc.errors import GepocError
from gepoc.models.backbones import seeded_backbone
from gepoc.models.own_code import code_fingerprint
from gepoc.models.stages import Normalise, Stage, cut_into_stages
from gepoc.models.winograd import use_winograd


class Network(nn.Module):
    """Takes (N, 1 or 3, H, W) images in [0, 1] and returns logits."""

    def __init__(self, model: ModelSettings, classes: int, seed: int = 0) -> None:
        super().__init__()
        self.settings, self.classes, self.seed = model, classes, seed
        self.backbone = seeded_backbone(model, classes, seed)
        self.code = code_fingerprint(model, self.backbone)
        use_winograd(self.backbone)
        self.normalise = Normalise(self.backbone, model.input_statistics)
        stages = cut_into_stages(self.backbone, self.normalise, freezing=model.freeze != "none")
        self.arrange(stages, model.freeze)
        self.steady_modules: set[nn.Module] = set()  # trained, but always run as in testing

    def arrange(self, stages: list[Stage], freeze: str) -> None:
        cut = _count_frozen(stages, freeze)
        self.frozen_stages, self.trained_stages = stages[:cut], stages[cut:]
        self._frozen_modules = _modules(self.frozen_stages) - _modules(self.trained_stages)
        for module in self._frozen_modules:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)

    def forward(self, images: Any) -> Tensor:
        return self.run_trained(self.run_frozen(images))

    def run_frozen(self, images: Any) -> Any:
        return _run(self.frozen_stages, images)

    def run_trained(self, features: Any) -> Tensor:
        return _run(self.trained_stages, features)

    def train(self, mode: bool = True) -> Self:
        """Frozen layers keep their batch statistics, and drop nothing out."""
        super().train(mode)
        for module in self._frozen_modules | self.steady_modules:
            module.training = False
        return self

    def move_to(self, device: torch.device) -> Self:
        self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return self

    def state(self, *, frozen: bool) -> dict[str, Tensor]:
        """The live tensors of the frozen or of the trained layers, under the backbone's names."""
        return {
            name: tensor
            for name, tensor in self.backbone.state_dict().items()
            if (self.backbone.get_submodule(name.rpartition(".")[0]) in self._frozen_modules)
            == frozen
        }

    def check_fits(self, channels: int, size: int) -> None:
        """Fail before training if the backbone cannot take these images."""
        images = torch.rand(2, channels, size, size, generator=torch.Generator().manual_seed(0))
        try:
            logits = _seeded(self.eval(), images)
        except (RuntimeError, AssertionError, ValueError) as error:
            raise GepocError(
                f"the model cannot take {size}x{size} images; change data.size ({error})"
            ) from error
        if getattr(logits, "shape", None) != (2, self.classes):
            raise GepocError(f"the model must return {self.classes} logits for each image")
        if getattr(self.backbone, "aux_logits", False):
            raise GepocError("auxiliary heads cannot be trained: set model.aux_logits=false")
        if self.frozen_stages and hasattr(self.backbone, "forward_head"):
            whole = _seeded(self.backbone, self.normalise(images))
            if not torch.allclose(logits, whole, 1e-3, 1e-3 * whole.abs().max().item()):
                raise GepocError(
                    f"{self.settings.title} does more than apply its last layer to its features, "
                    "so it cannot be cut there. Use model.freeze=none"
                )


@torch.no_grad()
def _seeded(module: nn.Module, images: Tensor) -> Tensor:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return module(images)


def to_probabilities(logits: Tensor) -> np.ndarray:
    if not logits.isfinite().all():
        raise GepocError("the model's output is not finite. Lower train.learning_rate")
    # In double precision, so that confident predictions do not tie at 1.
    return logits.double().softmax(1).cpu().numpy()


def _count_frozen(stages: list[Stage], freeze: str) -> int:
    counts = {"none": 0} | {stage.name: count for count, stage in enumerate(stages[:-1], 1)}
    if "conv5" in counts:
        counts["features"] = counts["conv5"]
    if len(stages) > 1:
        counts["all_but_last"] = len(stages) - 1
    if freeze not in counts:
        raise GepocError(f"model.freeze={freeze}: this model takes {', '.join(counts)}")
    return counts[freeze]


def _modules(stages: Iterable[Stage]) -> set[nn.Module]:
    return {inner for stage in stages for module in stage.modules for inner in module.modules()}


def _run(stages: Iterable[Stage], values: Any) -> Any:
    for stage in stages:
        values = stage.run(values)
    return values
