"""A column of boxes: checked, moved, and the judge of which objects stay."""

import numpy as np
import torch

from gpuaug.images import torchvision_kind
from gpuaug.plan.boxes import move_boxes, move_boxes_stepwise
from gpuaug.targets.columns import Column
from gpuaug.targets.objects import Objects, to_numpy

# xyxy from each of torchvision's upright formats, as a matrix on the right.
_TO_XYXY = {
    "XYXY": np.eye(4),
    "XYWH": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1.0]]),
    "CXCYWH": np.array([[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]),
}


def carry_boxes(column: Column, objects: Objects) -> None:
    trail, instances = objects.plan.trail, objects.instances
    to_xyxy = None if column.is_plain else _format_matrix(column, trail.source_size)
    joined = objects.join(column)
    if len(joined) and joined.shape[1:] != (4,):
        shape = tuple(column.tensors()[sample := objects.sample_of(0)].shape)
        raise column.error(sample, f"must have the shape (K, 4), not {shape}")
    boxes, dtype = to_numpy(joined).reshape(-1, 4), torch.float32

    if objects.stepwise and to_xyxy is not None:
        whole, clamped = not joined.is_floating_point(), column.example.clamping_mode is not None
        boxes, keep = move_boxes_stepwise(trail, instances.sample, boxes, to_xyxy, whole, clamped)
        boxes, dtype, objects.instances = boxes[keep], joined.dtype, instances.take(keep)
    else:
        boxes = boxes if to_xyxy is None else boxes @ to_xyxy
        _check_corners(column, objects, boxes)
        if trail.moved:
            boxes, keep = move_boxes(trail, instances, boxes)
            boxes, objects.instances = boxes[keep], instances.take(keep)
        boxes = boxes if to_xyxy is None else boxes @ np.linalg.inv(to_xyxy)
    objects.deal(column, torch.from_numpy(boxes).to(dtype), joined.device)


def _check_corners(column: Column, objects: Objects, boxes: np.ndarray) -> None:
    finite, ordered = np.isfinite(boxes), boxes[:, 2:] >= boxes[:, :2]
    if not (finite.all() and ordered.all()):
        row = int(np.argmin(finite.all(axis=1) & ordered.all(axis=1)))
        problem = (
            f"holds {boxes[row].tolist()}; boxes are finite (x1, y1, x2, y2), with x1 <= x2 and y1 <= y2"
        )
        raise column.error(objects.sample_of(row), problem)


def _format_matrix(column: Column, source_size: np.ndarray) -> np.ndarray | None:
    """For torchvision's `BoundingBoxes`, the matrix that makes them xyxy."""
    formats = {
        sample: value.format.name if torchvision_kind(value) == "BoundingBoxes" else None
        for sample, value in enumerate(column.values)
        if value is not None
    }
    if not any(formats.values()):
        return None
    first = next(iter(formats.values()))
    for sample, name in formats.items():
        if name != first or name not in _TO_XYXY:
            raise column.error(
                sample, f"must be BoundingBoxes in one of the formats {list(_TO_XYXY)}, all alike"
            )
        canvas, size = tuple(column.values[sample].canvas_size), tuple(source_size[sample, ::-1].tolist())
        if canvas != size:
            raise column.error(sample, f"has canvas_size {canvas}, but the image is {size}")
    return _TO_XYXY[str(first)]
