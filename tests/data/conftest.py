import pytest

from tests.data.scans import write_classes


@pytest.fixture
def root(tmp_path):
    """Class folders `no` and `yes`, each with three patients of two slices."""
    return write_classes(tmp_path / "data")
