"""Trains a few steps on generated slices, to show that a device computes what the CPU does."""

import math
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from gepoc.config.schema import Config
from gepoc.data.preprocessing import Preprocessing
from gepoc.errors import GepocError
from gepoc.models.building import build_network
from gepoc.training.batches import ArrayBatches
from gepoc.training.checkpoints import Checkpoints
from gepoc.training.device import choose_precision, prepare_process
from gepoc.training.events import EpochEnded, Event, FitStarted, Listener, ignore
from gepoc.training.inputs import Inputs
from gepoc.training.objective import CrossEntropy
from gepoc.training.trainer import FitPlan, Trainer

STEPS = 8
# How far a loss may lie from the reference's, as a share of how far the reference's loss moves.
TOLERANCES = {torch.float32: 0.05, torch.bfloat16: 0.15, torch.float16: 0.15}
# Low enough that float16 skips no step, which would put its losses behind the reference's.
LOSS_SCALE = 1024
TIMED_STEPS = {"cpu": 4, "cuda": 100}


class Verdict(NamedTuple):
    subject: str
    passed: bool
    detail: str


class _Bench:
    """A trainer of the configured model, from random weights, with its generated slices."""

    def __init__(self, config: Config, device: torch.device, precision: str, dropout: bool) -> None:
        self._config = config
        self._settings = config.train.model_copy(update={"precision": precision, "patience": None})
        inputs = Preprocessing.of(config.data).model_copy(update={"context": 0})
        network = build_network(config.model, 2, config.seed, inputs)
        for module in network.modules():
            if isinstance(module, nn.Dropout) and not dropout:
                module.p = 0
        compute = config.compute
        if device.type == "cpu":
            compute = compute.model_copy(update={"compile": False})
        self.trainer = Trainer(network, self._settings, compute, device, loss_scale=LOSS_SCALE)

    def losses(
        self, epochs: int, steps: int, checkpoints: Checkpoints, listener: Listener = ignore
    ) -> list[float]:
        """The training loss of each epoch of `steps` steps."""
        device, rows = self.trainer.device, np.arange(steps * self._settings.batch_size)
        inputs = Inputs(
            _slices(rows % 2, len(self._config.data.window), self._config.data.size), device
        )
        progress = self.trainer.fit(
            FitPlan("the check", (self._config.seed,), epochs, rows, rows[:0]),
            ArrayBatches(inputs, rows % 2, self._settings),
            CrossEntropy(rows % 2, 2, False, device),
            checkpoints,
            listener,
        )
        return [epoch["training_loss"] for epoch in progress.history]


def check_device(config: Config, device: torch.device) -> Iterator[Verdict]:
    prepare_process(config.compute, device)
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "checkpoint")
        yield from _compare_with_cpu(config, device, path)
        bench = _Bench(config, device, config.train.precision, dropout=True)
        yield _time(bench, config.train.batch_size, path)
        yield _resume(bench, device.type == "cpu" or config.compute.deterministic, path)


def _compare_with_cpu(config: Config, device: torch.device, path: Path) -> Iterator[Verdict]:
    def losses(on: torch.device, precision: str) -> list[float]:
        # Each device draws dropout in a way of its own.
        return _Bench(config, on, precision, dropout=False).losses(STEPS, 1, _never(path))

    reference = losses(torch.device("cpu"), "float32")
    yield Verdict("CPU reference", min(reference) < reference[0], _listed(reference))
    for precision in dict.fromkeys(
        [torch.float32, choose_precision(config.train.precision, device)]
    ):
        name = str(precision).removeprefix("torch.")
        try:
            own = losses(device, name)
        except GepocError as error:  # a loss that is not finite
            yield Verdict(f"{device}, {name}", False, str(error))
        else:
            yield Verdict(
                f"{device}, {name}", _agree(own, reference, TOLERANCES[precision]), _listed(own)
            )


def _time(bench: _Bench, batch_size: int, path: Path) -> Verdict:
    steps, ends = TIMED_STEPS[bench.trainer.device.type], []

    def note_time(event: Event) -> None:
        if isinstance(event, EpochEnded):
            ends.append(time.perf_counter())

    bench.losses(2, steps, _never(path), note_time)  # the first epoch warms up
    rate = steps * batch_size / (ends[1] - ends[0])
    return Verdict("Speed", True, f"{rate:,.0f} slices per second in training")


def _resume(bench: _Bench, is_repeatable: bool, path: Path) -> Verdict:
    checkpoints, resumed_at = _never(path), []

    def save_midway(event: Event) -> None:
        if isinstance(event, EpochEnded) and event.epoch == STEPS // 2 - 1:
            checkpoints.save_after_next_step()

    def note_start(event: Event) -> None:
        if isinstance(event, FitStarted):
            resumed_at.append(event.steps_done)

    whole = bench.losses(STEPS, 1, checkpoints, save_midway)
    resumed = bench.losses(STEPS, 1, _never(path), note_start)
    tolerance = 0 if is_repeatable else TOLERANCES[torch.float32]
    passed = resumed_at == [STEPS // 2] and _agree(resumed, whole, tolerance)
    gap = np.abs(np.subtract(resumed, whole)).max()
    return Verdict("Resuming", passed, f"from step {resumed_at[0]}, the losses differ by {gap:.1g}")


def _slices(labels: np.ndarray, channels: int, size: int) -> np.ndarray:
    """Noise, with a bright disc on those of class 1."""
    pixels = np.random.default_rng(0).integers(0, 2**14, (len(labels), channels, size, size), "u2")
    axis = np.linspace(-1, 1, size)
    pixels[labels == 1] += (np.hypot(axis[:, None], axis) < 0.6) * np.uint16(2**15)
    return pixels


def _never(path: Path) -> Checkpoints:
    return Checkpoints(path, math.inf)


def _agree(losses: list[float], reference: list[float], tolerance: float) -> bool:
    return bool(np.abs(np.subtract(losses, reference)).max() <= tolerance * np.ptp(reference))


def _listed(losses: list[float]) -> str:
    return "losses " + " ".join(f"{loss:.3f}" for loss in losses)
