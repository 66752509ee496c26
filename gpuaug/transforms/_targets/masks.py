"""Columns of semantic and of instance masks."""

import math

import torch

from gpuaug import _cuda
from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan.plan import Plan
from gpuaug.render.masks import MaskMover, distort
from gpuaug.transforms._targets.columns import Column
from gpuaug.transforms._targets.objects import Objects, wrapped_like

_IGNORE = 255


def carry_semantic_mask(column: Column, plan: Plan, fill: float | None, device: torch.device | None) -> None:
    masks, trail = [_cuda.upload(mask, device or mask.device) for mask in column.tensors()], plan.trail
    for sample, (mask, (width, height)) in enumerate(zip(masks, trail.source_size.tolist(), strict=True)):
        if mask.shape[-2:] != (height, width):
            raise column.error(
                sample, f"must have the image's shape {(height, width)}, not {tuple(mask.shape)}"
            )
    if len(kinds := {(mask.dtype, mask.shape[:-2]) for mask in masks}) > 1:
        raise InputError(f"{column.title} differs in dtype or channels between samples: {kinds}")
    fill = _fill_for(masks[0].dtype, trail.mask_fill if fill is None else fill)
    for distortion in trail.distortions:
        masks = distort(masks, distortion, fill)
    column.write(wrapped_like(column, MaskMover(trail.regions, plan.size).semantic(masks, fill), plan))


def _fill_for(dtype: torch.dtype, given: float | None) -> float:
    if given is not None and math.isnan(given):
        raise InputError(
            "this torchvision chain does not pad masks with one constant, which is all that we can do. "
            "Put it in gpuaug.transforms.Compose([chain], mask_fill=...) to choose one."
        )
    if dtype.is_floating_point or dtype == torch.bool:
        return given or 0
    fill, limits = _IGNORE if given is None else given, torch.iinfo(dtype)
    if fill != int(fill) or not limits.min <= fill <= limits.max:
        raise ArgumentError(f"a {dtype} mask cannot hold the fill {fill:g}; set Compose(mask_fill=)")
    return int(fill)


def carry_instance_masks(column: Column, objects: Objects) -> None:
    masks, plan = column.tensors(), objects.plan
    for sample, (mask, (width, height)) in enumerate(
        zip(masks, plan.trail.source_size.tolist(), strict=True)
    ):
        if len(mask) and mask.shape[1:] != (height, width):
            raise column.error(sample, f"must have the shape (K, {height}, {width}), not {tuple(mask.shape)}")
    device = objects.device or max(masks, key=len).device
    masks = [_cuda.upload(mask, device) for mask in masks]
    moved = MaskMover(plan.trail.regions, plan.size).instances(masks, objects.instances)
    column.write(wrapped_like(column, moved, plan))
