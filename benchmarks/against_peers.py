"""Times gepoc, a plain PyTorch loop and MONAI with Lightning on the same data, splits and recipe.

Takes `gepoc train`'s overrides; without any, it uses generated data and random weights.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

from gepoc.data.demo import write_cohort

PEERS = {"pytorch": "plain_pytorch.py", "monai": "monai_lightning.py"}
FEWEST_FOLDS = ["stopping=predictive", "stopping.max_width=0.999"]


@dataclass
class Timing:
    seconds: float
    gigabytes: float
    folds: list


def timed(command):
    """Whole-process seconds, and the peak memory of its largest process."""
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, *command], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            output.seek(0)
            sys.exit(output.read())
    return seconds, usage.ru_maxrss / 1e6


def runs_in(folder):
    return sorted(path.parent for path in folder.glob("*/run.json"))


def time_gepoc(overrides, folder, cache):
    command = [
        "-m",
        "gepoc",
        "train",
        "-m",
        *overrides,
        f"output_dir={folder}",
        f"cache_dir={cache}",
    ]
    cost = timed(command)
    stored = [json.loads((run / "results.json").read_text()) for run in runs_in(folder)]
    return Timing(*cost, [f | {"epochs": len(f["history"])} for r in stored for f in r["folds"]])


def time_peer(name, folder):
    output = folder / f"{name}.json"
    cost = timed([Path(__file__).parent / "peers" / PEERS[name], output, *runs_in(folder)])
    return Timing(*cost, json.loads(output.read_text()))


def print_table(timings):
    """Medians, and how many times sooner each is than the faster peer."""
    rows = {
        name: (
            median(t.seconds for t in each),
            median(mean(fold["seconds"] for fold in t.folds) for t in each),
            len(each[0].folds),
            median(sum(fold["epochs"] for fold in t.folds) for t in each),
            median(t.gigabytes for t in each),
            median(mean(fold["accuracy"] for fold in t.folds) for t in each),
        )
        for name, each in timings.items()
    }
    best = min((rows[name] for name in PEERS if name in rows), default=next(iter(rows.values())))
    print(
        "| | Process | A fold | Folds | Epochs | Peak | Accuracy "
        "| Per fold | Folds saved | Sooner |"
    )
    print("| --- |" + " ---: |" * 9)
    for name, (seconds, fold, folds, epochs, peak, accuracy) in rows.items():
        sooner, saved = best[0] / seconds, best[2] / folds
        print(
            f"| {name} | {seconds:.0f} s | {fold:.1f} s | {folds} | {epochs:.0f} | {peak:.1f} GB "
            f"| {accuracy:.1%} | {sooner / saved:.2f}x | {saved:.2f}x | {sooner:.2f}x |",
            flush=True,
        )


def same_work(overrides, peers, repeats, scratch):
    """Three folds of every epoch, in alternating runs. The peers keep no cache between runs."""
    overrides, timings = [*overrides, *FEWEST_FOLDS, "train.patience=null"], {}
    for repeat in range(repeats):
        for cache in ("cold", "warm"):
            folder = scratch / f"{cache}{repeat}"
            timing = time_gepoc(overrides, folder, scratch / f"cache{repeat}")
            timings.setdefault(f"gepoc, {cache} cache", []).append(timing)
        for name in peers:
            timings.setdefault(name, []).append(time_peer(name, folder))
    return timings


def whole_answer(overrides, peers, rules, scratch):
    """Each rule resumes the last one's run, and is charged all the time so far."""
    folder, timings, seconds = scratch / "answer", {}, 0
    for rule in rules:
        timing = time_gepoc([*overrides, f"stopping={rule}"], folder, scratch / "cache")
        timing.seconds = seconds = seconds + timing.seconds
        timings[f"gepoc, stopping={rule}"] = [timing]
    return timings | {name: [time_peer(name, folder)] for name in peers}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--answer", action="store_true", help="time whole cross-validations")
    parser.add_argument(
        "--rules", default="predictive,gepoc,none", help="for --answer; end in none"
    )
    parser.add_argument("--peers", default=",".join(PEERS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--short", action="store_true", help="one run of one epoch on 20 pairs")
    parser.add_argument("--keep", type=Path, help="keep the runs in this new folder")
    args = parser.parse_intermixed_args()
    peers = list(filter(None, args.peers.split(",")))

    with tempfile.TemporaryDirectory() as temporary:
        scratch, overrides = args.keep or Path(temporary), args.overrides
        scratch.mkdir(exist_ok=not args.keep)
        if not any(override.startswith("data.root=") for override in overrides):
            write_cohort(scratch / "data", patients=20 if args.short else 416, slices=3)
            overrides = [f"data.root={scratch / 'data'}", "model.weights=none", *overrides]
        if args.short:
            overrides, args.repeats = [*overrides, "train.epochs=1", "data.pairs=20"], 1
        if args.answer:
            print_table(whole_answer(overrides, peers, args.rules.split(","), scratch))
        else:
            print_table(same_work(overrides, peers, args.repeats, scratch))


if __name__ == "__main__":
    main()
