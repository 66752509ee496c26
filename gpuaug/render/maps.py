"""Planes of floats with NaN for holes. A pixel is blended, or beside a hole or an infinity, the nearest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.pixels import Pixels
from gpuaug.plan import matrices, polygons
from gpuaug.plan.layers import Layers
from gpuaug.plan.legs import remap_of
from gpuaug.plan.program import Filter, Operation, Pass, Program, Rim, Stage
from gpuaug.plan.remap import Outside
from gpuaug.plan.trace import Distortion
from gpuaug.render.backends import Backend, choose_renderer, needs_kornia, renderer
from gpuaug.render.context import RenderContext
from gpuaug.render.distorted_masks import DistortedMasks, Leg, continued
from gpuaug.render.execute import render_flat
from gpuaug.render.masks import MaskJob, plane_pass


@dataclass(frozen=True)
class MapJob:
    """Planes of float32 that lie end to end in `source`, and the two ways to draw them.

    Attributes:
        nearest: `None` if the result has no holes.
        invalid: What the result has for a hole, and where nothing shows.
    """

    source: Tensor
    source_size: np.ndarray
    blended: Program
    nearest: MaskJob | DistortedMasks | None
    invalid: float

    @classmethod
    def of(
        cls,
        source: Tensor,
        source_size: np.ndarray,
        legs: Sequence[Leg],
        distortions: Sequence[Distortion],
        invalid: float,
    ) -> "MapJob":
        """There is a distortion between each two legs."""
        nearest, fill = None, invalid
        # Looking at a GPU's values would make the host wait.
        if distortions or not (source.is_cpu and source.sum().isfinite()):
            job = plane_pass(source_size, legs[0].planes, legs[0].size)
            nearest = continued(MaskJob(source, source_size, job, math.nan, source.dtype), legs, distortions)
            fill = math.nan
        return cls(source, source_size, _blended(source_size, legs, distortions, fill), nearest, invalid)

    def draw(self, device: torch.device, backend: Backend) -> Tensor:
        """The new planes, end to end."""
        source, nearest, last = _cuda.upload(self.source, device), self.nearest, self.blended.final
        name = choose_renderer(backend, device, needs_kornia([source], ()))
        if nearest is None:
            return self._drawn(self.blended, source, name)
        if name == "triton" and isinstance(nearest, MaskJob):  # its kernel does all the rest in one launch
            assert isinstance(last, Pass)
            rim, colour = np.full_like(last.rim, Rim.HOLES), np.full_like(last.colour, self.invalid)
            return self._drawn(
                replace(self.blended, final=replace(last, rim=rim, colour=colour)), source, name
            )
        if isinstance(nearest, MaskJob):
            nearest = replace(nearest, source=source)
        else:
            nearest = replace(nearest, first=replace(nearest.first, source=source))
        blend, copy = self._drawn(self.blended, source, name), nearest.draw(device, backend)
        flat = torch.where((blend + copy).isfinite(), blend, copy)
        return flat if math.isnan(self.invalid) else flat.masked_fill_(flat.isnan(), self.invalid)

    def _drawn(self, program: Program, source: Tensor, name: str) -> Tensor:
        size, images = self.source_size, Pixels(len(self.source_size))
        area = size.prod(axis=1)
        strides = np.column_stack([0 * area, size[:, 0], np.ones_like(area)])
        images.lay(np.arange(len(size)), source, area.cumsum() - area, size, strides)
        return render_flat(program, images, RenderContext(renderer(name), source.device, torch.float32))


def _blended(
    size: np.ndarray, legs: Sequence[Leg], distortions: Sequence[Distortion], fill: float
) -> Program:
    stages, count = list[Stage](), len(size)
    job = _pass(np.arange(count), size, legs[0], fill)
    for distortion, before, after in zip(distortions, legs, legs[1:], strict=False):
        stages.append(job)
        numbers, count = count + np.arange(len(job)), count + len(job)
        if len(chosen := np.flatnonzero(distortion.active[before.sample])):
            # No fill may blend in. The nearest pixels say where nothing shows.
            remap = remap_of(distortion)
            remap = replace(remap, outside=max(remap.outside, Outside.EDGE), nearest=False)
            stages.append(Operation(numbers[chosen, None], before.sample[chosen], remap))
            numbers[chosen], count = count + np.arange(len(chosen)), count + len(chosen)
        job = _pass(numbers, before.size, after, fill)
    return Program(tuple(stages), job, count)


def _pass(numbers: np.ndarray, size: np.ndarray, leg: Leg, fill: float) -> Pass:
    """The leg reads planes of this `size`, which are the images with these `numbers`."""
    planes, everyone = leg.planes, np.arange(len(leg.size))
    blank = Layers.whole(planes.sample, numbers[planes.source], size[planes.source])
    layers = replace(blank, matrix=planes.matrix, region=planes.region)
    layers = layers.resampled(~matrices.is_lossless(layers.matrix), Filter.BILINEAR)
    backdrop = Layers.solid(everyone, polygons.frame_boxes(leg.size), np.full((len(everyone), 3), fill))
    return Layers.stack([backdrop, layers]).to_pass(everyone, leg.size, 1, as_bytes=False)
