from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.against import runner
from benchmarks.sections import training
from gpuaug.bench import machine, python_step, timing, workloads
from gpuaug.bench.model import TinyYolo
from gpuaug.bench.photos import Photos
from gpuaug.bench.synthetic import write_synthetic_set, write_voc_sample


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    write_synthetic_set(root, 6)
    return root


@pytest.fixture(scope="session")
def rectangles(tmp_path_factory):
    """Black pictures of several sizes, each with one white, labelled rectangle away from the middle."""
    root = tmp_path_factory.mktemp("rectangles")
    for index, (width, height) in enumerate([(160, 120), (100, 150), (128, 128), (200, 90)]):
        left, top, right, bottom = 4 + 3 * index, height // 5, width // 2, 2 * height // 3
        pixels = np.zeros((height, width, 3), np.uint8)
        pixels[top:bottom, left:right] = 255
        write_voc_sample(root, str(index), Image.fromarray(pixels), [("white", (left, top, right, bottom))])
    return Photos.load(root)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device("cuda", 0) if request.param == "cuda" else torch.device("cpu")


@pytest.fixture(autouse=True)
def a_narrow_detector(monkeypatch):
    """The commands' steps need not be slow to be checked. test_model.py has the real width."""
    for module in (workloads, training):
        monkeypatch.setattr(module, "TinyYolo", partial(TinyYolo, width=1 / 32))


class Clock:
    """Time that passes only by sleeping, so that a timing's arithmetic can be checked exactly."""

    now = 0.0

    def perf_counter(self):
        return self.now

    process_time = perf_counter

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    fake = Clock()
    for module in (machine, python_step, timing, runner, training):
        monkeypatch.setattr(module, "time", fake)
    return fake
