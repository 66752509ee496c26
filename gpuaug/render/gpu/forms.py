"""Which work between passes has a kernel, and the check of each kernel against Kornia's form at first use."""

import functools
import threading
import warnings
from collections.abc import Iterator
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import GpuaugWarning, UnavailableError
from gpuaug.pixels import Pixels
from gpuaug.plan.effects import Clahe, Convolution, Effect, Median, Noise
from gpuaug.plan.program import Colour, Measure
from gpuaug.plan.remap import Grid, Remap
from gpuaug.render.canvas import Canvas
from gpuaug.render.gpu import clahe, convolution, measures, median, noise, remap
from gpuaug.render.measures import measure

FORMS: dict[type, ModuleType] = {
    Measure: measures,
    Convolution: convolution,
    Noise: noise,
    Median: median,
    Clahe: clahe,
    Remap: remap,
}

_WEIGHTS = np.random.default_rng(0).uniform(-0.3, 0.7, (2, 4, 3))
_NODES = np.random.default_rng(0).uniform(-2, 2, (2, 6, 7))
_EXAMPLES: dict[type, Effect] = {
    Convolution: Convolution(_WEIGHTS[:, 0], _WEIGHTS[:, 1:] / 2, clamps=True, keeps_rim=True),
    Noise: Noise(np.array([2**62 + 1, 5]), np.array([0.1, 0]), np.array([0.1, 0.3])),
    Median: Median(np.array([3, 3])),
    Clahe: Clahe(np.array([40.0, 9.0]), (2, 1)),
    Remap: Remap.of([[Grid(nodes, (4, 3)) for nodes in _NODES]] * 2, np.array([(14, 9), (6, 5)]), np.ones(2)),
}
_MEASURED = {Colour.CONTRAST: 1, Colour.STRETCH: 2, Colour.EQUALISE: 256}
"""How much of a curve each kind fills."""

_CPU = torch.device("cpu")
_first_use = threading.Lock()


def form_of(work: type, device: torch.device) -> ModuleType | None:
    """`None` leaves the work to Kornia. A kernel that fails its check is never skipped silently."""
    if work not in FORMS:
        return None
    with _first_use:
        fault = _fault(work, device)
    if fault:
        warnings.warn(f"{fault}; using Kornia's slower form", GpuaugWarning, stacklevel=2)
    return None if fault else FORMS[work]


def check_all(device: torch.device) -> None:
    if faults := [fault for work in FORMS if (fault := _fault(work, device))]:
        raise UnavailableError("; ".join(faults))


@functools.cache
def _fault(work: type, device: torch.device) -> str | None:
    failed = f"the Triton kernel for {work.__name__} failed on {device}"
    try:
        pairs = _curves(device) if work is Measure else _pictures(_EXAMPLES[work], device)
        gaps = torch.stack([(ours.cpu() - right).abs().max() for ours, right in pairs])
    except Exception as error:  # whatever a compiler or driver raises is reported by the caller
        return f"{failed}: {type(error).__name__}: {error}"
    difference = float(gaps.max()) * 255
    return None if difference <= 1 else f"{failed}: it differs from Kornia by {difference:.1f} of 255 levels"


def _images(sizes: tuple[tuple[int, int], ...], device: torch.device) -> Pixels:
    """One of packed bytes and one of float planes. With few colours, none is near a tie in rounding."""
    generator = np.random.default_rng(0)
    palette = generator.integers(20, 230, (24, 3), np.uint8)
    packed, planes = (palette[generator.integers(0, len(palette), size)] for size in sizes)
    planes = np.ascontiguousarray(planes.transpose(2, 0, 1)) / np.float32(255)
    first, second = (_cuda.upload(torch.from_numpy(image), device) for image in (packed, planes))
    images = Pixels(2)
    for number, image in enumerate((first.permute(2, 0, 1), second)):
        images.put(np.array([number]), image[None])  # as drawn images are held
    return images


def _curves(device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    sizes, numbers = ((47, 51), (23, 37)), np.arange(2)
    images = _images(sizes, device)
    for kind, length in _MEASURED.items():
        curves = torch.full((2, 3, 256), torch.nan, dtype=torch.float32, device=device)
        measures.measure(np.full(2, kind), images, numbers, curves)
        right = measure(Measure(numbers, kind), _images(sizes, _CPU), torch.float32)
        yield curves[..., :length], right[..., :length]


def _pictures(effect: Effect, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    from gpuaug.render.eager import effects as eager  # Kornia is slow to load

    sizes, numbers = ((9, 14), (5, 6)), np.arange(2)
    images = _images(sizes, device)
    canvas = Canvas.blank(images.size(numbers), 3, torch.float32, device)
    canvas.flat.fill_(torch.nan)
    FORMS[type(effect)].apply(effect, images, numbers, canvas)
    on_host = _images(sizes, _CPU)
    for number, ours in enumerate(canvas.images()):
        row = numbers[number : number + 1]
        ((_, right),) = eager.apply(effect.take(row), on_host, row, torch.float32, _CPU)
        assert isinstance(right, Tensor)
        yield ours, right[0]
