"""What the host does beside a GPU, measured without one: a run whose network costs nothing.

python benchmarks/host.py [OVERRIDE ...]

Steps, scoring, Grad-CAM and the copies within the device are left out. All else is real.
"""

import sys
import time
from itertools import pairwise
from tempfile import TemporaryDirectory
from unittest.mock import patch

BEGAN = time.perf_counter()


def main() -> None:
    import numpy as np
    import torch

    from gepoc.cli import main as gepoc
    from gepoc.models.network import Network
    from gepoc.study import cases
    from gepoc.training import inputs, trainer

    def corners(self: inputs.Inputs, rows: torch.Tensor) -> torch.Tensor:
        return torch.zeros(len(rows), 1, 1, 1)

    def guess(self: Network, images: torch.Tensor) -> torch.Tensor:
        return torch.randn(len(images), self.classes)

    starts: list[tuple[trainer.Trainer, float]] = []
    with (
        TemporaryDirectory(dir=".") as folder,
        patch.object(trainer.Trainer, "_step", lambda *_: None),
        patch.object(
            trainer.Trainer, "reset", lambda own: starts.append((own, time.perf_counter()))
        ),
        patch.object(trainer, "copy_into", lambda *_: None),
        patch.object(inputs.Inputs, "__getitem__", corners),
        patch.object(Network, "run_frozen", lambda _, images: images),
        patch.object(Network, "run_trained", guess),
        patch.object(cases, "grad_cam", lambda _, images, __: np.zeros((len(images), 6, 6), "f4")),
    ):
        gepoc(["train", *sys.argv[1:], "stopping=none", "device=cpu", f"output_dir={folder}/run"])
        total = time.perf_counter() - BEGAN
    gaps = [after[1] - before[1] for before, after in pairwise(starts) if before[0] is after[0]]
    third = len(gaps) // 3
    print(
        f"\n{len(starts)} folds in {total:.1f} s, {starts[0][1] - BEGAN:.1f} s before the first.\n"
        f"From one fold to the next: median {np.median(gaps):.2f} s; in the first third "
        f"{np.median(gaps[:third]):.2f} s, in the last {np.median(gaps[-third:]):.2f} s."
    )


if __name__ == "__main__":
    main()
