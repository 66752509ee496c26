"""A column of semantic masks, one for each sample."""

import math
import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import ArgumentError, GpuaugWarning, InputError
from gpuaug.options import Options
from gpuaug.plan import polygons
from gpuaug.plan.plan import Plan
from gpuaug.plan.regions import Regions
from gpuaug.plan.trace import Distortion
from gpuaug.render.backends import Backend
from gpuaug.render.masks import MaskJob, distort, move_semantic, split
from gpuaug.targets.columns import Column
from gpuaug.targets.table import Packed, Wrapping

_IGNORE = 255


@dataclass(frozen=True)
class SemanticMasks:
    """`first` takes the masks up to the first distortion, or if there is none, to the end."""

    first: MaskJob
    distortions: list[Distortion]
    regions: Regions
    size: np.ndarray
    leading: tuple[int, ...]
    wrapping: Wrapping | None
    backend: Backend

    @property
    def home(self) -> torch.device:
        return self.first.source.device

    def draw(self, device: torch.device | None) -> list[Tensor] | Packed:
        device, fill, leading = device or self.home, self.first.fill, [self.leading] * len(self.size)
        flat = self.first.draw(device, self.backend)
        legs = [*((later.before, later.size) for later in self.distortions[1:]), (self.regions, self.size)]
        for distortion, leg in zip(self.distortions, legs, strict=False):
            masks = distort(split(flat, distortion.size, leading), distortion, fill)
            flat = move_semantic(masks, *leg, fill).draw(device, self.backend)
        if (self.size == self.size[0]).all():
            return Packed(flat.view(len(self.size), *self.leading, *self.size[0, ::-1]), None, self.wrapping)
        masks = split(flat, self.size, leading)
        return masks if self.wrapping is None else self.wrapping(masks)


def carry_semantic_mask(column: Column, plan: Plan, options: Options) -> None:
    masks, trace = column.tensors(), plan.trace
    for sample, (mask, (width, height)) in enumerate(zip(masks, trace.source_size.tolist(), strict=True)):
        if mask.shape[-2:] != (height, width):
            raise column.error(
                sample, f"must have the image's shape {(height, width)}, not {tuple(mask.shape)}"
            )
    if len(kinds := {(mask.dtype, mask.shape[:-2]) for mask in masks}) > 1:
        raise InputError(f"{column.title} differs in dtype or channels between samples: {kinds}")
    given = trace.mask_fill if options.mask_fill is None else options.mask_fill
    leg = next(((first.before, first.size) for first in trace.distortions), (trace.regions, plan.size))
    job = move_semantic(masks, *leg, _fill_for(masks[0].dtype, given))
    if given is None and _is_black_and_white(job.source) and _shows_fill(trace.regions, plan.size):
        message = (
            f"{column.title} holds only 0 and 255, and its padding is 255 too, which usually means 'ignore'. "
            "If 255 is your foreground, pass Compose(mask_fill=0); mask_fill=255 says that it is not."
        )
        warnings.warn(message, GpuaugWarning, stacklevel=2)
    facts = (tuple(masks[0].shape[:-2]), column.wrapping(plan.size), options.backend)
    column.write(SemanticMasks(job, trace.distortions, trace.regions, plan.size, *facts))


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


def _is_black_and_white(values: Tensor) -> bool:
    """Masks on a GPU are not looked at, for that would make the host wait."""
    if not values.is_cpu or values.dtype != torch.uint8:
        return False
    flat = values.numpy()
    return all(((part + np.uint8(1)) <= 1).all() for part in (flat[::101], flat)) and bool(flat.any())


def _shows_fill(regions: Regions, size: np.ndarray) -> bool:
    return bool(
        (np.bincount(regions.sample, polygons.area(regions.region), len(size)) < size.prod(1) - 1).any()
    )
