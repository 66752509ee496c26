import gc

import pytest
import torch

from gpuaug import _cuda
from tests.decode.samples import KINDS
from tests.loader.helpers import SLACK, Journal, write_pictures


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker
    if marker("every_device") and not marker("cpu_only") and not marker("gpu"):
        devices = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
        metafunc.parametrize("default_device", devices, indirect=True)


@pytest.fixture(autouse=True)
def default_device(request, monkeypatch):
    """The kind of device that a loader takes if it is given none: "cuda" in gpu tests, and else "cpu"."""
    if not request.node.get_closest_marker("gpu"):
        if torch.cuda.is_available():
            monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
            monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
            monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
            monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        return "cpu"
    gc.collect()  # A forked worker that collected an earlier test's CUDA tensors would crash.
    if hasattr(request, "param"):
        by_pillow = request.node.callspec.params.get("decoder") == "pillow"
        monkeypatch.setattr(SLACK, "mean", 0.1 if by_pillow else 2)
        monkeypatch.setattr(SLACK, "most", 1 if by_pillow else 16)
        request.node.model = torch.zeros(1, device="cuda")  # as a script that trains there has
    return "cuda"


@pytest.fixture(params=["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    """The kind of a device that is the default one, and on which this process holds memory."""
    if request.param == "meta":
        resolve = _cuda.resolve_device
        monkeypatch.setattr(
            _cuda, "resolve_device", lambda given: resolve("meta" if given is None else given)
        )
        monkeypatch.setattr(_cuda, "device_in_use", lambda: torch.device("meta"))
    request.node.model = torch.zeros(1, device=request.param)
    return request.param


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


@pytest.fixture(params=KINDS)
def decoder(request):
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
