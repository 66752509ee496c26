import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network for a newer release

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--skip-newer-steps", action="store_true", help="for `make oldest`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except ValueError as error:
        if item.config.getoption("--skip-newer-steps") and "but gpuaug follows only" in str(error):
            pytest.skip(str(error))
        raise


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def data():
    """The folder of real datasets."""
    if not os.environ.get("GPUAUG_TEST_DATA"):
        pytest.skip("GPUAUG_TEST_DATA is not set")
    return Path(os.environ["GPUAUG_TEST_DATA"]).resolve()
