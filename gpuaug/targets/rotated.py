"""A column of rotated boxes: each becomes the smallest box of its direction around what is left of it."""

import numpy as np
import torch

from gpuaug.plan import legs, matrices, rotated
from gpuaug.plan.outlines import Outlines
from gpuaug.targets.boxes import torchvision_format
from gpuaug.targets.columns import Column
from gpuaug.targets.objects import Objects, to_numpy

FORMATS = {"CXCYWHR": 5, "XYWHR": 5, "XYXYXYXY": 8}
"""torchvision's, with their widths. Plain arrays are in the first, or in the last if they have its width."""


def carry_rotated_boxes(column: Column, objects: Objects) -> None:
    format, corners, home = _given(column, objects)
    boxes = _moved(column, objects, corners)[1]
    if format != "CXCYWHR":
        corners = rotated.corners_of(boxes)
        boxes = np.hstack([corners[:, 0], boxes[:, 2:]]) if format == "XYWHR" else corners.reshape(-1, 8)
    objects.deal(column, torch.from_numpy(boxes).float(), home)


def locate_rotated_boxes(column: Column, objects: Objects) -> Outlines:
    return _moved(column, objects, _given(column, objects)[1])[0]


def _moved(column: Column, objects: Objects, corners: np.ndarray) -> tuple[Outlines, np.ndarray]:
    def fitted(outlines: Outlines) -> np.ndarray:
        trace, instances = objects.plan.trace, objects.instances
        start = legs.points_to_last_leg(
            trace, instances.earlier, instances.sample, corners[instances.origin]
        )[0]
        return rotated.around(outlines, matrices.move(objects.forward(), start))

    outlines = objects.follow(column, Outlines.of_corners(corners), lambda each: fitted(each)[:, 2:4])
    return outlines, fitted(outlines)


def _given(column: Column, objects: Objects) -> tuple[str, np.ndarray, torch.device]:
    joined = objects.join(column)
    format = torchvision_format(column, objects.plan.trace.source_size, tuple(FORMATS))
    format = format or ("XYXYXYXY" if joined.shape[1:] == (8,) else "CXCYWHR")
    if len(joined) and joined.shape[1:] != (FORMATS[format],):
        shape = tuple(column.tensors()[sample := objects.sample_of(0)].shape)
        raise column.error(sample, f"must have the shape (K, 5), or (K, 8) for corners, not {shape}")
    rows = to_numpy(joined).reshape(-1, FORMATS[format])
    is_sound = np.isfinite(rows).all(axis=1) & ((rows[:, 2:4] >= 0).all(axis=1) | (format == "XYXYXYXY"))
    if not is_sound.all():
        row = int(is_sound.argmin())
        problem = f"holds {rows[row].tolist()}; rotated boxes are finite, and have no negative side"
        raise column.error(objects.sample_of(row), problem)
    corners = rows.reshape(-1, 4, 2) if format == "XYXYXYXY" else rotated.corners_of(rows)
    if format == "XYWHR":
        corners += rows[:, None, :2] - corners[:, :1]
    elif format == "XYXYXYXY" and (is_crossed := _are_crossed(corners)).any():
        row = int(is_crossed.argmax())
        raise column.error(
            objects.sample_of(row), f"holds {rows[row].tolist()}; corners must go round the box"
        )
    objects.check_unit(column, corners.mean(axis=1, keepdims=True) if format == "XYXYXYXY" else rows[:, :4])
    return format, corners, joined.device


def _are_crossed(corners: np.ndarray) -> np.ndarray:
    """A bow tie turns left at two corners, and right at the other two."""
    side = np.roll(corners, -1, axis=1) - corners
    turn = side[..., 0] * np.roll(side[..., 1], -1, axis=1) - side[..., 1] * np.roll(side[..., 0], -1, axis=1)
    return ((turn > 0).sum(axis=1) == 2) & ((turn < 0).sum(axis=1) == 2)
