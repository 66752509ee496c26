import importlib
from contextlib import contextmanager

import pytest
import torch

from gpuaug import transforms as T
from gpuaug.plan.effects import Convolution, Median
from gpuaug.render import backends
from tests.render import reference


class Renderer:
    """Runs a transform through one renderer, and gives the result on the CPU."""

    def __init__(self, name, device="cpu"):
        self.name, self.device = name, device
        self.is_interpreted = (name, device) == ("triton", "cpu")

    @contextmanager
    def _chosen(self):
        with pytest.MonkeyPatch.context() as patch:
            if self.name == "reference":
                patch.setattr("gpuaug.render.eager.draw.draw", reference.draw)
            elif self.name == "triton":  # in its interpreter, where there is no GPU
                patch.setitem(backends._FUSED, "cpu", "triton")
            yield

    def __call__(self, transform, images, targets=None, seed=0, **options):
        backend = "fused" if self.name in ("numba", "triton") else "kornia"
        is_batch = isinstance(images, torch.Tensor)
        images = images.to(self.device) if is_batch else [image.to(self.device) for image in images]
        with self._chosen():
            result = T.Compose([transform], backend=backend, **options)(images, targets, seed=seed)
        images, targets = (result, None) if targets is None else result
        if has_views(transform):  # as one long batch
            images = [image for view in images for image in view]
            if targets is not None and isinstance(targets[0], list):
                targets = [target for view in targets for target in view]
        images = images.cpu() if isinstance(images, torch.Tensor) else [image.cpu() for image in images]
        return images if targets is None else (images, targets)


def has_views(transform):
    return any(isinstance(part, T.Views) for part in T.Compose([transform]).modules())


@pytest.fixture
def truth():
    return Renderer("reference")


@pytest.fixture(
    params=[
        "kornia",
        "numba",
        pytest.param("triton", marks=pytest.mark.skipif(torch.cuda.is_available(), reason="runs on the GPU")),
        pytest.param("kornia-cuda", marks=pytest.mark.gpu),
        pytest.param("triton-cuda", marks=pytest.mark.gpu),
    ]
)
def renderer(request, monkeypatch):
    name, *device = request.param.split("-")
    if name == "triton":
        pytest.importorskip("triton")
    if request.param == "triton":  # their loops are slow in the interpreter; test_triton_forms.py runs them
        for work in (Convolution, Median):
            monkeypatch.delitem(importlib.import_module("gpuaug.render.gpu.forms").FORMS, work)
    return Renderer(name, *device)


def noise(*sizes, seed=0):
    """uint8 images laid out as a decoder leaves them: CHW views of HWC bytes."""
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randint(0, 256, (*size, 3), dtype=torch.uint8, generator=generator).permute(2, 0, 1)
        for size in sizes
    ]


def levels_apart(first, second):
    assert [image.shape for image in first] == [image.shape for image in second]
    gaps = [(a.double() - b.double()).abs().max() for a, b in zip(first, second, strict=True)]
    return float(torch.stack(gaps).max()) * 255
