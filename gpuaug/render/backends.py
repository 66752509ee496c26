"""Which renderer draws a batch."""

import functools
import importlib
import importlib.util
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda, _private
from gpuaug.errors import ArgumentError, GpuaugWarning, UnavailableError
from gpuaug.pixels import Pixels
from gpuaug.plan.matrices import affine_matrix
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Colour, Pass
from gpuaug.render.canvas import Canvas
from gpuaug.render.threads import RenderThreads

Backend = Literal["auto", "kornia", "fused"]
Draw = Callable[[Pass, Pixels, Tensor | None, Canvas, RenderThreads], None]
"""`draw(job, images, curves, canvas, threads)`: all that a renderer is."""

_MODULES = {"kornia": "eager.draw", "numba": "cpu.draw", "triton": "gpu.draw"}
_FUSED = {"cpu": "numba", "cuda": "triton"}
_first_use = threading.Lock()


@functools.cache
def module(name: str) -> ModuleType:
    """A module of `gpuaug.render`, imported at its first use: Numba, Triton and Kornia are slow to load."""
    return importlib.import_module(f"gpuaug.render.{name}")


def renderer(name: str) -> Draw:
    return module(_MODULES[name]).draw


def fused_kernel(device: torch.device) -> str | None:
    return _FUSED.get(device.type)


def check_backend(backend: str) -> None:
    if backend not in get_args(Backend):
        raise ArgumentError(f"backend must be one of {get_args(Backend)}, not {backend!r}")


def needs_kornia(images: Sequence[Tensor], parameters: Iterable[Tensor]) -> str | None:
    """Why no fused kernel can take these images, if none can."""
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in (*images, *parameters)):
        return "the images or a step's parameters require gradients"
    if any(image.dtype == torch.float64 for image in images):
        return "the images are float64"
    if any(map(_private.is_fake, images)):
        return "the images are fake tensors"
    return None


def choose_renderer(backend: Backend, device: torch.device, obstacle: str | None = None) -> str:
    """The renderer's name. A fused kernel that is installed but fails is never skipped silently."""
    if backend == "kornia":
        return "kornia"
    fused = fused_kernel(device)
    if fused is None:
        obstacle = f"there is no fused kernel for {device.type} devices"
    elif obstacle is None and not _is_installed(fused):
        obstacle = f"{fused} is not installed"
    elif obstacle is None:
        with _first_use:
            obstacle = _fault(fused, device)
        if obstacle is None:
            return fused
        if backend == "auto":
            warnings.warn(f"{obstacle}; using the slower Kornia backend", GpuaugWarning, stacklevel=2)
    if backend == "fused":
        raise UnavailableError(f'backend="fused" cannot be used: {obstacle}')
    return "kornia"


@functools.cache
def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


@functools.cache
def _fault(name: str, device: torch.device) -> str | None:
    try:
        if name == "numba":
            module("cpu.draw").entry_point()
        else:
            _check_pass(renderer(name), device)
    except Exception as error:  # whatever a compiler or driver raises is reported by the caller
        return f"the {name} kernel failed on {device}: {type(error).__name__}: {error}"
    return None


def self_check(draw: Draw, device: torch.device) -> None:
    """Every check that a first use of this renderer could run, at once."""
    _check_pass(draw, device)
    if fused_kernel(device) == "triton":
        module("gpu.forms").check_all(device)


def _check_pass(draw: Draw, device: torch.device) -> None:
    """Draw two ragged images, shrunk, turned and recoloured, and raise unless Kornia draws the same."""
    size = np.array([[41, 29], [23, 37]])
    noise = np.random.default_rng(0)
    packed = [
        torch.from_numpy(noise.integers(0, 256, (height, width, 3), np.uint8)) for width, height in size
    ]
    images = Pixels.of([_cuda.upload(image, device).permute(2, 0, 1) for image in packed])
    plan = Plan(size)
    matrix = affine_matrix(scale=(0.37, 0.43), angle=np.array([0, 17]), translate=(1.3, 2.1))
    plan.warp(matrix, (19, 16), fill=(0.2, 0.4, 0.6))
    plan.recolour(Colour.HUE_SATURATION, 0.1, 1.3)
    plan.recolour(Colour.GAIN, 1.1)
    job = plan.finish().final
    assert isinstance(job, Pass)

    pictures = []
    for candidate in (draw, renderer("kornia")):
        canvas = Canvas.blank(job.size, 3, torch.float32, device)
        canvas.flat.fill_(torch.nan)
        candidate(job, images, None, canvas, RenderThreads(1))
        pictures.append(canvas.flat.cpu())
    difference = float((pictures[0] - pictures[1]).abs().max()) * 255
    if not difference <= 1:
        raise UnavailableError(f"it differs from Kornia by {difference:.1f} of 255 levels")
