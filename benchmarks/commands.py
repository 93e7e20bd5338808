"""Times every command as a whole process, on a small generated input and on one 10 times larger."""

import os
import tempfile
from pathlib import Path

import numpy as np
from against_peers import timed

from gepoc.data.demo import write_cohort

# A small network, so that the table shows the commands' own cost.
MODEL = ["model=small_cnn", "data.size=64", "train.epochs=1", "stopping=none"]


def commands(folder, scale):
    data, other, run = folder / "data", folder / "other", folder / "runs" / "0"
    write_cohort(data, patients=40 * scale, slices=3, seed=11)
    write_cohort(other, patients=10 * scale, slices=3, seed=12)
    correct = np.random.default_rng(scale).binomial(100, 0.8, (100 * scale, 10))
    rows = [f"{number},{fold},{k},100\n" for (number, fold), k in np.ndenumerate(correct)]
    (folder / "folds.csv").write_text("".join(["run,fold,correct,total\n", *rows]))
    return {
        "--help": [],
        "inspect": [f"data.root={data}"],
        "convert": [f"data.root={data}", f"output_dir={folder / 'png'}"],
        "train": [f"data.root={data}", *MODEL, f"output_dir={run}"],
        "report": [run],
        "predict": [run, other],
        "evaluate": [run, f"data.root={other}"],
        "status": [run],
        "estimate": [f"{k * scale}/{100 * scale}" for k in correct[0, :9]],
        "replay": [folder / "folds.csv"],
    }


if __name__ == "__main__":
    seconds = {}
    for scale in (1, 10):
        with tempfile.TemporaryDirectory() as temporary:
            os.chdir(temporary)
            os.environ["GEPOC_CACHE"] = f"{temporary}/cache"
            for name, arguments in commands(Path(temporary), scale).items():
                seconds.setdefault(name, []).append(timed(["-m", "gepoc", name, *arguments])[0])
    print("| Command | Small | 10x |\n| --- | ---: | ---: |")
    for name, (small, large) in seconds.items():
        print(f"| `{name}` | {small:.2f} s | {large:.2f} s |")
