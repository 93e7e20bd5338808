"""Whether bfloat16 costs accuracy: the same folds in both precisions, over several seeds.

python benchmarks/precision.py FOLDER --seeds 0,1,2 [OVERRIDE ...]

The runs stay in FOLDER, and the same command goes on with them.
"""

import argparse
import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from scipy.stats import ttest_rel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from gepoc.cli import main as gepoc
from gepoc.cli.tables import markdown_table
from gepoc.models.processor import has_fast_bfloat16

PRECISIONS = ("float32", "bfloat16")
aten = torch.ops.aten


class Emulated(TorchDispatchMode):
    """bfloat16 products as a processor with the instructions does them: summed in float32, and
    rounded once. PyTorch's own stand-ins are many times slower."""

    PRODUCTS = (aten.convolution, aten.convolution_backward, aten.mm, aten.addmm, aten.bmm)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function.overloadpacket not in self.PRODUCTS or args[0].dtype != torch.bfloat16:
            return function(*args, **kwargs or {})
        output = function(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs or {})
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, output)


def fold_figures(run, overrides):
    if gepoc(["train", *overrides, "stopping=none", f"output_dir={run}"]):
        raise SystemExit(1)
    return json.loads((run / "results.json").read_text())["metrics"]["per_fold"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--seeds", default="0,1,2")
    args = parser.parse_intermixed_args()
    emulates = not (has_fast_bfloat16() or torch.cuda.is_available())

    folds = {precision: [] for precision in PRECISIONS}
    for seed in args.seeds.split(","):
        for precision in PRECISIONS:
            overrides = [*args.overrides, f"seed={seed}", f"train.precision={precision}"]
            with Emulated() if emulates and precision == "bfloat16" else nullcontext():
                folds[precision] += fold_figures(args.folder / f"{precision}-{seed}", overrides)

    rows = []
    for metric in ("accuracy", "auc", "brier"):
        full, half = ([fold[metric]["value"] for fold in folds[each]] for each in PRECISIONS)
        lower, upper = ttest_rel(half, full).confidence_interval()
        means = dict(zip(PRECISIONS, (f"{np.mean(full):.3f}", f"{np.mean(half):.3f}"), strict=True))
        rows.append({"": metric, **means, "Difference, 95%": f"{lower:+.3f} to {upper:+.3f}"})
    print(f"\n{markdown_table(rows)}\n\n{len(full)} pairs of folds{', emulated' * emulates}.")


if __name__ == "__main__":
    main()
