"""A column of keypoints: moved, hidden where the picture was cut off, and swapped in a mirror."""

from collections.abc import Sequence

import numpy as np
import torch

from gpuaug import _cuda
from gpuaug.errors import InputError
from gpuaug.options import Options
from gpuaug.plan.boxes import move_keypoints, move_torchvision_points
from gpuaug.plan.plan import Plan
from gpuaug.targets.columns import Column
from gpuaug.targets.objects import Objects, to_numpy
from gpuaug.targets.table import Packed, Table

Pairs = Sequence[Sequence[int]] | None


def carry_keypoints(column: Column, objects: Objects) -> None:
    """`(objects, points, 2 or 3)`, or `(objects, 2 or 3)` for one point each."""
    joined, trace = objects.join(column), objects.plan.trace
    points = to_numpy(joined)[objects.instances.origin]
    if joined.numel():
        if joined.ndim not in (2, 3) or joined.shape[-1] not in (2, 3):
            shape = tuple(column.tensors()[sample := objects.sample_of(0)].shape)
            raise column.error(sample, f"must have the shape (objects, points, 2 or 3), not {shape}")
        if trace.reshaped:
            objects.check_unit(column, to_numpy(joined)[..., :2])
            skeletons = points if points.ndim == 3 else points[:, None]
            moved, mirrored = move_keypoints(trace, objects.instances, skeletons)
            may_mirror = trace.flips or bool(mirrored.any())
            order = mirror_order(column.title, moved.shape[1], objects.options.keypoint_pairs, may_mirror)
            moved[mirrored] = moved[mirrored][:, order]
            points = moved.reshape(points.shape)
    objects.deal(column, torch.from_numpy(points).float(), joined.device)


def carry_skeleton(column: Column, plan: Plan, options: Options) -> None:
    """`(points, 2 or 3)` with no boxes beside it: each sample is one object."""
    if plan.trace.mixers:
        raise InputError(f"to be mixed, {column.title} must have the shape (objects, points, 2 or 3)")
    skeletons = [tensor[None] if len(tensor) else tensor for tensor in column.tensors()]
    if len({skeleton.shape for skeleton in skeletons if len(skeleton)}) > 1:
        skeletons = column.tensors()  # loose points, with no sides to swap
    table = Table(len(skeletons), {column.key: skeletons})
    stacked = Column(table, column.key, column.names, "keypoints")
    carry_keypoints(stacked, Objects([stacked], plan, options))
    moved = table.cells[column.key]
    points = moved.flat.flatten(0, -2) if moved.flat.ndim == 3 else moved.flat
    column.write(Packed(points, column.lengths(), column.wrapping(plan.size), moved.home))


def carry_torchvision_points(column: Column, plan: Plan, options: Options) -> None:
    """`KeyPoints` of any shape in a translated chain. As in torchvision, none is dropped with a box."""
    results, given, pairs = [], column.tensors(), options.keypoint_pairs
    rows = [to_numpy(points).reshape(-1, 2) for points in given]
    counts = np.array([*map(len, rows)])
    joined, mirrored = move_torchvision_points(
        plan.trace, np.arange(len(rows)).repeat(counts), np.vstack(rows)
    )
    for points, flat, is_mirrored in zip(
        given, np.split(joined, counts.cumsum()[:-1]), mirrored, strict=True
    ):
        moved = flat.reshape(points.shape)
        if pairs and moved.ndim > 1 and moved.size and is_mirrored:
            moved = moved[..., mirror_order(column.title, moved.shape[-2], pairs, True), :]
        results.append(_cuda.upload(torch.from_numpy(moved).float(), points.device))
    wrapping = column.wrapping(plan.size)
    column.write(results if wrapping is None else wrapping(results))


def mirror_order(title: str, count: int, pairs: Pairs, needed: bool) -> np.ndarray:
    if pairs is None and needed and count > 1:
        raise InputError(
            f"{title} would be mirrored without swapping sides. Name the points that swap, as in "
            "Compose(keypoint_pairs=[(left, right), ...]), or say that none do with keypoint_pairs=()."
        )
    order = np.arange(count)
    for left, right in pairs or ():
        if max(left, right) >= count:
            raise InputError(f"keypoint_pairs names point {max(left, right)}, but {title} has {count}")
        order[left], order[right] = right, left
    return order
