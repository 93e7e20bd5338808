import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests, and the processes that they start, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GEPOC_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets; see data/README.md."""
    if not os.environ.get("GEPOC_TEST_DATA"):
        pytest.skip("GEPOC_TEST_DATA is not set")
    return Path(os.environ["GEPOC_TEST_DATA"]).resolve()
