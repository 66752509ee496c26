import gc
import importlib.util

import pytest
import torch

from tests.loader.helpers import Journal, write_pictures


@pytest.fixture(autouse=True)
def on_the_cpu(request, monkeypatch):
    """Tests that are not about the GPU compare with batches on the host, whatever the machine has."""
    if torch.cuda.is_available() and not request.node.get_closest_marker("gpu"):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="session")
def class_folders(tmp_path_factory):
    """Eleven JPEGs in two classes."""
    root = tmp_path_factory.mktemp("classes")
    (root / "dog").mkdir()
    for path in write_pictures(root / "cat", 11)[6:]:
        path.rename(root / "dog" / path.name)
    return root


@pytest.fixture(scope="session")
def paths(class_folders):
    return sorted(class_folders.glob("*/*.jpg"))


@pytest.fixture(params=["pillow", "dali"])
def decoder(request):
    installed = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali")
    if request.param == "dali" and not installed:
        pytest.skip("DALI is not installed")
    return request.param


@pytest.fixture
def no_collector():
    """What is freed in such a test is freed by its last reference going."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def journal(tmp_path_factory):
    return Journal(tmp_path_factory.mktemp("journal") / "entries")
