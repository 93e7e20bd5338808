"""How time and peak memory of a study by scan grow with the number of volumes, from a cold cache.

python benchmarks/scans.py [--volumes 100 1000] [OVERRIDE ...]
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import nibabel
import numpy as np

from gepoc.cli.tables import markdown_table

SHAPE = (64, 64, 30)


def write_volumes(root: Path, count: int) -> None:
    for number in range(count):
        hu = np.random.default_rng(number).normal(40, 25, SHAPE)
        hu[20:30, 20:30, 10:13] += 150 * (number % 2)
        (folder := root / ("no", "yes")[number % 2]).mkdir(parents=True, exist_ok=True)
        image = nibabel.Nifti1Image(hu.astype(np.int16), np.diag([-1.0, -1, 3, 1]))
        image.to_filename(folder / f"case{number:04}.nii.gz")


def measure(count: int, overrides: list[str]) -> dict[str, str]:
    with TemporaryDirectory() as folder:
        write_volumes(Path(folder, "data"), count)
        command = [sys.executable, "-m", "gepoc", "train", "data.root=data", "cache_dir=cache"]
        command += ["data.sample=scan", "data.size=64", "model=timm", "model.weights=none"]
        began = time.perf_counter()
        process = subprocess.Popen(
            [*command, "stopping=none", *overrides], cwd=folder, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        sys.exit("the run failed")
    return {
        "Volumes": f"{count:,}",
        "Slices": f"{count * SHAPE[2]:,}",
        "Time": f"{seconds:.0f} s",
        "Peak memory": f"{usage.ru_maxrss / 1024:,.0f} MB",
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--volumes", type=int, nargs=2, default=[100, 1000])
    args, overrides = parser.parse_known_args()
    print(markdown_table([measure(count, overrides) for count in args.volumes]))
