"""Fits a network to one set of rows, from the same starting weights every time."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm import tqdm

from gepoc.config.training import ComputeSettings, TrainSettings
from gepoc.errors import GepocError
from gepoc.models.network import Network, to_probabilities
from gepoc.models.tensors import copy_into
from gepoc.training.augment import draw_transforms, warp
from gepoc.training.checkpoints import Checkpoints
from gepoc.training.device import choose_precision, default_generator
from gepoc.training.inputs import Inputs, frozen_features


@dataclass(frozen=True)
class FitPlan:
    """What to fit on. Without validation rows every epoch is run and the last one is kept."""

    title: str
    seed: tuple[int, ...]
    epochs: int
    training: np.ndarray
    validation: np.ndarray


@dataclass
class Progress:
    """With the live tensors, all that a checkpoint needs: randomness follows from the seed."""

    history: list[dict[str, float]] = field(default_factory=list)
    step: int = 0
    best_epoch: int = 0
    seconds: float = 0.0
    scaler: dict[str, Any] = field(default_factory=dict)


class Trainer:
    """Holds the network, the optimiser and the data on the device, and resets them for each fit."""

    def __init__(
        self,
        network: Network,
        slices: np.ndarray,
        labels: np.ndarray,
        settings: TrainSettings,
        compute: ComputeSettings,
        device: torch.device,
        cache_dir: Path,
    ) -> None:
        self.network = network.move_to(device)
        self.device = device
        self.precision = choose_precision(settings.precision, device)
        self._labels = labels
        self._settings = settings
        self._checkpoint_seconds = compute.checkpoint_seconds
        self._logits: Callable[[Tensor], Tensor] = network
        if network.frozen_stages and not settings.augment:
            slices = frozen_features(network, slices, device, cache_dir)
            self._logits = network.run_trained
        self._inputs = Inputs(slices, device)
        self._training_logits = self._logits
        if compute.compile:
            torch.compiler.reset()  # or a sweep's earlier jobs would use up the recompile limit
            self._training_logits = torch.compile(
                self._logits, mode="reduce-overhead", dynamic=False
            )

        self.weights = network.state(frozen=False)
        self._start = {name: tensor.clone() for name, tensor in self.weights.items()}
        self._best = {name: tensor.clone() for name, tensor in self.weights.items()}
        self._loss_sum = torch.zeros((), device=device)
        self._optimiser, self._moments = _adam(network, settings)
        self._live = {"loss_sum": self._loss_sum} | {
            f"{kind}/{name}": tensor
            for kind, tensors in (
                ("now", self.weights),
                ("best", self._best),
                ("adam", self._moments),
            )
            for name, tensor in tensors.items()
        }

    def fit(
        self,
        plan: FitPlan,
        checkpoint: Path,
        before_step: Callable[[], None],
        *,
        quiet: bool = False,
    ) -> Progress:
        """Train, going on from `checkpoint` if it exists, and leave the best weights in place."""
        with Checkpoints(checkpoint, self._checkpoint_seconds) as checkpoints:
            progress = self._begin(checkpoints)
            scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision == torch.float16)
            if progress.scaler:
                scaler.load_state_dict(progress.scaler)
            class_weights = self._class_weights(plan.training)
            steps = math.ceil(len(plan.training) / self._settings.batch_size)
            began = time.perf_counter() - progress.seconds

            def current() -> dict[str, Any]:
                progress.seconds, progress.scaler = time.perf_counter() - began, scaler.state_dict()
                return asdict(progress)

            done = len(progress.history) * steps + progress.step
            total = plan.epochs * steps
            with tqdm(None, plan.title, total, False, initial=done, disable=quiet or None) as bar:
                while not self._is_over(plan, progress):
                    self.network.train()
                    for batch in self._plan_epoch(plan, len(progress.history), steps)[
                        progress.step :
                    ]:
                        before_step()
                        self._step(batch, class_weights, scaler)
                        progress.step += 1
                        bar.update()
                        checkpoints.between_steps(self._live, current)
                    self._end_epoch(plan, progress, class_weights)
                    bar.set_postfix(progress.history[-1], refresh=False)
            copy_into(self.weights, self._best)
            return Progress(**current())

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        if not len(rows):
            return np.empty((0, self.network.classes))
        return to_probabilities(self._evaluate(rows))

    def _begin(self, checkpoints: Checkpoints) -> Progress:
        if stored := checkpoints.restore(self._live):
            return Progress(**stored)
        copy_into(self.weights, self._start)
        for tensor in (self._loss_sum, *self._moments.values()):
            tensor.zero_()
        return Progress()

    def _class_weights(self, rows: np.ndarray) -> Tensor:
        """Weights that average 1 over `rows`, so that losses keep their usual scale."""
        counts = np.bincount(self._labels[rows], minlength=self.network.classes).clip(min=1)
        weights = (
            len(rows) / (len(counts) * counts) if self._settings.balance_classes else counts**0
        )
        return torch.tensor(weights, dtype=torch.float32, device=self.device)

    def _is_over(self, plan: FitPlan, progress: Progress) -> bool:
        epochs, patience = len(progress.history), self._settings.patience or math.inf
        return epochs == plan.epochs or epochs - progress.best_epoch >= patience

    def _plan_epoch(self, plan: FitPlan, epoch: int, steps: int) -> list["_Batch"]:
        rng = np.random.default_rng([*plan.seed, epoch])
        rows = rng.permutation(plan.training)
        transforms = draw_transforms(len(rows), self._settings.augmentation, rng)
        # Batches of near-equal size: a last one of two slices would count as much as a full one.
        columns = (
            self._inputs.place(rows),
            torch.tensor(self._labels[rows], device=self.device),
            torch.tensor(transforms, device=self.device),
        )
        seeds = rng.integers(2**63, size=steps).tolist()
        parts = (column.tensor_split(steps) for column in columns)
        return [_Batch(*batch) for batch in zip(*parts, seeds, strict=True)]

    def _step(self, batch: "_Batch", class_weights: Tensor, scaler: torch.amp.GradScaler) -> None:
        default_generator(self.device).manual_seed(batch.seed)
        inputs = self._inputs[batch.rows]
        if self._settings.augment:
            inputs = warp(inputs, batch.transforms)
        mixed = self.precision != torch.float32
        with torch.autocast(self.device.type, self.precision if mixed else None, enabled=mixed):
            logits = self._training_logits(inputs)
        loss = F.cross_entropy(logits.float(), batch.labels, class_weights, reduction="sum")
        self._loss_sum += loss.detach()
        scaler.scale(loss / len(inputs)).backward()
        scaler.step(self._optimiser)
        scaler.update()
        self._optimiser.zero_grad()

    def _end_epoch(self, plan: FitPlan, progress: Progress, class_weights: Tensor) -> None:
        # The only place where the host waits for the device.
        figures = {"training_loss": self._loss_sum.item() / len(plan.training)}
        if len(plan.validation):
            logits = self._evaluate(plan.validation)
            labels = torch.tensor(self._labels[plan.validation], device=self.device)
            figures["validation_loss"] = F.cross_entropy(logits, labels, class_weights).item()
            figures["validation_accuracy"] = (logits.argmax(1) == labels).float().mean().item()
        if not all(map(math.isfinite, figures.values())):
            raise GepocError(
                f"{plan.title}: the loss is not finite in epoch {len(progress.history) + 1}. "
                "Lower train.learning_rate, or set train.precision=float32"
            )
        earlier = [epoch.get("validation_loss", math.inf) for epoch in progress.history]
        progress.history.append(figures)
        if figures.get("validation_loss", -math.inf) < min(earlier, default=math.inf):
            progress.best_epoch = len(progress.history)
            copy_into(self._best, self.weights)
        progress.step = 0
        self._loss_sum.zero_()

    def _evaluate(self, rows: np.ndarray) -> Tensor:
        """Logits in full precision, as `predict` and the ONNX export compute them."""
        self.network.eval()
        # Without gradients, twice the batch needs less memory than a training step.
        return self._inputs.map(self._logits, rows, 2 * self._settings.batch_size)


@dataclass(frozen=True)
class _Batch:
    rows: Tensor
    labels: Tensor
    transforms: Tensor
    seed: int


def _adam(network: Network, settings: TrainSettings) -> tuple[torch.optim.Adam, dict[str, Tensor]]:
    """Fused Adam with its state made up front, so that it can be zeroed and restored in place."""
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
