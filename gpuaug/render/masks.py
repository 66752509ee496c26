"""Masks follow a trace in one nearest pass, so their values are never blended."""

import importlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda, _private
from gpuaug.pixels import Pixels
from gpuaug.plan import polygons
from gpuaug.plan.layers import Layers
from gpuaug.plan.outlines import Spans
from gpuaug.plan.program import Filter, Pass
from gpuaug.plan.regions import Regions
from gpuaug.render.backends import Backend, choose_renderer, renderer
from gpuaug.render.canvas import Canvas
from gpuaug.render.spans import _places, zeros
from gpuaug.render.threads import RenderThreads

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class MaskJob:
    """Planes that lie end to end in `source`, and the pass that makes new ones of them.

    Attributes:
        source: It may be narrower than `dtype`, so that less of it travels.
        fill: What shows where no region does.
        hidden: Pixels of the new planes that are 0 after all.
    """

    source: Tensor
    source_size: np.ndarray
    job: Pass
    fill: float
    dtype: torch.dtype
    hidden: Spans | None = None

    @classmethod
    def of(cls, masks: Sequence[Tensor], regions: Regions, size: np.ndarray, fill: float) -> "MaskJob":
        """Each mask is `(..., H, W)`. `regions` and the `(planes, 2)` size count planes, not samples."""
        planes = [math.prod(mask.shape[:-2]) for mask in masks]
        source_size = np.array([mask.shape[:-3:-1] for mask in masks]).reshape(-1, 2).repeat(planes, axis=0)
        source = torch.cat([mask.detach().reshape(-1) for mask in masks])
        return cls(
            _narrowed(source, fill), source_size, plane_pass(source_size, regions, size), fill, source.dtype
        )

    def draw(self, device: torch.device, backend: Backend) -> Tensor:
        """The new planes, end to end."""
        name = renderer_for(self.source, device, backend)
        # Kornia takes many launches, so without Triton the host draws what it holds.
        if name == "kornia" and self.source.is_cpu and renderer_for(self.source, _CPU, backend) == "numba":
            name = "numba"
        flat = self._on_host() if name == "numba" else self._by_renderer(name, device)
        if self.hidden is not None:
            area = self.job.size.prod(axis=1)
            flat.index_fill_(
                0, _places(self.hidden, area.cumsum() - area, self.job.size[:, 0], flat.device)[0], 0
            )
        return _cuda.upload(flat, device).to(self.dtype)

    def _on_host(self) -> Tensor:
        source, count = self.source.cpu(), int(self.job.size.prod(axis=1).sum())
        flat = source.new_full((count,), self.fill) if self.fill else zeros(count, source.dtype, _CPU)
        importlib.import_module("gpuaug.render.cpu.masks").draw(self.job, source, self.source_size, flat)
        return flat

    def _by_renderer(self, name: str, device: torch.device) -> Tensor:
        job, images = self.as_pictures(device)
        canvas = Canvas.blank(job.size, 1, torch.uint8, device)
        renderer(name)(job, images, None, canvas, RenderThreads(1))
        return self.from_pictures(canvas.flat)

    @property
    def fill_levels(self) -> np.ndarray:
        """Each byte of the fill, from 0 to 1."""
        return (
            torch.tensor([self.fill], dtype=self.source.dtype, device="cpu").view(torch.uint8).numpy() / 255
        )

    def as_pictures(self, device: torch.device) -> tuple[Pass, Pixels]:
        """Each byte of the values is drawn as a grey picture of its own, which is exact for any dtype."""
        job, size, depth = self.job, self.source_size, self.source.itemsize
        job = job.repeated(depth, len(size))
        job = replace(job, colour=job.colour + self.fill_levels.repeat(len(self.job.source))[:, None])

        area, count = size.prod(axis=1), depth * len(size)
        offset = np.arange(depth)[:, None] + depth * (area.cumsum() - area)
        strides = np.column_stack([0 * area, depth * size[:, 0], np.full(len(size), depth)])
        source, images = _cuda.upload(self.source, device).view(torch.uint8), Pixels(count)
        images.lay(
            np.arange(count), source, offset.ravel(), *(np.tile(a, (depth, 1)) for a in (size, strides))
        )
        return job, images

    def from_pictures(self, flat: Tensor) -> Tensor:
        return flat.view(self.source.itemsize, -1).T.reshape(-1).view(self.source.dtype)


def plane_pass(source_size: np.ndarray, regions: Regions, size: np.ndarray) -> Pass:
    blank = Layers.whole(regions.sample, regions.source, source_size[regions.source])
    nearest = np.full(len(regions), Filter.NEAREST)
    layers = replace(blank, matrix=regions.matrix, region=regions.region, filter=nearest)
    everyone = np.arange(len(size))
    backdrop = Layers.solid(everyone, polygons.frame_boxes(size), np.zeros((len(size), 3)))
    return Layers.stack([backdrop, layers]).to_pass(everyone, size, 1, as_bytes=False)


def renderer_for(source: Tensor, device: torch.device, backend: Backend) -> str:
    is_fake = _private.is_fake(source) or (device.type == "cuda" and not _cuda.is_real_gpu(device))
    return "kornia" if backend == "kornia" or is_fake else choose_renderer("auto", device)


def _narrowed(values: Tensor, fill: float) -> Tensor:
    if values.is_cpu and values.dtype in (torch.int16, torch.int32, torch.int64) and len(values):
        least, most = map(int, torch.aminmax(values))
        if min(least, fill) >= 0 and max(most, fill) <= 255:
            return values.byte()
    return values


def split(flat: Tensor, size: np.ndarray, leading: Sequence[Sequence[int]]) -> list[Tensor]:
    """Each sample's planes, with its `leading` axes."""
    shapes = [(*axes, height, width) for axes, (width, height) in zip(leading, size.tolist(), strict=True)]
    parts = flat.split_with_sizes([math.prod(shape) for shape in shapes])
    return [part.view(shape) for part, shape in zip(parts, shapes, strict=True)]
