"""Resampling of several layers at once, with the same filter taps as the fused kernels.

Kornia's warps do not antialias, so a wide filter is summed from several of its bilinear `remap`s, two taps by
two at a time. Upright layers need no 2-D warp: they are filtered down the columns, then along the rows.
"""

from dataclasses import dataclass

import numpy as np
import torch
from kornia.geometry.transform import remap
from torch import Tensor

from gpuaug.pixels import Pixels
from gpuaug.plan.matrices import is_upright, shift
from gpuaug.plan.program import CUBIC_A, WHITE, Filter, Pass, Rim
from gpuaug.render.canvas import to_dtype
from gpuaug.render.eager.coverage import centres, send


@dataclass(frozen=True)
class _Axis:
    """The filters of N layers along one source axis. Tensors are `(N, 1, 1)`."""

    length: Tensor
    support: Tensor
    taps: int
    filter: int

    def find(self, centre: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The first source pixel around each centre, and the weights of it and those after."""
        centre = torch.minimum(centre.nan_to_num(0).clamp_min(0), self.length)
        if self.filter <= Filter.NEAREST:
            return torch.minimum(centre.floor(), self.length - 1), [torch.ones_like(centre)]
        cubic, a = self.filter >= Filter.BICUBIC, CUBIC_A[0] + CUBIC_A[1] * self.filter
        first = (centre - self.support * (2 if cubic else 1) + 0.5).floor().clamp_min(0)
        weights = []
        for tap in range(self.taps):
            distance = (first + (tap + 0.5) - centre).abs() / self.support
            weights.append(
                (_cubic(distance, a) if cubic else (1 - distance).clamp_min(0)) * (first + tap < self.length)
            )
        total = sum(weights)
        return first, [weight / total for weight in weights]

    def fetches(self, centre: Tensor) -> list[tuple[Tensor, Tensor]]:
        """(position, weight) of bilinear reads that add up to the filter. Taps of one sign share a read."""
        first, weights = self.find(centre)
        if self.filter != Filter.BILINEAR and self.filter != Filter.ALIASED:
            return [(first + tap, weight) for tap, weight in enumerate(weights)]
        weights.append(torch.zeros_like(first))
        pairs = [(tap, weights[tap] + weights[tap + 1]) for tap in range(0, self.taps, 2)]
        return [(first + tap + weights[tap + 1] / both.clamp_min(1e-12), both) for tap, both in pairs]

    def share_inside(self, centre: Tensor) -> Tensor:
        return (centre + 0.5).clamp(0, 1) + (self.length - centre + 0.5).clamp(0, 1) - 1


def _cubic(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return torch.where(distance < 1, near, far * (distance < 2))


def sample(job: Pass, rows: np.ndarray, images: Pixels, area: list[int], like: Tensor) -> Tensor:
    """`(N, planes, H, W)`: the xyxy `area` of the output, from layers of one filter and source dtype."""
    window = job.window[rows]
    source = _stack_windows([images[number] for number in job.source[rows].tolist()], window)
    has_levels = not source.is_floating_point()
    if source.dtype == torch.uint16:  # which few of torch's operations take
        source = to_dtype(source, like.dtype)
    matrix = shift(-window[:, :2]) @ job.matrix[rows]
    numbers = send(
        np.column_stack([matrix.reshape(-1, 9), window[:, 2:] - window[:, :2], job.support[rows]]), like
    )
    m = numbers[:, :, None, None].unbind(1)
    taps, filter = job.reach[rows].max(axis=0).tolist(), int(job.filter[rows[0]])
    across, down = (_Axis(m[9 + axis], m[11 + axis], taps[axis], filter) for axis in (0, 1))
    x, y = centres(area[0], area[2], like), centres(area[1], area[3], like)[:, None]

    if is_upright(matrix).all() and not job.rim[rows].any():
        pixels = _filter_along(source, 2, *down.find((m[4] * y + m[5]) / m[8]), like.dtype)
        pixels = _filter_along(pixels, 3, *across.find((m[0] * x + m[2]) / m[8]), like.dtype)
        pixels = pixels.contiguous()
        if source.dtype == torch.uint8:
            pixels = pixels / 255
    else:
        depth = m[6] * x + m[7] * y + m[8]
        u, v = (m[0] * x + m[1] * y + m[2]) / depth, (m[3] * x + m[4] * y + m[5]) / depth
        pixels = _remap_all(to_dtype(source, like.dtype), across.fetches(u), down.fetches(v))
        if job.rim[rows].any():
            share = (across.share_inside(u) * down.share_inside(v)).nan_to_num(0)[:, None]
            rim = send(job.rim[rows, None, None, None], like)
            share = torch.where(rim == Rim.HARD.value, 1, share)
            fill = send(job.colour[rows, :, None, None], like)
            pixels = (pixels * torch.where(rim == Rim.TORCHVISION.value, share, 1) - fill) * share + fill
    if filter >= Filter.BICUBIC and has_levels:
        pixels = pixels.clamp(0, 1)
    if has_levels and not job.steps.size:
        pixels = pixels.masked_fill(pixels > WHITE, 1)
    return pixels.expand(-1, job.colour.shape[1], -1, -1)


def _stack_windows(images: list[Tensor], windows: np.ndarray) -> Tensor:
    """One batch, with each window in the top left corner."""
    crops = []
    for image, (left, top, right, bottom) in zip(images, windows.tolist(), strict=True):
        crops.append(image[:, top:bottom, left:right])
    if len({crop.shape for crop in crops}) == 1:
        return torch.stack(crops)
    shape = [max(sides) for sides in zip(*(crop.shape for crop in crops), strict=True)]
    batch = crops[0].new_zeros((len(crops), *shape))
    for index, crop in enumerate(crops):
        batch[index, :, : crop.shape[1], : crop.shape[2]] = crop
    return batch


def _filter_along(
    source: Tensor, dim: int, first: Tensor, weights: list[Tensor], dtype: torch.dtype
) -> Tensor:
    """With the filtered axis second, each tap copies whole rows, which is far faster than a gather."""
    source = source.movedim(dim, 1)
    count, length, *others = source.shape
    rows, total = source.reshape(count * length, -1).contiguous(), None
    starts = torch.arange(0, count * length, length, device=source.device)[:, None]
    for tap, weight in enumerate(weights):
        index = (first.flatten(1).long() + tap).clamp_max(length - 1) + starts
        values, weight = rows.index_select(0, index.flatten()).to(dtype), weight.reshape(-1, 1)
        total = values * weight if total is None else total.addcmul_(values, weight)
    assert total is not None
    return total.view(count, -1, *others).movedim(1, dim)


def _remap_all(
    source: Tensor, across: list[tuple[Tensor, Tensor]], down: list[tuple[Tensor, Tensor]]
) -> Tensor:
    height, width = source.shape[2:]
    total = None
    for y, row_weight in down:
        for x, column_weight in across:
            grid = ((2 * x + 1) / width - 1, (2 * y + 1) / height - 1)
            values = remap(
                source, *grid, padding_mode="border", align_corners=False, normalized_coordinates=True
            )
            weight = (row_weight * column_weight)[:, None]
            total = values * weight if total is None else total.addcmul_(values, weight)
    assert total is not None
    return total
