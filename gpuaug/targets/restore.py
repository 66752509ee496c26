"""The public helpers that map a model's results on an augmented image back onto the original.

`target` is that image's, from a chain with `record_geometry=True` such as `presets.letterbox_eval()`.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from gpuaug import _cuda
from gpuaug.errors import InputError
from gpuaug.images import plain
from gpuaug.targets.keypoints import Pairs, mirror_order


def restore_boxes(boxes: Tensor, target: Mapping[str, Any]) -> Tensor:
    """Map `(K, 4)` xyxy boxes back onto the original image, clipped to it."""
    back = _inverse(target, boxes.device)
    if boxes.shape[-1:] != (4,):
        raise InputError(f"boxes must have the shape (K, 4), not {tuple(boxes.shape)}")
    left, top, right, bottom = plain(boxes).float().unbind(-1)
    x, y = torch.stack([left, right, right, left], -1), torch.stack([top, top, bottom, bottom], -1)
    limit = _cuda.upload(target["source_size"], boxes.device).flip(0)
    corners = torch.minimum(_moved(back, x, y).clamp_min(0), limit)
    return torch.cat([corners.amin(-2), corners.amax(-2)], -1)


def restore_keypoints(keypoints: Tensor, target: Mapping[str, Any], keypoint_pairs: Pairs = None) -> Tensor:
    """Map `(..., points, 2 or 3)` back, unclipped. A point whose third number is 0 is not visible, and stays.

    If the image was mirrored, the chain's `keypoint_pairs` are needed to swap the sides back. Without them,
    reading from a target on a GPU whether it was makes the host wait.
    """
    back = _inverse(target, keypoints.device)
    if keypoints.shape[-1:] not in ((2,), (3,)):
        raise InputError(f"keypoints must have the shape (..., 2 or 3), not {tuple(keypoints.shape)}")
    points, count = plain(keypoints).float(), keypoints.shape[-2] if keypoints.ndim > 1 else 1
    if count > 1:
        rows = target["matrix"]
        is_mirrored = (rows[0] * torch.linalg.cross(rows[1], rows[2])).sum() < 0
        if keypoint_pairs is None and is_mirrored:
            raise InputError(
                "the image was mirrored, so pass the chain's keypoint_pairs= to swap the sides back; () says "
                "that there are none"
            )
        order = torch.from_numpy(mirror_order("keypoints", count, keypoint_pairs, needed=False))
        swapped = points.index_select(-2, _cuda.upload(order, points.device))
        points = torch.where(_cuda.upload(is_mirrored, points.device), swapped, points)
    moved = torch.cat([_moved(back, points[..., 0], points[..., 1]), points[..., 2:]], -1)
    return torch.where((points[..., 2:] == 0).any(-1, keepdim=True), points, moved)


def restore_rotated_boxes(boxes: Tensor, target: Mapping[str, Any]) -> Tensor:
    """Map `(K, 5)` rotated boxes back, unclipped. After a stretch, each is the box around the slanted one."""
    back = _inverse(target, boxes.device)
    if boxes.shape[-1:] != (5,):
        raise InputError(f"rotated boxes must have the shape (K, 5), not {tuple(boxes.shape)}")
    x, y, width, height, degrees = plain(boxes).float()[..., None].unbind(-2)
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    along, across = torch.cat([-width, width, width, -width], -1), torch.cat([-height] * 2 + [height] * 2, -1)
    corners = _moved(back, x + (along * cos + across * sin) / 2, y + (across * cos - along * sin) / 2)
    side = corners[..., 1, :] - corners[..., 0, :]
    degrees = (torch.atan2(-side[..., 1:], side[..., :1]).rad2deg() + 90) % 180 - 90
    cos, sin, (x, y) = degrees.deg2rad().cos(), degrees.deg2rad().sin(), corners.unbind(-1)
    (left, right), (top, bottom) = (
        axis.aminmax(dim=-1, keepdim=True) for axis in (x * cos - y * sin, x * sin + y * cos)
    )
    u, v = (left + right) / 2, (top + bottom) / 2
    return torch.cat([u * cos + v * sin, v * cos - u * sin, right - left, bottom - top, degrees], -1)


def restore_masks(masks: Tensor, target: Mapping[str, Any], stride: int = 1, fill: float = 0) -> Tensor:
    """Map `(..., H, W)` masks back, at the original's size. Floats are blended, and other dtypes are not.

    `stride` says how many times smaller they are than the augmented image. `fill` is for what that did not
    show. If the target is on a GPU, reading the original's size from it makes the host wait.
    """
    _inverse(target, masks.device)
    if masks.ndim < 2 or 0 in masks.shape[-2:]:
        raise InputError(f"masks must have the shape (..., H, W), not {tuple(masks.shape)}")
    masks, (rows, columns) = plain(masks), masks.shape[-2:]
    y, x = (torch.arange(side, device=masks.device) + 0.5 for side in target["source_size"].tolist())
    x, y = (_moved(_cuda.upload(target["matrix"], masks.device), x, y[:, None]) / stride).unbind(-1)
    if masks.is_floating_point() and masks.numel():
        grid = torch.stack([x * (2 / columns) - 1, y * (2 / rows) - 1], -1)[None]
        planes = grid_sample(masks.reshape(1, -1, rows, columns).float(), grid, "bilinear", "border", False)
        restored = planes.view(*masks.shape[:-2], *x.shape).to(masks.dtype)
    else:
        restored = masks[..., y.long().clamp(0, rows - 1), x.long().clamp(0, columns - 1)]
    return restored.masked_fill(~((x >= 0) & (x < columns) & (y >= 0) & (y < rows)), fill)


def _inverse(target: Mapping[str, Any], device: torch.device) -> Tensor:
    if not isinstance(target, Mapping) or "matrix" not in target or "source_size" not in target:
        raise InputError(
            "the target has no geometry; make the chain with Compose(record_geometry=True), and if your "
            "items have no target dict, take one from gpuaug.targets.records(images)"
        )
    rows = _cuda.upload(target["matrix"], device)
    # The adjugate is the inverse up to a factor, which cancels; unlike `inv`, it does not wait for a GPU.
    return torch.linalg.cross(rows.roll(-1, 0), rows.roll(-2, 0)).T


def _moved(matrix: Tensor, x: Tensor, y: Tensor) -> Tensor:
    x, y, depth = (row[0] * x + row[1] * y + row[2] for row in matrix)
    return torch.stack([x / depth, y / depth], -1)
