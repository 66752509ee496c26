"""A column of semantic masks, one for each sample."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import ArgumentError, InputError
from gpuaug.options import Options
from gpuaug.plan.plan import Plan
from gpuaug.plan.trace import Trace
from gpuaug.render.backends import Backend
from gpuaug.render.distorted_masks import DistortedMasks, Leg, mask_job
from gpuaug.render.masks import MaskJob, split
from gpuaug.targets.columns import Column
from gpuaug.targets.table import Packed, Wrapping


@dataclass(frozen=True)
class SemanticMasks:
    job: MaskJob | DistortedMasks
    size: np.ndarray
    leading: tuple[int, ...]
    wrapping: Wrapping | None
    backend: Backend

    @property
    def home(self) -> torch.device:
        return self.job.source.device

    def draw(self, device: torch.device | None) -> list[Tensor] | Packed:
        flat = self.job.draw(device or self.home, self.backend)
        if (self.size == self.size[0]).all():
            return Packed(flat.view(len(self.size), *self.leading, *self.size[0, ::-1]), None, self.wrapping)
        masks = split(flat, self.size, [self.leading] * len(self.size))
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
    ends = [*((each.before, each.size) for each in trace.distortions), (trace.regions, plan.size)]
    legs = [Leg.of(regions, size, math.prod(masks[0].shape[:-2])) for regions, size in ends]
    fill = _fill_for(masks[0].dtype, _chosen_fill(column, masks[0], trace, options))
    facts = (tuple(masks[0].shape[:-2]), column.wrapping(plan.size), options.backend)
    column.write(SemanticMasks(mask_job(masks, legs, trace.distortions, fill), plan.size, *facts))


def _chosen_fill(column: Column, mask: Tensor, trace: Trace, options: Options) -> float:
    fills = [options.mask_fill, trace.mask_fill]
    if not (mask.is_floating_point() or mask.dtype == torch.bool):
        fills += [options.void, getattr(column.example, "void", None)]
    fill = next((fill for fill in fills if fill is not None), None)
    if fill is None and trace.unlabelled_padding:
        raise InputError(
            f"{trace.unlabelled_padding} pads the image by reflection, which {column.title} cannot follow. "
            "Pass a value that your loss ignores as Compose(mask_fill=)."
        )
    return fill or 0


def _fill_for(dtype: torch.dtype, fill: float) -> float:
    if math.isnan(fill):
        raise InputError(
            "this translated chain does not pad masks with one constant, which is all that we can do. "
            "Put it in gpuaug.transforms.Compose([chain], mask_fill=...) to choose one."
        )
    if dtype.is_floating_point or dtype == torch.bool:
        return fill
    if fill != int(fill) or not torch.iinfo(dtype).min <= fill <= torch.iinfo(dtype).max:
        raise ArgumentError(f"a {dtype} mask cannot hold the fill {fill:g}; set Compose(mask_fill=)")
    return int(fill)
