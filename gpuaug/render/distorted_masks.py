"""Masks under distortions. Their bytes are drawn as pictures, so what distorts an image serves them too."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuaug.plan.program import Operation, Pass, Program
from gpuaug.plan.regions import Regions
from gpuaug.plan.remap import Remap
from gpuaug.plan.trace import Distortion
from gpuaug.render.backends import Backend, renderer
from gpuaug.render.context import RenderContext
from gpuaug.render.eager.coverage import centres, send
from gpuaug.render.execute import render_flat
from gpuaug.render.masks import MaskJob, plane_pass, renderer_for


class Leg(NamedTuple):
    """From one distortion to the next. Each plane that it makes has a size, and lies on a sample's canvas."""

    planes: Regions
    size: np.ndarray
    sample: np.ndarray

    @classmethod
    def of(cls, regions: Regions, size: np.ndarray, depth: int) -> "Leg":
        """From samples' regions and sizes, where each sample has `depth` planes."""
        rows, level = np.divmod(np.arange(len(regions) * depth), depth)
        sample, source = (column[rows] * depth + level for column in (regions.sample, regions.source))
        planes = Regions(sample, source, regions.matrix[rows], regions.region[rows])
        owner = np.arange(len(size)).repeat(depth)
        return cls(planes.take(np.argsort(sample, kind="stable")), size[owner], owner)


class _Later(NamedTuple):
    """A distortion of the `chosen` planes, which are of these samples, and the pass that follows it."""

    work: Remap | Callable[..., Any]
    chosen: np.ndarray
    sample: np.ndarray
    job: Pass


@dataclass(frozen=True)
class DistortedMasks:
    first: MaskJob
    later: list[_Later]
    dtype: torch.dtype

    @property
    def source(self) -> Tensor:
        return self.first.source

    def draw(self, device: torch.device, backend: Backend) -> Tensor:
        """The new planes, end to end."""
        so_far, flat = self.first, self.first.draw(device, backend)
        context = RenderContext(renderer(renderer_for(flat, device, backend)), device, torch.uint8)
        for later in self.later:
            so_far = replace(so_far, source=flat, source_size=so_far.job.size, job=later.job)
            flat = so_far.from_pictures(_distorted(so_far, later, context))
        return flat.to(self.dtype)


def mask_job(
    masks: Sequence[Tensor], legs: Sequence[Leg], distortions: Sequence[Distortion], fill: float
) -> MaskJob | DistortedMasks:
    """There is a distortion between each two legs."""
    return continued(MaskJob.of(masks, legs[0].planes, legs[0].size, fill), legs, distortions)


def continued(
    first: MaskJob, legs: Sequence[Leg], distortions: Sequence[Distortion]
) -> MaskJob | DistortedMasks:
    """The job of the first leg, and then the rest."""
    later, fill = [], first.fill
    for distortion, before, after in zip(distortions, legs, legs[1:], strict=False):
        assert distortion.work is not None
        chosen = np.flatnonzero(distortion.active[before.sample])
        job = plane_pass(before.size, after.planes, after.size)
        later.append(_Later(distortion.work, chosen, before.sample[chosen], job))
    if not later:
        return first
    source = first.source
    # Each byte costs a picture, and masks of floats mostly hold only 0 and 1.
    is_small = source.is_cpu and source.is_floating_point() and fill in range(256)
    if is_small and torch.equal(source.byte().to(source.dtype), source):
        source = source.byte()
    return DistortedMasks(replace(first, source=source, dtype=source.dtype), later, first.dtype)


def _distorted(masks: MaskJob, later: _Later, context: RenderContext) -> Tensor:
    job, images = masks.as_pictures(context.device)
    if not len(later.chosen):
        return render_flat(Program((), job, len(images)), images, context)
    levels, count = masks.fill_levels, len(masks.source_size)
    pictures = (later.chosen + count * np.arange(len(levels))[:, None]).ravel()
    sample, fill = np.tile(later.sample, len(levels)), levels.repeat(len(later.chosen))
    if isinstance(later.work, Remap):
        work: Any = replace(later.work.take(sample), fill=fill[:, None], nearest=True)
    else:
        work = functools.partial(_nearest_under, later.work, sample, fill)
    numbers = np.append(np.arange(len(images)), -1)  # the last stays for solid layers
    numbers[pictures] = len(images) + np.arange(len(pictures))
    stage = Operation(pictures[:, None], np.arange(len(pictures)), work)
    program = Program((stage,), replace(job, source=numbers[job.source]), len(images) + len(pictures))
    return render_flat(program, images, context)


def _nearest_under(
    function: Callable[..., Any], sample: np.ndarray, fill: np.ndarray, rows: np.ndarray, pictures: Tensor
) -> Tensor:
    """Another library's function would blend the values, so it gets an image of each pixel's coordinates."""
    (samples, which), (height, width) = np.unique(sample[rows], return_inverse=True), pictures.shape[2:]
    x, y = centres(0, width, pictures) / width, centres(0, height, pictures)[:, None] / height
    ruler = torch.stack(torch.broadcast_tensors(x, y, pictures.new_ones(1)))
    x, y, present = function(samples, ruler.repeat(len(samples), 1, 1, 1)).flatten(2).unbind(1)
    column, row = (
        (share / present * length).nan_to_num(0).clamp(0, length - 1).long()
        for share, length in ((x, width), (y, height))
    )
    own = send(which, pictures)
    picked = pictures.flatten(1).gather(1, (row * width + column)[own])
    return torch.where((present < 0.5)[own], send(fill[rows, None], pictures), picked).view(pictures.shape)
