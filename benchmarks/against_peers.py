"""Times gepoc and its peers on the same data, splits and recipe, in alternating runs.

Takes `gepoc train`'s overrides, which apply to every job: train.precision=float32, device=cuda.
"""

import argparse
import csv
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

from gepoc.cli.tables import markdown_table
from gepoc.data.demo import write_cohort

PEERS = {
    "pytorch": "tuned_pytorch.py",
    "monai": "monai_lightning.py",
    "plain": "plain_pytorch.py",
    "compiled": "compiled_pytorch.py",
}
# The tuning guide advises an allocator that keeps freed memory. With these, glibc's does.
TUNED_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}


@dataclass(frozen=True)
class Job:
    data: str | None  # None: always generated
    overrides: str
    command: str = "train"
    all_folds: bool = False  # the peers also train those that gepoc skips


EVERY_EPOCH = "train.patience=null stopping=none"
THREE_OF_TEN_FOLDS = "train.patience=null stopping=predictive stopping.max_width=0.999"
FROZEN = "train.augment=false cv.folds=5 stopping=none"
JOBS = {
    "tcga": Job("tcga_contrast", f"cv.folds=4 train.epochs=8 {EVERY_EPOCH}"),
    "ich": Job("ct_ich", f"data.pairs=250 train.epochs=3 {THREE_OF_TEN_FOLDS}"),
    "timm": Job("tcga_contrast", f"model=timm cv.folds=4 train.epochs=3 {EVERY_EPOCH}"),
    "range": Job("ct_ich", "data.pairs=250 stopping=predictive", all_folds=True),
    "race": Job(
        "ct_ich",
        "data.pairs=250 train.augment=false stopping=predictive model.freeze=features,all_but_last "
        "train.learning_rate=3e-5,1e-4,3e-4,1e-3",
        "race",
        all_folds=True,
    ),
    "frozen": Job("ct_ich", f"model.freeze=features data.pairs=62,124 {FROZEN}", "train -m"),
    "head": Job(
        "ct_ich",
        f"model.freeze=all_but_last train.learning_rate=3e-3 data.pairs=124,250 {FROZEN}",
        "train -m",
    ),
    "paper": Job(None, f"experiment=gepoc_paper {EVERY_EPOCH}", "train -m"),
}
SHORT = ["train.epochs=1", "data.pairs=20", "data.size=64", "cv.folds=4"]


@dataclass(frozen=True)
class Timing:
    seconds: float
    gigabytes: float
    runs: dict  # each one's folds, by its folder's name
    chosen: str | None  # of a race or a grid

    @property
    def folds(self):
        return [fold for folds in self.runs.values() for fold in folds]

    @property
    def accuracy(self):
        return accuracy(self.runs[self.chosen] if self.chosen else self.folds)


def accuracy(folds):
    return mean(fold["accuracy"] for fold in folds)


def timed(command, environment=None):
    """Whole-process seconds, and the peak memory of its largest process."""
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *command],
            stdout=output,
            stderr=output,
            env=(environment or {}) | dict(os.environ),
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            output.seek(0)
            sys.exit(output.read())
    return seconds, usage.ru_maxrss / 1e6


def runs_in(folder):
    return sorted(path.parent for path in folder.glob("*/run.json"))


def summary_of(folder):
    with (folder / "sweep.csv").open() as file:
        return list(csv.DictReader(file))


def time_gepoc(job, overrides, folder, cache):
    output_dir = folder / "run" if job.command == "train" else folder
    places = [f"output_dir={output_dir}", f"cache_dir={cache}"]
    cost = timed(["-m", "gepoc", *job.command.split(), *overrides, *places])
    runs = {
        run.name: [
            fold | {"epochs": len(fold["history"])}
            for fold in json.loads((run / "results.json").read_text())["folds"]
        ]
        for run in runs_in(folder)
    }
    return Timing(*cost, runs, summary_of(folder)[0]["run"] if job.command == "race" else None)


def time_peer(job, name, folder):
    output, script = folder / f"{name}.json", Path(__file__).parent / "peers" / PEERS[name]
    command = [script, output, *runs_in(folder), *["--all-folds"] * job.all_folds]
    cost = timed(command, None if name == "plain" else TUNED_ENVIRONMENT)
    runs = json.loads(output.read_text())
    best = max(runs, key=lambda run: accuracy(runs[run]))
    return Timing(*cost, runs, best if job.command == "race" else None)


def processor(folder):
    device = json.loads((runs_in(folder)[0] / "results.json").read_text())["folds"][0]["device"]
    about = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    fields = dict(re.findall(r"(?m)^(model name|cpu family|model|flags)\s*: (.*)", about))
    name = fields.get("model name", platform.processor() or platform.machine())
    flags = set(fields.get("flags", "").split()) & {"avx2", "avx512f", "avx512_bf16", "amx_bf16"}
    details = [
        *(f"{key} {fields[key]}" for key in ("cpu family", "model") if key in fields),
        f"{len(os.sched_getaffinity(0)) if about else os.cpu_count()} cores",
        *sorted(flags),
        *(f"{k}={v}" for k, v in os.environ.items() if k.endswith(("_CPU_ISA", "CPU_CAPABILITY"))),
    ]
    return f"{name} ({', '.join(details)}){'' if device == 'CPU' else f', with an {device}'}"


def table(timings):
    """Medians. The ratios are against the peer whose process ends first."""

    def middle(name, figure):
        return median(map(figure, timings[name]))

    seconds = {name: middle(name, lambda each: each.seconds) for name in timings}
    folds = {name: middle(name, lambda each: len(each.folds)) for name in timings}
    fastest = min(timings.keys() & PEERS.keys() or timings, key=seconds.get)
    rows = []
    for name, repeats in timings.items():
        sooner, saved = seconds[fastest] / seconds[name], folds[fastest] / folds[name]
        every = sorted(each.seconds for each in repeats)
        within = middle(name, lambda each: mean(fold["seconds"] for fold in each.folds))
        epochs = middle(name, lambda each: sum(fold["epochs"] for fold in each.folds))
        rows.append(
            {
                "": name,
                "Process": f"{seconds[name]:.1f} s ({every[0]:.1f}-{every[-1]:.1f})",
                "Within a fold": f"{within:.2f} s",
                "Folds": f"{folds[name]:g}",
                "Epochs": f"{epochs:g}",
                "Precision": repeats[0].folds[0]["precision"],
                "Peak": f"{middle(name, lambda each: each.gigabytes):.1f} GB",
                "Accuracy": f"{middle(name, lambda each: each.accuracy):.1%}",
                "Per fold": f"{sooner / saved:.2f}x",
                "Folds saved": f"{saved:.2f}x",
                "Sooner": f"{sooner:.2f}x",
            }
        )
    return f"{markdown_table(rows)}\n\nRatios are against {fastest}."


def choices(timings, folder):
    """What each one chose, and how that did over all folds of each peer's grid."""
    settings = {row["run"]: row["settings"] for row in summary_of(folder)}
    grids = {name: each[-1].runs for name, each in timings.items() if name in PEERS}
    for name, (*_, last) in timings.items():
        scores = [f"{accuracy(runs[last.chosen]):.1%} by {peer}" for peer, runs in grids.items()]
        yield "; ".join([f"{name} chose {settings[last.chosen]}", *scores])


def overrides_for(job, args, scratch):
    if args.data and job.data:
        data = [f"data={job.data}", f"data.root={args.data / job.data}"]
    else:
        write_cohort(scratch / "data", patients=20 if args.short else 416, slices=3)
        data = [f"data.root={scratch / 'data'}"]
    given = [*job.overrides.split(), *(SHORT if args.short else []), *args.overrides]
    if not args.data:
        data.append("model.weights=none")
    if args.weights and "model=timm" not in given:
        data.append(f"model.weights={args.weights}")
    return list({each.partition("=")[0]: each for each in [*data, *given]}.values())


def measure(name, args, scratch):
    """gepoc starts with an empty cache, since the peers keep none between runs."""
    job, timings, folder = JOBS[name], {}, scratch / name
    overrides = overrides_for(job, args, scratch)
    print(f"\n## {name}\n\n    gepoc {job.command} {' '.join(overrides)}\n", flush=True)
    for repeat in range(1, args.repeats + 1):
        shutil.rmtree(scratch / "cache", ignore_errors=True)
        for who in ["gepoc", *["gepoc, warm cache"] * args.warm, *args.peers]:
            if who in PEERS:
                timing = time_peer(job, who, folder)
            else:
                shutil.rmtree(folder, ignore_errors=True)
                timing = time_gepoc(job, overrides, folder, scratch / "cache")
            timings.setdefault(who, []).append(timing)
            print(f"run {repeat}, {who}: {timing.seconds:.1f} s", file=sys.stderr, flush=True)
    print(f"{table(timings)} Medians of {args.repeats}, on {processor(folder)}.", flush=True)
    if job.command == "race":
        print(*choices(timings, folder), sep="\n", flush=True)
    if not args.keep:
        shutil.rmtree(folder)


def some_of(known):
    def names(text):
        chosen = list(filter(None, text.split(",")))
        if unknown := set(chosen) - known.keys():
            raise argparse.ArgumentTypeError(f"{unknown.pop()} is not one of {', '.join(known)}")
        return chosen

    return names


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--jobs", type=some_of(JOBS), default="ich", help=",".join(JOBS))
    parser.add_argument(
        "--peers", type=some_of(PEERS), default="pytorch,monai,plain", help=",".join(PEERS)
    )
    parser.add_argument("--repeats", type=int, help="default: 3")
    parser.add_argument(
        "--data",
        type=Path,
        help="holds tcga_contrast and ct_ich; without it, data is generated and weights are random",
    )
    parser.add_argument("--weights", type=Path, help="AlexNet's, as .safetensors")
    parser.add_argument("--warm", action="store_true", help="also time gepoc with a filled cache")
    parser.add_argument("--short", action="store_true", help="a trial: " + " ".join(SHORT))
    parser.add_argument("--keep", type=Path, help="keep each job's last runs in this new folder")
    args = parser.parse_intermixed_args()
    args.repeats = args.repeats or (1 if args.short else 3)

    with tempfile.TemporaryDirectory() as temporary:
        scratch = args.keep or Path(temporary)
        scratch.mkdir(exist_ok=not args.keep)
        for name in args.jobs:
            measure(name, args, scratch)


if __name__ == "__main__":
    main()
