"""Fits a network to one set of samples, from the same starting weights every time."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gepoc.config.training import ComputeSettings, TrainSettings
from gepoc.errors import GepocError
from gepoc.models.network import Network
from gepoc.models.tensors import Tensors, copy_into
from gepoc.training.batches import Batches
from gepoc.training.checkpoints import Checkpoints
from gepoc.training.denormals import flushing_denormals
from gepoc.training.device import choose_precision, default_generator
from gepoc.training.events import EpochEnded, FitEnded, FitStarted, Listener, StepEnded
from gepoc.training.fit_state import FitState
from gepoc.training.objective import Objective

HEAVY_PARAMETERS = 1_000_000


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
    """Holds the network on the device, and resets it for each fit.

    With `from_features`, batches hold the frozen layers' output and only the other layers run.
    `loss_scale` is where float16's scaling starts; a step that overflows is skipped, and halves it.
    """

    def __init__(
        self,
        network: Network,
        settings: TrainSettings,
        compute: ComputeSettings,
        device: torch.device,
        *,
        from_features: bool = False,
        loss_scale: float = 2.0**16,
    ) -> None:
        self.network = network.move_to(device)
        self.device, self._settings = device, settings
        trained = sum(each.numel() for each in network.parameters() if each.requires_grad)
        is_heavy = trained > HEAVY_PARAMETERS and not from_features
        self.precision = choose_precision(settings.precision, device, is_heavy)
        self._loss_scale = loss_scale
        self._patience = settings.patience or math.inf
        self._keeps_last = settings.tested_epoch == "last"
        self._logits: Callable[[Any], Tensor] = network.run_trained if from_features else network
        self._training_logits = self._logits
        if compute.compile:
            torch.compiler.reset()  # or a sweep's earlier jobs would use up the recompile limit
            self._training_logits = torch.compile(
                self._logits, mode="reduce-overhead", dynamic=False
            )

        self._start = {name: tensor.clone() for name, tensor in self.weights.items()}
        # Those of the weights that `fit` left, unless their epoch ended before a checkpoint.
        self.validation_logits: Tensor | None = None

    @property
    def weights(self) -> Tensors:
        """Looked up each time, since a layer may replace its tensors as it runs."""
        return self.network.state(frozen=False)

    def fit(
        self,
        plan: FitPlan,
        batches: Batches,
        objective: Objective,
        checkpoints: Checkpoints,
        listener: Listener,
    ) -> Progress:
        """Train, going on from any checkpoint, and leave the best weights in place."""
        with checkpoints, flushing_denormals() if self.device.type == "cpu" else nullcontext():
            self.reset()
            state = FitState(self.network, self._settings, self.device)
            progress = Progress(**checkpoints.restore(state.live()) or {})
            scaler = torch.amp.GradScaler(
                self.device.type, self._loss_scale, enabled=self.precision == torch.float16
            )
            if progress.scaler:
                scaler.load_state_dict(progress.scaler)
            began, steps = time.perf_counter() - progress.seconds, batches.steps(plan.training)

            def current() -> dict[str, Any]:
                progress.seconds, progress.scaler = time.perf_counter() - began, scaler.state_dict()
                return asdict(progress)

            done = len(progress.history) * steps + progress.step
            listener(FitStarted(plan.title, plan.epochs * steps, done))
            while not self._is_over(plan, progress):
                self.network.train()
                rng = np.random.default_rng([*plan.seed, len(progress.history)])
                epoch = batches.epoch(plan.training, rng)
                seeds = rng.integers(2**63, size=steps).tolist()
                for batch, seed in islice(zip(epoch, seeds, strict=True), progress.step, None):
                    default_generator(self.device).manual_seed(seed)
                    self._step(state, objective, scaler, *batch)
                    progress.step += 1
                    listener(StepEnded())
                    checkpoints.between_steps(state.live, current)
                figures, logits = self._epoch_figures(state, plan, batches, objective)
                self._end_epoch(state, progress, figures, plan.title)
                if progress.best_epoch == len(progress.history):
                    self.validation_logits = logits
                listener(EpochEnded(len(progress.history), progress.history[-1]))
            copy_into(self.weights, state.best)
            listener(FitEnded(progress.best_epoch))
            return Progress(**current())

    @torch.no_grad()
    def _test_logits(self, batches: Batches, rows: np.ndarray) -> Tensor:
        """In full precision, as `predict` and the ONNX export compute them."""
        self.network.eval()
        return torch.cat([self._logits(inputs) for inputs in batches.in_order(rows)])

    def reset(self) -> None:
        copy_into(self.weights, self._start)
        self.network.zero_grad()  # a fit that failed may have left some
        self.validation_logits = None

    def _is_over(self, plan: FitPlan, progress: Progress) -> bool:
        epochs = len(progress.history)
        return epochs == plan.epochs or epochs - progress.best_epoch >= self._patience

    def _step(
        self,
        state: FitState,
        objective: Objective,
        scaler: torch.amp.GradScaler,
        inputs: Any,
        labels: Tensor,
    ) -> None:
        mixed = self.precision != torch.float32
        with torch.autocast(self.device.type, self.precision) if mixed else nullcontext():
            logits = self._training_logits(inputs)
        loss = objective.loss(logits.float(), labels)
        state.loss_sum += loss.detach()
        scaler.scale(loss / len(labels)).backward()
        scaler.step(state.optimiser)
        scaler.update()
        state.optimiser.zero_grad()

    def _epoch_figures(
        self, state: FitState, plan: FitPlan, batches: Batches, objective: Objective
    ) -> tuple[dict[str, float], Tensor | None]:
        """And the logits of the validation rows, if there are any."""
        # With slices, the only place where the host waits for the device.
        figures, logits = {"training_loss": state.loss_sum.item() / len(plan.training)}, None
        if len(plan.validation):
            logits = self._test_logits(batches, plan.validation)
            labels = batches.labels(plan.validation)
            for name, value in objective.validate(logits, labels).items():
                figures[f"validation_{name}"] = value
        return figures, logits

    def _end_epoch(
        self, state: FitState, progress: Progress, figures: dict[str, float], title: str
    ) -> None:
        if not all(map(math.isfinite, figures.values())):
            raise GepocError(
                f"{title}: the loss is not finite in epoch {len(progress.history) + 1}. "
                "Lower train.learning_rate, or set train.precision=float32"
            )
        earlier = [epoch.get("validation_loss", math.inf) for epoch in progress.history]
        progress.history.append(figures)
        loss = figures.get("validation_loss", -math.inf)
        if self._keeps_last or loss < min(earlier, default=math.inf):
            progress.best_epoch = len(progress.history)
            copy_into(state.best, self.weights)
        progress.step = 0
        state.loss_sum.zero_()
