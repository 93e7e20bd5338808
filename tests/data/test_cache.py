import multiprocessing
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from gepoc import GepocError
from gepoc.data.cache import load_inputs
from gepoc.data.formats import registry
from gepoc.io import array_cache, process_pool
from gepoc.io.array_cache import ArrayCache
from tests.data.scans import build, listed, noise, write_classes, write_ct
from tests.support import is_alive

needs_two_cores = pytest.mark.skipif(os.cpu_count() < 2, reason="one core needs no workers")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def reads(monkeypatch):
    """The files whose headers, and whose pixels, have been read."""
    seen = {"read_header": [], "read_frames": []}
    for name, paths in seen.items():

        def spy(path, *rest, real=getattr(registry, name), paths=paths):  # noqa: B008
            paths.append(path)
            return real(path, *rest)

        monkeypatch.setattr(registry, name, spy)
    return seen


def test_a_small_draw_decodes_only_what_it_takes_and_nothing_twice(tmp_path, cache, reads):
    root = write_classes(tmp_path / "data", patients=3, slices=20)
    # At six pairs the rest are few enough to be scored too.
    for pairs, decoded in [(3, 6), (3, 6), (5, 10), (4, 10), (6, 120), (7, 120)]:
        inputs = load_inputs(build(root, f"data.pairs={pairs}"), cache)
        assert (inputs.shape, inputs.dtype) == ((2 * pairs, 1, 16, 16), np.uint16)
        assert (len(reads["read_header"]), len(reads["read_frames"])) == (120, decoded)


def test_a_changed_file_is_read_again_even_with_its_old_size_and_time(root, cache):
    before = load_inputs(build(root), cache)
    path = root / "no/no0/1.dcm"
    old = path.stat()
    path.write_bytes(path.read_bytes()[:-512] + np.full(256, 2000, "u2").tobytes())
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    after = load_inputs(build(root), cache)
    assert (after[0] == 65535).all()
    assert_array_equal(after[1:], before[1:])


def test_preprocessing_changes_the_inputs_but_not_the_digests(root, cache):
    first, second = build(root), build(root, "data.window=bone")
    assert_frame_equal(listed(first), listed(second))
    assert load_inputs(first, cache).std() > 3 * load_inputs(second, cache).std()
    assert load_inputs(build(root, "data.size=8"), cache).shape == (12, 1, 8, 8)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-50],
        lambda content: content[:200] + bytes([content[200] ^ 1]) + content[201:],
    ],
)
def test_damaged_entries_are_rebuilt(root, cache, damage):
    cohort = build(root)
    expected = load_inputs(cohort, cache)
    for path in cache.glob("*/*/*"):
        path.write_bytes(damage(path.read_bytes()))
    assert_array_equal(load_inputs(cohort, cache), expected)
    assert_frame_equal(listed(build(root)), listed(cohort))


def test_a_file_that_changes_under_a_cohort_is_an_error(root, tmp_path):
    cohort = build(root)
    write_ct(root / "no/no0/1.dcm", noise("another"))
    with pytest.raises(GepocError, match=r"no/no0/1\.dcm: it holds another image now"):
        load_inputs(cohort, tmp_path / "empty cache")


def test_a_cohort_larger_than_memory_is_mapped(root, cache, monkeypatch):
    cohort = build(root)
    in_memory = load_inputs(cohort, cache)
    monkeypatch.setattr(array_cache, "free_memory", lambda: 1000)
    mapped = load_inputs(cohort, cache)
    assert (type(in_memory), type(mapped)) == (np.ndarray, np.memmap)
    assert_array_equal(mapped, in_memory)
    assert not list((cache / "maps").iterdir())


def test_the_cache_is_private(root, cache):
    (cache / "slices").mkdir(0o755, parents=True)
    build(root)
    assert {folder.stat().st_mode & 0o777 for folder in cache.iterdir()} == {0o700}


def test_readers_never_see_a_half_written_entry(cache):
    arrays = ArrayCache(cache, version=1)
    assert arrays.get("../key") is None

    def put_and_get(number):
        arrays.put("../key", np.full(100_000, number, np.float32))
        return np.ptp(arrays.get("../key"))

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(put_and_get, range(40))) == {0}


@needs_two_cores
def test_workers_give_what_one_process_gives(tmp_path, monkeypatch, reads):
    monkeypatch.setattr(process_pool, "FEWEST_FILES", 1)
    roots = [write_classes(tmp_path / name / "data", slices=12) for name in ("workers", "daemon")]
    parallel = build(roots[0])
    assert not reads["read_header"] + reads["read_frames"]
    # As in a Dask worker, which may not have children.
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    serial = build(roots[1])
    assert len(reads["read_frames"]) == 72
    assert_frame_equal(listed(parallel), listed(serial))
    assert_array_equal(*(load_inputs(c, c.root.parent / "cache") for c in (parallel, serial)))


@needs_two_cores
def test_no_worker_outlives_a_killed_parent():
    script = (
        "import time; from gepoc.io.process_pool import ProcessPool\n"
        "for _ in ProcessPool().map(time.sleep, [0] * 32 + [60] * 500, ''): print(flush=True)"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()

    deadline = time.monotonic() + 30
    while any(map(is_alive, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert len(children) >= 2
    assert not any(map(is_alive, children))


def test_the_data_package_needs_neither_torch_nor_hydra():
    script = (
        "import sys, gepoc.data.cohort.assembly, gepoc.data.formats.registry\n"
        "import gepoc.data.conversion\n"
        "sys.exit('torch' in sys.modules or 'hydra' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_files_that_swap_places_are_read_again_though_their_times_agree(root, monkeypatch):
    # As after unpacking an archive and one chmod, which a test cannot bring about for certain.
    monkeypatch.setattr("gepoc.data.files.stamp", lambda status: str(status.st_size))
    for path in root.glob("*/*/*.dcm"):
        path.write_bytes(path.read_bytes().ljust(4000, b"\0"))
    build(root)
    for old, new in (("no/no0", "spare"), ("yes/yes0", "no/no0"), ("spare", "yes/yes0")):
        (root / old).rename(root / new)
    assert listed(build(root)).set_index("path")["patient"]["no/no0/1.dcm"] == "yes0"
