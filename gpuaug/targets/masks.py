"""Columns of semantic and of instance masks."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan.boxes import Instances
from gpuaug.plan.plan import Plan
from gpuaug.plan.regions import Regions
from gpuaug.plan.trail import Distortion
from gpuaug.render.masks import MaskMover, distort
from gpuaug.targets.columns import Column
from gpuaug.targets.objects import Objects
from gpuaug.targets.table import Wrapping

_IGNORE = 255


@dataclass(frozen=True)
class _UndrawnMasks:
    masks: list[Tensor]
    regions: Regions
    size: np.ndarray
    wrapping: Wrapping | None

    def _wrapped(self, moved: list[Tensor]) -> list[Tensor]:
        return moved if self.wrapping is None else self.wrapping(moved)


@dataclass(frozen=True)
class _SemanticMasks(_UndrawnMasks):
    fill: float
    distortions: list[Distortion]

    def draw(self, device: torch.device | None) -> list[Tensor]:
        masks = [_cuda.upload(mask, device or mask.device) for mask in self.masks]
        for distortion in self.distortions:
            masks = distort(masks, distortion, self.fill)
        return self._wrapped(MaskMover(self.regions, self.size).semantic(masks, self.fill))


@dataclass(frozen=True)
class _InstanceMasks(_UndrawnMasks):
    instances: Instances

    def draw(self, device: torch.device | None) -> list[Tensor]:
        device = device or max(self.masks, key=len).device
        masks = [_cuda.upload(mask, device) for mask in self.masks]
        return self._wrapped(MaskMover(self.regions, self.size).instances(masks, self.instances))


def carry_semantic_mask(column: Column, plan: Plan, fill: float | None) -> None:
    masks, trail = column.tensors(), plan.trail
    for sample, (mask, (width, height)) in enumerate(zip(masks, trail.source_size.tolist(), strict=True)):
        if mask.shape[-2:] != (height, width):
            raise column.error(
                sample, f"must have the image's shape {(height, width)}, not {tuple(mask.shape)}"
            )
    if len(kinds := {(mask.dtype, mask.shape[:-2]) for mask in masks}) > 1:
        raise InputError(f"{column.title} differs in dtype or channels between samples: {kinds}")
    fill = _fill_for(masks[0].dtype, trail.mask_fill if fill is None else fill)
    wrapping = column.wrapping(plan.size)
    column.write(_SemanticMasks(masks, trail.regions, plan.size, wrapping, fill, trail.distortions))


def _fill_for(dtype: torch.dtype, given: float | None) -> float:
    if given is not None and math.isnan(given):
        raise InputError(
            "this translated chain does not pad masks with one constant, which is all that we can do. "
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
    wrapping = column.wrapping(plan.size)
    column.write(_InstanceMasks(masks, plan.trail.regions, plan.size, wrapping, objects.instances))
