import gc
import os
import pickle
import signal

import pytest
from hydra._internal.core_plugins.importlib_resources_config_source import (
    ImportlibResourcesConfigSource as PackagedConfigs,
)
from hypothesis import settings

from gepoc.data.demo import write_cohort
from tests.figures import figures_drawn, figures_left_out
from tests.support import PROJECT, gepoc, tiny

# So that a newer processor picks the same precision and convolution. PyTorch reads it on first use.
os.environ.setdefault("ATEN_CPU_CAPABILITY", "avx2")

# A shell's background job ignores it, and tests interrupt runs with it.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests, and the processes that they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEPOC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def no_figures_unless_asked_for():
    with figures_left_out():
        yield


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """Only a power cut could tell. The processes that tests start or kill still wait."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def packaged_configs_are_read_once():
    """Hydra parses them anew for each composition, and then changes them in place."""
    read, kept = PackagedConfigs.load_config, {}

    def fresh_copy(source, config_path):
        if (key := (source.provider, source.path, config_path)) not in kept:
            kept[key] = pickle.dumps(read(source, config_path))
        return pickle.loads(kept[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PackagedConfigs, "load_config", fresh_copy)
        yield


@pytest.fixture
def figures():
    with figures_drawn():
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets; see data/README.md."""
    if not os.environ.get("GEPOC_TEST_DATA"):
        pytest.skip("GEPOC_TEST_DATA is not set")
    return PROJECT / os.environ["GEPOC_TEST_DATA"]


@pytest.fixture(scope="session")
def phantoms(tmp_path_factory):
    """Class folders with two DICOM slices for each of 24 patients."""
    root = tmp_path_factory.mktemp("phantoms")
    write_cohort(root, patients=24, slices=2)
    return root


@pytest.fixture(scope="session")
def reference_run(phantoms, tmp_path_factory, private_cache):
    """An uninterrupted tiny run. Copy it before changing it."""
    run = tmp_path_factory.mktemp("reference") / "run"
    with figures_drawn():
        gepoc("train", *tiny(phantoms, run))
    return run


@pytest.fixture(autouse=True)
def scratch_working_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


def pytest_collection_finish():
    gc.freeze()  # or each full collection searches all that the tests have imported


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA GPU")
