"""Times reading a cohort against a plain pydicom loop, and how it grows with the file count.

    python benchmarks/data.py [--short] [--series DIR]

Every measurement runs in a fresh process, with the files in the system's page cache. Imports are
not timed, but starting workers is. It writes about 2 GB to the temporary folder and removes it.
"""

import argparse
import io
import multiprocessing
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pydicom
from PIL import Image

from gepoc.config.compose import load
from gepoc.data import conversion, demo
from gepoc.data.cache import load_inputs
from gepoc.data.cohort.assembly import build_cohort

SLICES_PER_PATIENT = 30
PLACEHOLDER = b"12345678"


def template(series: Path | None, side: int, scratch: Path) -> bytes:
    """A CT file whose identifiers hold a placeholder, and which ends with its pixels."""
    if series is None:
        series = scratch / "phantom"
        demo.write_cohort(series, patients=1, slices=1)
    dataset = pydicom.dcmread(min(series.rglob("*.dcm")))
    resized = Image.fromarray(dataset.pixel_array.astype(np.float32)).resize((side, side))
    noisy = np.random.default_rng(0).normal(np.asarray(resized), 10).clip(0, 4095)
    dataset.Rows = dataset.Columns = side
    dataset.PixelData = noisy.astype("<u2").tobytes()
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    mark = PLACEHOLDER.decode()
    dataset.PatientID = f"P{mark}"
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = f"1.2.{mark}", f"1.3.{mark}"
    dataset.SOPInstanceUID = f"1.4.{mark}.{mark[::-1]}"
    content = io.BytesIO()
    dataset.save_as(content)
    return content.getvalue()


def write_files(root: Path, content: bytes, count: int) -> Path:
    for number in range(count):
        patient = number // SLICES_PER_PATIENT
        own = content.replace(PLACEHOLDER[::-1], b"9%07d" % number)
        own = own.replace(PLACEHOLDER, b"9%07d" % patient)
        path = root / ("no", "yes")[patient % 2] / str(patient) / f"{number}.dcm"
        path.parent.mkdir(parents=True, exist_ok=True)
        # The last two pixels make every image different.
        path.write_bytes(own[:-4] + np.array(divmod(number, 1000), "<u2").tobytes())
    os.sync()
    return root


def plain_loop(root: Path, output: Path | None) -> Callable[[], object]:
    """What a study's own script does: HU, window, resize, and keep or save."""

    def run() -> object:
        images = []
        for number, path in enumerate(sorted(root.rglob("*.dcm"))):
            dataset = pydicom.dcmread(path)
            hu = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset)
            windowed = np.clip((hu + 160) / 400, 0, 1).astype(np.float32)
            resized = Image.fromarray(windowed).resize((227, 227), Image.Resampling.BILINEAR)
            images.append(np.rint(np.asarray(resized) * 65535).astype(np.uint16))
            if output:
                Image.fromarray(images[-1]).save(output / f"{number}.png")
        return np.stack(images)

    if output:
        output.mkdir()
    return run


def gepoc(root: Path, output: Path | None, *overrides: str) -> Callable[[], object]:
    """All checks, the split and the model's inputs; or the PNGs, given an output folder."""
    config, cache = load([f"data.root='{root}'", *overrides]), root.with_suffix(".cache")

    def run() -> object:
        cohort = build_cohort(config.data, config.cv, config.seed, cache)
        return conversion.convert(cohort, output, cache) if output else load_inputs(cohort, cache)

    return run


def timed(prepare: Callable[..., Callable[[], object]], *arguments: object) -> float:
    run = prepare(*arguments)
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def measure(*job: object) -> tuple[float, float]:
    """Seconds, and the peak resident MB of the process and its workers together."""
    peak, done = 0, threading.Event()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        process = psutil.Process(pool.submit(os.getpid).result())
        future = pool.submit(timed, *job)
        future.add_done_callback(lambda _: done.set())
        while not done.wait(0.1):
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
        return future.result(), peak / 1e6


def speed(scratch: Path, series: Path | None, count: int) -> None:
    root = write_files(scratch / "speed", template(series, 512, scratch), count)
    print(f"\n{count:,} files of 512 x 512, to 227 x 227\n")
    print("| Job | Plain loop (s) | gepoc (s) | Speed-up |\n| --- | ---: | ---: | ---: |")

    def row(job: str, plain: float, ours: float) -> None:
        print(f"| {job} | {plain:.2f} | {ours:.2f} | {plain / ours:.1f}x |", flush=True)

    plain, _ = measure(plain_loop, root, None)
    row("First start, to arrays", plain, measure(gepoc, root, None)[0])
    row("Second start", plain, measure(gepoc, root, None)[0])
    shutil.rmtree(root.with_suffix(".cache"))
    plain, _ = measure(plain_loop, root, scratch / "plain")
    row("First conversion, to PNG", plain, measure(gepoc, root, scratch / "converted")[0])
    for folder in (root, root.with_suffix(".cache"), scratch / "plain", scratch / "converted"):
        shutil.rmtree(folder)


def growth(scratch: Path, counts: list[int]) -> None:
    content = template(None, 64, scratch)
    print("\nPhantom files of 64 x 64, kept at that size\n")
    print("| Files | Slices used | First start (s) | Second start (s) | Peak memory (MB) |")
    print("| ---: | ---: | ---: | ---: | ---: |")
    for count in counts:
        root = write_files(scratch / f"growth{count}", content, count)
        first, memory = measure(gepoc, root, None, "data.size=64")
        second, _ = measure(gepoc, root, None, "data.size=64")
        print(f"| {count:,} | {count:,} | {first:.2f} | {second:.2f} | {memory:.0f} |", flush=True)
    # As in the paper: a small draw from a large pool.
    shutil.rmtree(root.with_suffix(".cache"))
    pairs = min(624, count // 4)
    job = (gepoc, root, None, "data.size=64", f"data.pairs={pairs}")
    (first, memory), (second, _) = measure(*job), measure(*job)
    print(f"| {count:,} | {2 * pairs:,} | {first:.2f} | {second:.2f} | {memory:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--short", action="store_true", help="a quick trial with few files")
    parser.add_argument(
        "--series", type=Path, help="time copies of a real .dcm from here, not the phantom"
    )
    args = parser.parse_args()
    print(f"{os.cpu_count()} cores, pydicom {pydicom.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        speed(Path(scratch), args.series, 600 if args.short else 3000)
        growth(Path(scratch), [600, 1200] if args.short else [3000, 30_000])


if __name__ == "__main__":
    main()
