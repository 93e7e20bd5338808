"""One AlexNet training step on the CPU: gepoc, a plain loop, and the arithmetic floor."""

import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np
import torch
import torchvision
from torch.utils.flop_counter import FlopCounterMode

from gepoc.config.compose import load
from gepoc.models.network import Network
from gepoc.training.batches import ArrayBatches
from gepoc.training.checkpoints import Checkpoints
from gepoc.training.device import prepare_process
from gepoc.training.events import StepEnded
from gepoc.training.inputs import Inputs
from gepoc.training.objective import CrossEntropy
from gepoc.training.trainer import FitPlan, Trainer

BATCH, STEPS = 32, 8


def typical(step):
    moments = [time.perf_counter()]
    for _ in range(STEPS):
        step()
        moments.append(time.perf_counter())
    return typical_gap(moments)


def typical_gap(moments):
    return median(after - before for before, after in pairwise(moments[1:]))


def plain():
    model, images = torchvision.models.alexnet(num_classes=2), torch.rand(BATCH, 3, 227, 227)
    optimiser = torch.optim.Adam(model.parameters(), 1e-4)

    def step():
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images), torch.arange(BATCH) % 2).backward()
        optimiser.step()

    return typical(step)


def floor():
    """A step's multiplications by direct convolution on one channel, at the matrix-product rate."""
    model = torchvision.models.alexnet(num_classes=2)
    model.features[0] = torch.nn.Conv2d(1, 64, 11, 4, 2)
    with FlopCounterMode(display=False) as counter:
        model(torch.rand(BATCH, 1, 227, 227)).sum().backward()
    square = torch.rand(2048, 2048)
    return counter.get_total_flops() / (2 * 2048**3) * typical(lambda: square @ square)


def ours(scratch):
    config, cpu = load(["model.weights=none", f"train.batch_size={BATCH}"]), torch.device("cpu")
    prepare_process(config.compute, cpu)
    rows = np.arange(BATCH * (STEPS + 1))
    slices = np.random.default_rng(0).integers(0, 2**16, (len(rows), 1, 227, 227), np.uint16)
    network = Network(config.model, 2)
    trainer, moments = Trainer(network, config.train, config.compute, cpu), []

    def note_the_time(event):
        if isinstance(event, StepEnded):
            moments.append(time.perf_counter())

    trainer.fit(
        FitPlan("", (0,), 1, rows, rows[:0]),
        ArrayBatches(Inputs(slices, cpu), rows % 2, config.train),
        CrossEntropy(rows % 2, 2, True, cpu),
        Checkpoints(scratch / "checkpoint", config.compute.checkpoint_seconds),
        note_the_time,
    )
    return typical_gap(moments)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # gepoc last, because it changes how this process allocates memory.
        seconds = {"plain loop": plain(), "floor": floor(), "gepoc": ours(Path(folder))}
    for name, value in seconds.items():
        print(f"{name}: {value:.2f} s, {value / seconds['floor']:.2f} of the floor")
