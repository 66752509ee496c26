"""A column of polygons: moved and clipped on the host, and then handed over or drawn."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.plan.outlines import Outlines, Spans
from gpuaug.render.spans import fill_maps, fill_planes
from gpuaug.targets.columns import Column
from gpuaug.targets.objects import Objects
from gpuaug.targets.stacks import Stacks, reduced
from gpuaug.targets.table import Packed

_CPU = torch.device("cpu")
_FARTHEST = 1e9


@dataclass(frozen=True)
class _Drawn:
    """`sample` is each object's."""

    spans: Spans
    sample: np.ndarray
    stacks: Stacks
    home: torch.device

    def draw(self, device: torch.device | None) -> list[Tensor] | Packed:
        size, device = self.stacks.size, device or self.home
        if self.stacks.counts is None:
            return self.stacks.of(fill_maps(self.spans, self.sample, size, device))
        return self.stacks.of(fill_planes(self.spans, size[self.sample], device))


@dataclass(frozen=True)
class _Listed:
    """For each sample, a list with each object's list of `(V, 2)` rings."""

    outlines: Outlines
    counts: list[int]
    home: torch.device

    def draw(self, device: torch.device | None) -> list[Any]:
        outlines = self.outlines
        points = torch.from_numpy(np.stack([outlines.x, outlines.y], axis=1).astype(np.float32))
        corners = np.bincount(outlines.ring, minlength=len(outlines.owner))
        rings = iter(
            _cuda.upload(points, device or self.home).split_with_sizes(corners[corners > 0].tolist())
        )
        parts = np.bincount(outlines.owner[corners > 0], minlength=len(outlines)).tolist()
        objects = (list(itertools.islice(rings, count)) for count in parts)
        return [list(itertools.islice(objects, count)) for count in self.counts]


def carry_polygons(column: Column, objects: Objects) -> None:
    outlines, options, counts = locate_polygons(column, objects), objects.options, objects.counts_after()
    form, home = options.draw_polygons or ("masks" if column.role == "masks" else None), objects.home
    if form is None:
        column.write(_Listed(outlines, counts, home))
        return
    stride, sample = options.mask_stride, objects.instances.sample
    stacks = Stacks(reduced(objects.plan.size, stride), counts if form == "masks" else None)
    spans = outlines.scaled(1 / stride, 1 / stride).spans(stacks.size[sample])
    column.write_as(form, _Drawn(spans, sample, stacks, home))


def locate_polygons(column: Column, objects: Objects) -> Outlines:
    parts = []
    for sample, value in enumerate(column.values):
        try:
            parts.append(outlines_of(() if value is None else value))
        except (TypeError, ValueError, IndexError) as error:
            forms = "a (V, 2) array, a flat list of x and y, or a list of such parts"
            raise column.error(sample, f"must hold for each object {forms}: {error}") from error
    outlines = Outlines.joined(parts)
    objects.check_unit(column, outlines.bounds())
    return objects.follow(column, outlines)


def outlines_of(objects: Any) -> Outlines:
    """One sample's, from the forms that users give. Raises `ValueError` or `TypeError`."""
    if isinstance(objects, Outlines):
        return objects
    if len(objects) and all(
        not isinstance(shape, dict) and len(shape) == 2 and _array(shape[0]).shape == () for shape in objects
    ):
        raise ValueError("these are points; put one object's in a list of their own")
    outlines = Outlines.of([_rings(shape) for shape in objects])
    if not ((np.abs(outlines.x) < _FARTHEST) & (np.abs(outlines.y) < _FARTHEST)).all():
        raise ValueError("a coordinate is not finite")
    return outlines


def _rings(shape: Any) -> list[np.ndarray]:
    if isinstance(shape, dict):
        raise TypeError('run lengths are not polygons; give those objects as "masks"')
    if not len(shape):
        return []
    first = _array(shape[0])
    is_one_ring = first.shape in ((), (2,)) or all(_array(part).shape == (1, 2) for part in shape)
    rings = [_array(ring) for ring in ([shape] if is_one_ring else shape)]
    rings = [ring[:, 0] if ring.shape[1:] == (1, 2) else ring for ring in rings]  # OpenCV's contours
    for ring in rings:
        if ring.ndim > 2 or ring.size % 2 or (ring.ndim == 2 and ring.shape[1] != 2):
            raise ValueError(f"one has the shape {ring.shape}")
    return [ring.reshape(-1, 2) for ring in rings if ring.size >= 6]  # fewer points enclose nothing


def _array(value: Any) -> np.ndarray:
    return np.asarray(
        value.detach().cpu().double().numpy() if isinstance(value, Tensor) else value, np.float64
    )
