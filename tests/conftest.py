import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from fastreg.solvers import choose

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--compiled", action="store_true", help="send small tables to the kernels too")
    parser.addoption(
        "--general", action="store_true", help="skip the solvers for easy small or wide tables"
    )


def pytest_configure(config):
    if config.getoption("compiled"):
        choose.LARGEST_UNCOMPILED = 0
    if config.getoption("general"):
        choose.is_small_and_narrow = choose.pivots_suit = choose.easy_dual_suits = lambda *_: False


def pytest_collection_modifyitems(items):
    """The longest test goes first, so that no worker waits for it at the end."""
    items.sort(key=lambda item: not item.get_closest_marker("warmup"))


@pytest.fixture
def compiled(monkeypatch):
    """The kernels, which a small table would do without."""
    monkeypatch.setattr(choose, "LARGEST_UNCOMPILED", 0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("FASTREG_REFERENCE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FASTREG_REFERENCE_DATA does not name the folder of reference data")
    return Path(folder)


@pytest.fixture
def small_blocks(monkeypatch, compiled):
    """Many blocks on little data, so that threads and merging take part."""
    monkeypatch.setattr("fastreg.data.source.BLOCK_SIZE", 2**9)
    monkeypatch.setattr("fastreg.solvers.statistics.measuring._LEAST_ROWS", 1)
