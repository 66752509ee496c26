"""A column of boxes: checked, moved, and the judge of which objects stay."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import InputError
from gpuaug.images import torchvision_kind
from gpuaug.plan.boxes import from_xyxy, move_boxes, move_boxes_stepwise, to_xyxy
from gpuaug.plan.trace import BOX_FORMATS, Reformat
from gpuaug.targets.columns import Column
from gpuaug.targets.objects import Objects, to_numpy
from gpuaug.targets.table import Packed

_FARTHEST_SHARE = 2


def carry_boxes(column: Column, objects: Objects) -> None:
    plan, joined, options = objects.plan, objects.join(column), objects.options
    given, is_relative = _format_of(column, objects)
    boxes, formats = _moved(column, objects, joined, given, is_relative), plan.trace.box_formats(given)
    if np.count_nonzero(formats - (final := int(formats[0]))):
        raise InputError("ConvertBoundingBoxFormat must leave all of a batch's samples in one format")
    if options.output_box_format is not None:
        final, is_relative = _parsed(options.output_box_format)
    elif is_relative:  # ConvertBoundingBoxFormat gives pixels
        is_relative = not any(isinstance(entry, Reformat) for entry in plan.trace.history)
    wrapping = column.wrapping(plan.size)
    if is_relative:
        if wrapping is not None:
            raise InputError(f"{column.title} holds torchvision's BoundingBoxes, which cannot be normalised")
        boxes = boxes / np.tile(plan.size[objects.instances.sample], 2)
    boxes, dtype = from_xyxy(boxes, final), joined.dtype if objects.stepwise else torch.float32
    results = torch.from_numpy(boxes if dtype.is_floating_point else boxes.round()).to(dtype)
    wrapping = wrapping and replace(wrapping, format=BOX_FORMATS[final])
    column.write(Packed(results, objects.counts_after(), wrapping, joined.device))


def locate_boxes(column: Column, objects: Objects) -> np.ndarray:
    return _moved(column, objects, objects.join(column), *_format_of(column, objects))


def _moved(column: Column, objects: Objects, joined: Tensor, format: int, is_relative: bool) -> np.ndarray:
    """The xyxy boxes that stay. If they are the judge, the others leave `objects.instances`."""
    trace, instances = objects.plan.trace, objects.instances
    if len(joined) and joined.shape[1:] != (4,):
        shape = tuple(column.tensors()[sample := objects.sample_of(0)].shape)
        raise column.error(sample, f"must have the shape (K, 4), not {shape}")
    if objects.bounds is not None:
        return objects.bounds
    boxes = to_numpy(joined).reshape(-1, 4)
    if objects.stepwise and column is objects.judge:
        whole, clamped = not joined.is_floating_point(), column.example.clamping_mode is not None
        boxes, keep = move_boxes_stepwise(trace, instances.sample, boxes, format, whole, clamped)
    else:
        boxes = _in_pixels(column, objects, boxes, is_relative)
        _check_corners(column, objects, boxes := to_xyxy(boxes, format))
        if not trace.moved:
            return boxes[instances.origin]
        boxes, keep = move_boxes(trace, instances, boxes)
    if column is not objects.judge:
        return boxes
    objects.instances = instances.take(keep)
    return boxes[keep]


def _in_pixels(column: Column, objects: Objects, boxes: np.ndarray, is_relative: bool) -> np.ndarray:
    if not is_relative:
        # "xyxy" is the default, so it is only named to confirm it, or for Hugging Face's objects.
        is_confirmed = objects.options.box_format == "xyxy" and column.holder != "objects"
        if not is_confirmed and (objects.plan.trace.moved or objects.options.output_box_format):
            objects.check_unit(column, boxes)
        return boxes
    if (too_far := np.abs(boxes).max(axis=1) > _FARTHEST_SHARE).any():
        row, format = int(too_far.argmax()), objects.options.box_format
        raise column.error(
            objects.sample_of(row), f"holds {boxes[row].tolist()}, but {format!r} is from 0 to 1"
        )
    return boxes * np.tile(objects.plan.trace.source_size.repeat(objects.counts, axis=0), 2)


def _check_corners(column: Column, objects: Objects, boxes: np.ndarray) -> None:
    finite, ordered = np.isfinite(boxes), boxes[:, 2:] >= boxes[:, :2]
    if not (finite.all() and ordered.all()):
        row = int(np.argmin(finite.all(axis=1) & ordered.all(axis=1)))
        problem = (
            f"holds {boxes[row].tolist()}; boxes are finite (x1, y1, x2, y2), with x1 <= x2 and y1 <= y2, "
            "unless Compose(box_format=) says otherwise"
        )
        raise column.error(objects.sample_of(row), problem)


def _format_of(column: Column, objects: Objects) -> tuple[int, bool]:
    name = torchvision_format(column, objects.plan.trace.source_size, BOX_FORMATS)
    return _parsed(name or objects.options.box_format or "xyxy")


def _parsed(format: str) -> tuple[int, bool]:
    """Its number in `BOX_FORMATS`, and whether it is in shares of the image's size."""
    return BOX_FORMATS.index(format.removesuffix("n").upper()), format.endswith("n")


def torchvision_format(column: Column, source_size: np.ndarray, allowed: tuple[str, ...]) -> str | None:
    """The format's name, if the column holds torchvision's `BoundingBoxes`."""
    if column.is_plain:
        return None
    formats = {
        sample: value.format.name if torchvision_kind(value) == "BoundingBoxes" else None
        for sample, value in enumerate(column.values)
        if value is not None
    }
    if not any(formats.values()):
        return None
    first = next(iter(formats.values()))
    for sample, name in formats.items():
        if name != first or name not in allowed:
            raise column.error(
                sample, f"must be BoundingBoxes in one of the formats {list(allowed)}, all alike"
            )
        canvas, size = tuple(column.values[sample].canvas_size), tuple(source_size[sample, ::-1].tolist())
        if canvas != size:
            raise column.error(sample, f"has canvas_size {canvas}, but the image is {size}")
    return first
