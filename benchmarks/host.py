"""What the host does beside a GPU, measured without one: a run whose network costs nothing.

python benchmarks/host.py [--fold-seconds 1] [OVERRIDE ...]

Steps, scoring, Grad-CAM and the copies within the device are left out. All else is real. With
--fold-seconds, each fold waits as if for a card, so that the writing of the last one is hidden.
"""

import argparse
import gc
import time
from itertools import pairwise
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch

BEGAN = time.perf_counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fold-seconds", type=float, default=0)
    args, overrides = parser.parse_known_args()
    gc.set_threshold(50_000)  # as the command does before its imports

    import numpy as np
    import torch

    from gepoc.cli import main as gepoc
    from gepoc.models.network import Network
    from gepoc.study import cases
    from gepoc.study.clerk import Clerk
    from gepoc.training import inputs, trainer

    def corners(self: inputs.Inputs, rows: torch.Tensor) -> torch.Tensor:
        return torch.zeros(len(rows), 1, 1, 1)

    def guess(self: Network, images: torch.Tensor) -> torch.Tensor:
        return torch.randn(len(images), self.classes)

    no_state = SimpleNamespace(best={}, live=dict, loss_sum=torch.zeros(()))
    starts: list[tuple[int, float, float]] = []
    waits, wait = [0.0], Clerk.wait

    def timed_wait(clerk: Clerk) -> None:
        began = time.perf_counter()
        wait(clerk)
        waits.append(time.perf_counter() - began)

    def note_start(own: trainer.Trainer) -> None:
        starts.append((id(own), time.perf_counter(), sum(waits)))
        time.sleep(args.fold_seconds)

    with (
        TemporaryDirectory(dir=".") as folder,
        patch.object(trainer.Trainer, "_step", lambda *_: None),
        patch.object(trainer.Trainer, "reset", note_start),
        patch.object(trainer, "FitState", lambda *_: no_state),
        patch.object(Clerk, "wait", timed_wait),
        patch.object(trainer, "copy_into", lambda *_: None),
        patch.object(inputs.Inputs, "__getitem__", corners),
        patch.object(Network, "run_frozen", lambda _, images: images),
        patch.object(Network, "run_trained", guess),
        patch.object(cases, "grad_cam", lambda _, images, __: np.zeros((len(images), 6, 6), "f4")),
    ):
        gepoc(["train", *overrides, "stopping=none", "device=cpu", f"output_dir={folder}/run"])
        total = time.perf_counter() - BEGAN
    steps = [np.subtract(b[1:], a[1:]) for a, b in pairwise(starts) if a[0] == b[0]]
    gaps, waiting = np.transpose(steps)
    work, third = gaps - waiting - args.fold_seconds, len(gaps) // 3
    print(
        f"\n{len(starts)} folds in {total:.1f} s, of which the host takes "
        f"{total - len(starts) * args.fold_seconds:.1f} s, {starts[0][1] - BEGAN:.1f} s of them "
        "before the first fold.\n"
        f"A fold's medians: {np.median(waiting):.2f} s of waiting for the disk, and "
        f"{np.median(work):.2f} s of work on the training thread ({np.median(work[:third]):.2f} s "
        f"in the first third, {np.median(work[-third:]):.2f} s in the last)."
    )


if __name__ == "__main__":
    main()
