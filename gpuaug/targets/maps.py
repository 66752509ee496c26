"""A column of maps, such as depth: floats that move with the image, at a resolution of their own."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import InputError
from gpuaug.options import Options
from gpuaug.pixels import Pixels
from gpuaug.plan import matrices, polygons
from gpuaug.plan.joined import concatenated
from gpuaug.plan.layers import Layers
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import SOLID, Filter, Pass
from gpuaug.plan.regions import Regions
from gpuaug.plan.scaled import Ratio
from gpuaug.render.backends import Backend, choose_renderer, needs_kornia, renderer
from gpuaug.render.canvas import Canvas
from gpuaug.render.masks import MaskJob, split
from gpuaug.render.threads import RenderThreads
from gpuaug.targets.columns import Column
from gpuaug.targets.table import Packed


@dataclass(frozen=True)
class Maps:
    """Each pixel is blended from its neighbours. Where one of those is invalid, it is the nearest instead.

    Attributes:
        source: Planes of `source_size`, end to end, with NaN for what is invalid. If the user has named
            another value for that, they then come again with it, and `nearest` reads those.
        nearest: `None` if no pixel is invalid.
    """

    source: Tensor
    source_size: np.ndarray
    blended: Pass
    nearest: Pass | None
    size: np.ndarray
    leading: tuple[int, ...]
    invalid: float
    backend: Backend

    @property
    def home(self) -> torch.device:
        return self.source.device

    def draw(self, device: torch.device | None) -> list[Tensor] | Packed:
        source = _cuda.upload(self.source, device or self.home)
        name = choose_renderer(self.backend, source.device, needs_kornia([source], ()))
        if self.nearest is None:
            flat = self._drawn(self.blended, source, name)
        else:
            if name == "kornia":  # whose nearest, in a warp, is exact only for bytes
                job = replace(self.nearest, colour=np.zeros_like(self.nearest.colour))
                masks = MaskJob(source, self.source_size, job, self.invalid, source.dtype)
                blended, nearest = (
                    self._drawn(self.blended, source, name),
                    masks.draw(source.device, "kornia"),
                )
            else:
                blended, nearest = self._drawn(
                    concatenated([self.blended, self.nearest]), source, name
                ).chunk(2)
            flat = torch.where(blended.isnan(), nearest, blended)
        if (self.size == self.size[0]).all():
            return Packed(flat.view(len(self.size), *self.leading, *self.size[0, ::-1]))
        return split(flat, self.size, [self.leading] * len(self.size))

    def _drawn(self, job: Pass, source: Tensor, name: str) -> Tensor:
        size, images = self.source_size, Pixels(len(self.source_size))
        area = size.prod(axis=1)
        strides = np.column_stack([0 * area, size[:, 0], np.ones_like(area)])
        images.lay(np.arange(len(size)), source, area.cumsum() - area, size, strides)
        canvas = Canvas.blank(job.size, 1, torch.float32, source.device)
        renderer(name)(job, images, None, canvas, RenderThreads(1))
        return canvas.flat


def carry_map(column: Column, plan: Plan, options: Options) -> None:
    maps, ratio = checked(column, plan)
    invalid = invalid_value(column, options)
    source = torch.cat([each.reshape(-1) for each in maps]).float()
    if not math.isnan(invalid):
        source.masked_fill_(source == invalid, math.nan)
    regions, size = ratio.regions(plan.trace.regions, plan.size), ratio.size(plan.size)
    column.write(
        planned(source, ratio.own, tuple(maps[0].shape[:-2]), regions, size, invalid, options.backend)
    )


def invalid_value(column: Column, options: Options) -> float:
    return dict(options.invalid).get(column.key, math.nan)


def checked(column: Column, plan: Plan) -> tuple[list[Tensor], Ratio]:
    maps, first = [each.detach() for each in column.tensors()], plan.trace.source_size
    for sample, each in enumerate(maps):
        if each.ndim < 2 or not each.numel():
            raise column.error(sample, f"must have the shape (..., H, W), not {tuple(each.shape)}")
    ratio = Ratio.of(first, np.array([each.shape[:-3:-1] for each in maps]))
    if not ratio.fits.all():
        sample = int(ratio.fits.argmin())
        raise column.error(
            sample,
            f"must have the shape (..., H, W) in the proportions of the image's "
            f"{tuple(first[sample, ::-1].tolist())}, not {tuple(maps[sample].shape)}",
        )
    if len(leading := {tuple(each.shape[:-2]) for each in maps}) > 1:
        raise InputError(f"{column.title} differs in channels between samples: {sorted(leading)}")
    return maps, ratio


def planned(
    source: Tensor,
    source_size: np.ndarray,
    leading: tuple[int, ...],
    regions: Regions,
    size: np.ndarray,
    invalid: float,
    backend: Backend,
) -> Maps:
    """`source` is float32 maps end to end, with these `leading` axes, and NaN for what is invalid."""
    depth = math.prod(leading)
    rows, level = np.divmod(np.arange(len(regions) * depth), depth)
    sample, number = (column[rows] * depth + level for column in (regions.sample, regions.source))
    source_size, canvas = source_size.repeat(depth, axis=0), size.repeat(depth, axis=0)
    blank, everyone = Layers.whole(sample, number, source_size[number]), np.arange(len(canvas))
    layers = replace(blank, matrix=regions.matrix[rows], region=regions.region[rows])
    backdrop = Layers.solid(everyone, polygons.frame_boxes(canvas), np.full((len(canvas), 3), invalid))

    def pass_with(filter: Filter) -> Pass:
        resampled = layers.resampled(~matrices.is_lossless(layers.matrix), filter)
        return Layers.stack([backdrop, resampled]).to_pass(everyone, canvas, 1, as_bytes=False)

    blended, nearest = pass_with(Filter.BILINEAR), None
    # Looking at a GPU's values would make the host wait.
    if not (source.is_cpu and source.sum().isfinite()):
        nearest = pass_with(Filter.NEAREST)
        if not math.isnan(invalid):
            again = np.where(nearest.source == SOLID, SOLID, nearest.source + len(source_size))
            source = torch.cat([source, source.nan_to_num(invalid, math.inf, -math.inf)])
            source_size, nearest = np.tile(source_size, (2, 1)), replace(nearest, source=again)
    return Maps(source, source_size, blended, nearest, size, leading, invalid, backend)
