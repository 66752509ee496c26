"""A column of maps, such as depth: floats that move with the image, at a resolution of their own."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import InputError
from gpuaug.options import Options
from gpuaug.plan.plan import Plan
from gpuaug.plan.scaled import Ratio
from gpuaug.render.backends import Backend
from gpuaug.render.distorted_masks import Leg
from gpuaug.render.maps import MapJob
from gpuaug.render.masks import split
from gpuaug.targets.columns import Column
from gpuaug.targets.table import Packed


@dataclass(frozen=True)
class Maps:
    job: MapJob
    size: np.ndarray
    leading: tuple[int, ...]
    backend: Backend

    @property
    def home(self) -> torch.device:
        return self.job.source.device

    def draw(self, device: torch.device | None) -> list[Tensor] | Packed:
        flat = self.job.draw(device or self.home, self.backend)
        if (self.size == self.size[0]).all():
            return Packed(flat.view(len(self.size), *self.leading, *self.size[0, ::-1]))
        return split(flat, self.size, [self.leading] * len(self.size))


def carry_map(column: Column, plan: Plan, options: Options) -> None:
    (maps, ratio), distortions = checked(column, plan), plan.trace.distortions
    if distortions and (ratio.own != ratio.first).any():
        raise InputError(
            f"{distortions[0].name} works in the image's pixels, so {column.title} must have its size"
        )
    invalid, leading = invalid_value(column, options), tuple(maps[0].shape[:-2])
    source = torch.cat([each.reshape(-1) for each in maps]).float()
    if not math.isnan(invalid):
        source.masked_fill_(source == invalid, math.nan)
    size, depth = ratio.size(plan.size), math.prod(leading)
    ends = [
        *((each.before, each.size) for each in distortions),
        (ratio.regions(plan.trace.regions, plan.size), size),
    ]
    legs = [Leg.of(*end, depth) for end in ends]
    job = MapJob.of(source, ratio.own.repeat(depth, axis=0), legs, distortions, invalid)
    column.write(Maps(job, size, leading, options.backend))


def invalid_value(column: Column, options: Options) -> float:
    """As a float32, like the values. GDAL's usual one, -3.4028235e38, is otherwise just out of range."""
    named = dict(options.invalid).get(column.key, math.nan)
    return torch.tensor(named, dtype=torch.float64, device="cpu").float().item()


def checked(column: Column, plan: Plan) -> tuple[list[Tensor], Ratio]:
    maps, first = [each.detach() for each in column.tensors()], plan.trace.source_size
    for sample, each in enumerate(maps):
        if each.ndim < 2 or not each.numel():
            raise column.error(sample, f"must have the shape (..., H, W), not {tuple(each.shape)}")
    ratio = Ratio.of(first, np.array([each.shape[:-3:-1] for each in maps]))
    if not ratio.fits.all():
        sample = int(ratio.fits.argmin())
        raise column.error(
            sample,
            f"must have the shape (..., H, W) in the proportions of the image's "
            f"{tuple(first[sample, ::-1].tolist())}, not {tuple(maps[sample].shape)}",
        )
    if len(leading := {tuple(each.shape[:-2]) for each in maps}) > 1:
        raise InputError(f"{column.title} differs in channels between samples: {sorted(leading)}")
    return maps, ratio
