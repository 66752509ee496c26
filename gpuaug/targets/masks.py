"""A column of instance masks: a stack of planes for each sample, or outlines that are yet to be drawn."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import InputError
from gpuaug.plan import legs, matrices
from gpuaug.plan.covers import without
from gpuaug.plan.outlines import Outlines, Spans
from gpuaug.plan.polygons import from_boxes
from gpuaug.plan.regions import Regions
from gpuaug.render.backends import Backend
from gpuaug.render.distorted_masks import DistortedMasks, Leg, mask_job
from gpuaug.render.masks import MaskJob
from gpuaug.targets import polygons
from gpuaug.targets.columns import Column
from gpuaug.targets.objects import Objects
from gpuaug.targets.stacks import Stacks, reduced
from gpuaug.targets.table import Packed

_PLANES = 16


@dataclass(frozen=True)
class InstanceMasks:
    """Without any object there is no `job`."""

    job: MaskJob | DistortedMasks | None
    stacks: Stacks
    dtype: torch.dtype
    home: torch.device
    backend: Backend

    def draw(self, device: torch.device | None) -> list[Tensor] | Packed:
        device = device or self.home
        if self.job is None:
            return self.stacks.of(torch.empty(0, dtype=self.dtype, device=device))
        return self.stacks.of(self.job.draw(device, self.backend))


def carry_instance_masks(column: Column, objects: Objects) -> None:
    if isinstance(column.example, Outlines):
        polygons.carry_polygons(column, objects)
        return
    if objects.options.draw_polygons == "instance_map":
        raise InputError(f'draw_polygons="instance_map" needs polygons, but {column.title} holds pixels')
    masks, plan, stride = _checked(column, objects), objects.plan, objects.options.mask_stride
    if column is objects.judge and objects.options.tight_boxes:
        locate_masks(column, objects)
        objects.judge = None  # so that the objects are judged only once
    size, like = reduced(plan.size, stride), max(masks, key=len)
    hidden, instances = _hidden(column, objects, size), objects.instances
    job = None
    if len(instances.sample):
        stacks = [mask.to(like.dtype) for mask in masks if len(mask)]
        job = mask_job(stacks, _legs(objects, size), plan.trace.distortions, 0)
        if isinstance(job, MaskJob):  # a paste does not go with a distortion
            job = replace(job, hidden=hidden)
    layout = Stacks(size, objects.counts_after(), column.wrapping(size))
    column.write(InstanceMasks(job, layout, like.dtype, like.device, objects.options.backend))


def _legs(objects: Objects, size: np.ndarray) -> list[Leg]:
    """Each object has a plane on each leg. The last is of this `size`, which `mask_stride` has reduced."""
    trace, instances, found = objects.plan.trace, objects.instances, list[Leg]()
    ends = [
        (distortion.before, distortion.size, rows, sample, 1)
        for distortion, rows, sample in legs.earlier(trace, instances.earlier, instances.sample)
    ]
    ends.append((trace.regions, size, instances.region, instances.sample, objects.options.mask_stride))
    for regions, canvas, rows, sample, stride in ends:
        rows = rows[shown := np.flatnonzero(rows >= 0)]
        matrix = regions.matrix[rows] @ matrices.stretch(np.full((len(rows), 2), float(stride)))
        planes = Regions(
            shown, shown if found else instances.origin[shown], matrix, regions.region[rows] / stride
        )
        found.append(Leg(planes, canvas[sample], sample))
    return found


def locate_masks(column: Column, objects: Objects) -> Outlines:
    """The pixels' own outlines. An object of which no pixel would be drawn goes."""
    if isinstance(column.example, Outlines):
        return polygons.locate_polygons(column, objects)
    if column.outlines is None:
        # A few planes at a time, so that tracing takes no more memory for more objects.
        masks = [mask.detach().cpu() for mask in _checked(column, objects) if len(mask)]
        stacks = (part for mask in masks for part in mask.split(_PLANES))
        column.outlines = Outlines.joined([Outlines.of_masks(stack.bool().numpy()) for stack in stacks])
    return objects.follow(column, column.outlines, needs_pixels=True)


def _hidden(column: Column, objects: Objects, size: np.ndarray) -> Spans | None:
    """The pixels to clear in the planes of the objects that were pasted over: all around what still shows."""
    if not objects.plan.trace.covers:
        return None
    if objects.instances.showing is None:  # An Albumentations chain has made these objects.
        objects.hide(column, locate_masks)
    shown, instances = locate_masks(column, objects), objects.instances
    scale = 1 / objects.options.mask_stride
    assert column.outlines is not None and instances.showing is not None
    touched = np.flatnonzero(instances.showing[:, 4] < 1)
    whole = column.outlines.take(instances.origin[touched]).moved(objects.forward()[touched])
    around = Outlines.of_corners(from_boxes(whole.bounds() * scale + (-1, -1, 1, 1)))
    spans = around.spans(size := size[instances.sample[touched]])
    spans = without(spans, shown.take(touched).scaled(scale, scale).spans(size), spans.owner)
    return spans._replace(owner=touched[spans.owner])


def _checked(column: Column, objects: Objects) -> list[Tensor]:
    masks, sizes = column.tensors(), objects.plan.trace.source_size.tolist()
    for sample, (mask, (width, height)) in enumerate(zip(masks, sizes, strict=True)):
        if len(mask) and mask.shape[1:] != (height, width):
            raise column.error(sample, f"must have the shape (K, {height}, {width}), not {tuple(mask.shape)}")
    return masks
