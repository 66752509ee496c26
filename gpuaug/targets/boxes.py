"""A column of boxes: checked, moved, and the judge of which objects stay."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import InputError
from gpuaug.images import torchvision_kind
from gpuaug.plan.boxes import Sighting, from_xyxy, move_boxes, move_boxes_stepwise, to_xyxy
from gpuaug.plan.trail import BOX_FORMATS
from gpuaug.targets.columns import Column
from gpuaug.targets.objects import Objects, to_numpy
from gpuaug.targets.table import Packed


def carry_boxes(column: Column, objects: Objects) -> None:
    plan, joined = objects.plan, objects.join(column)
    given = _format_of(column, plan.trail.source_size)
    boxes, formats = _moved(column, objects, joined, given), plan.trail.box_formats(given)
    if np.count_nonzero(formats - (final := int(formats[0]))):
        raise InputError("ConvertBoundingBoxFormat must leave all of a batch's samples in one format")
    boxes, dtype = from_xyxy(boxes, final), joined.dtype if objects.stepwise else torch.float32
    results = torch.from_numpy(boxes if dtype.is_floating_point else boxes.round()).to(dtype)
    wrapping = column.wrapping(plan.size)
    wrapping = wrapping and replace(wrapping, format=BOX_FORMATS[final])
    column.write(Packed(results, objects.counts_after(), wrapping, joined.device))


def sight_boxes(column: Column, objects: Objects) -> Sighting:
    """Where the plan so far has taken the boxes."""
    given = _format_of(column, objects.plan.trail.source_size)
    boxes, instances = _moved(column, objects, objects.join(column), given), objects.instances
    counts = np.array(objects.counts)
    rank = instances.origin - (counts.cumsum() - counts).repeat(counts)[instances.origin]
    return Sighting(instances.sample, boxes, instances.region, rank, int(counts.max()))


def _moved(column: Column, objects: Objects, joined: Tensor, format: int) -> np.ndarray:
    """The xyxy boxes that stay. The others leave `objects.instances`."""
    trail, instances = objects.plan.trail, objects.instances
    if len(joined) and joined.shape[1:] != (4,):
        shape = tuple(column.tensors()[sample := objects.sample_of(0)].shape)
        raise column.error(sample, f"must have the shape (K, 4), not {shape}")
    boxes = to_numpy(joined).reshape(-1, 4)
    if objects.stepwise:
        whole, clamped = not joined.is_floating_point(), column.example.clamping_mode is not None
        boxes, keep = move_boxes_stepwise(trail, instances.sample, boxes, format, whole, clamped)
    else:
        _check_corners(column, objects, boxes := to_xyxy(boxes, format))
        if not trail.moved:
            return boxes
        boxes, keep = move_boxes(trail, instances, boxes)
    objects.instances = instances.take(keep)
    return boxes[keep]


def _check_corners(column: Column, objects: Objects, boxes: np.ndarray) -> None:
    finite, ordered = np.isfinite(boxes), boxes[:, 2:] >= boxes[:, :2]
    if not (finite.all() and ordered.all()):
        row = int(np.argmin(finite.all(axis=1) & ordered.all(axis=1)))
        problem = (
            f"holds {boxes[row].tolist()}; boxes are finite (x1, y1, x2, y2), with x1 <= x2 and y1 <= y2"
        )
        raise column.error(objects.sample_of(row), problem)


def _format_of(column: Column, source_size: np.ndarray) -> int:
    """Its number in `BOX_FORMATS`. Only torchvision's `BoundingBoxes` can be other than xyxy."""
    if column.is_plain:
        return 0
    formats = {
        sample: value.format.name if torchvision_kind(value) == "BoundingBoxes" else None
        for sample, value in enumerate(column.values)
        if value is not None
    }
    if not any(formats.values()):
        return 0
    first = next(iter(formats.values()))
    for sample, name in formats.items():
        if name != first or name not in BOX_FORMATS:
            raise column.error(
                sample, f"must be BoundingBoxes in one of the formats {list(BOX_FORMATS)}, all alike"
            )
        canvas, size = tuple(column.values[sample].canvas_size), tuple(source_size[sample, ::-1].tolist())
        if canvas != size:
            raise column.error(sample, f"has canvas_size {canvas}, but the image is {size}")
    return BOX_FORMATS.index(str(first))
