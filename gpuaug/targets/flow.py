"""A column of optical flow: a map of vectors, which turn, mirror and scale with the picture."""

import math

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.options import Options
from gpuaug.plan import matrices
from gpuaug.plan.plan import Plan
from gpuaug.plan.regions import Regions
from gpuaug.render.distorted_masks import Leg
from gpuaug.render.maps import MapJob
from gpuaug.targets import maps
from gpuaug.targets.columns import Column


def carry_flow(column: Column, plan: Plan, options: Options) -> None:
    """Each region gets a copy of its source with the vectors as they will be, and that moves as a map."""
    for sample, flow in enumerate(column.tensors()):
        if flow.shape[-3:-2] != (2,):
            raise column.error(
                sample, f"must have the shape (2, H, W), with x first, not {tuple(flow.shape)}"
            )
    flows, ratio = maps.checked(column, plan)
    regions, invalid = ratio.regions(plan.trace.regions, plan.size), maps.invalid_value(column, options)
    forward, size = np.linalg.inv(regions.matrix), ratio.own[regions.source]
    group = np.unique(size, axis=0, return_inverse=True)[1].ravel()
    parts = []
    for number in np.unique(group):
        rows = np.flatnonzero(group == number)
        batch = torch.stack([flows[source] for source in regions.source[rows]]).float()
        batch = batch.view(len(rows), -1, *batch.shape[-3:])
        if not math.isnan(invalid):
            batch.masked_fill_((batch == invalid).all(dim=2, keepdim=True), math.nan)
        parts.append(_moved_vectors(batch, forward[rows]).view(-1))
    source = parts[0] if len(parts) == 1 else torch.cat(parts or [flows[0].new_empty(0, dtype=torch.float32)])
    order, leading = group.argsort(kind="stable"), tuple(flows[0].shape[:-2])
    copies = Regions(regions.sample, order.argsort(), regions.matrix, regions.region)
    canvas, depth = ratio.size(plan.size), math.prod(leading)
    job = MapJob.of(source, size[order].repeat(depth, axis=0), [Leg.of(copies, canvas, depth)], (), invalid)
    column.write(maps.Maps(job, canvas, leading, options.backend))


def _moved_vectors(flow: Tensor, forward: np.ndarray) -> Tensor:
    """For `(N, T, 2, H, W)`: from where each matrix takes a vector's start to where it takes its end."""
    entries = _cuda.upload(torch.from_numpy(forward.astype(np.float32)), flow.device)[:, None, :, None, None]
    x, y = flow.split(1, dim=2)
    if not matrices.is_projective(forward):  # Not a matrix product, which autocast and TF32 would round.
        return (entries[:, :, :2, ..., 0] * x).addcmul_(entries[:, :, :2, ..., 1], y)
    rows, columns = (torch.arange(side, device=flow.device) + 0.5 for side in flow.shape[-2:])
    start = entries[..., 0] * columns + entries[..., 1] * rows[:, None] + entries[..., 2]
    step = entries[..., 0] * x + entries[..., 1] * y
    depth = start[:, :, 2:] + step[:, :, 2:]
    moved = (step[:, :, :2] - start[:, :, :2] / start[:, :, 2:] * step[:, :, 2:]) / depth
    return moved.masked_fill_(depth * start[:, :, 2:] <= 0, math.nan)  # It ends beyond the horizon.
