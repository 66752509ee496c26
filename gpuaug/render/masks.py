"""Masks follow the regions of a trail with nearest sampling, so their values are never blended."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gpuaug.plan.boxes import Instances
from gpuaug.plan.layers import break_ties, coverage
from gpuaug.plan.matrices import is_upright
from gpuaug.plan.regions import Regions
from gpuaug.plan.trail import Distortion
from gpuaug.render.eager.coverage import centres, covered, send


class MaskMover:
    """Draws masks onto canvases of the `(N, 2)` `size`, as `regions` place their images."""

    def __init__(self, regions: Regions, size: np.ndarray) -> None:
        self._regions, self._size = regions, size.tolist()
        self._box, self._edges = coverage(regions.region)
        self._matrix = break_ties(regions.matrix)
        self._upright = is_upright(self._matrix)

    def _blank(self, sample: int, like: Tensor, leading: Sequence[int], fill: float) -> Tensor:
        width, height = self._size[sample]
        return like.new_full((*leading, height, width), fill)

    def _paste(self, row: int, mask: Tensor, target: Tensor) -> None:
        """Copy what region `row` shows of a `(..., H, W)` mask into `target`."""
        area = left, top, right, bottom = self._box[row].tolist()
        if left >= right or top >= bottom or not mask.numel():
            return
        (height, width), m = mask.shape[-2:], self._matrix[row].ravel().tolist()
        window = target[..., top:bottom, left:right]
        like = mask.new_empty(0, dtype=torch.float32)
        if self._upright[row]:
            columns = (m[0] * (np.arange(left, right) + 0.5) + m[2]) / m[8]
            rows = (m[4] * (np.arange(top, bottom) + 0.5) + m[5]) / m[8]
            moved = mask.index_select(-2, send(rows.astype(np.int64).clip(0, height - 1), like))
            index = send(columns.astype(np.int64).clip(0, width - 1), like)
            moved = moved.gather(-1, index.expand(*moved.shape[:-1], -1))
        else:
            x, y = centres(left, right, like), centres(top, bottom, like)[:, None]
            depth = m[6] * x + (m[7] * y + m[8])
            moved = _pick(
                mask, (m[0] * x + (m[1] * y + m[2])) / depth, (m[3] * x + (m[4] * y + m[5])) / depth
            )
        if self._edges[row].any():
            moved = torch.where(covered(self._box[[row]], self._edges[[row]], area, like)[0], moved, window)
        window.copy_(moved)

    def semantic(self, masks: Sequence[Tensor], fill: float) -> list[Tensor]:
        """One mask a sample, with `fill` wherever no image shows."""
        moved = [self._blank(sample, mask, mask.shape[:-2], fill) for sample, mask in enumerate(masks)]
        for row, (sample, source) in enumerate(zip(self._regions.sample, self._regions.source, strict=True)):
            self._paste(row, masks[source], moved[sample])
        return moved

    def instances(self, masks: Sequence[Tensor], instances: Instances) -> list[Tensor]:
        """From a `(K, H, W)` stack for each input sample, the stack of each output sample's instances."""
        like, lengths = max(masks, key=len), np.array([len(stack) for stack in masks])
        counts = np.bincount(instances.sample, minlength=len(masks))
        moved = [self._blank(sample, like, [count], 0) for sample, count in enumerate(counts.tolist())]
        source_start, sample_start = np.cumsum(lengths) - lengths, np.cumsum(counts) - counts
        runs = np.unique(instances.region, return_index=True, return_counts=True)
        for row, first, count in zip(*(column.tolist() for column in runs), strict=True):
            if row < 0:
                continue
            sample, source = instances.sample[first], self._regions.source[row]
            stack, start = masks[source], first - sample_start[sample]
            if count < len(stack):
                kept = instances.origin[first : first + count] - source_start[source]
                stack = stack.index_select(0, send(kept, stack))
            self._paste(row, stack, moved[sample][start : start + count])
        return moved


def _pick(mask: Tensor, x: Tensor, y: Tensor) -> Tensor:
    height, width = mask.shape[-2:]
    index = y.nan_to_num(0).clamp(0, height - 1).long() * width + x.nan_to_num(0).clamp(0, width - 1).long()
    flat = mask.flatten(-2)
    return flat.gather(-1, index.flatten().expand(*flat.shape[:-1], -1)).unflatten(-1, index.shape)


def distort(masks: Sequence[Tensor], distortion: Distortion, fill: float) -> list[Tensor]:
    """Take masks up to and through a distortion, by distorting an image of each pixel's coordinates."""
    assert distortion.function is not None
    moved = MaskMover(distortion.before, distortion.size).semantic(masks, fill)
    sizes = distortion.size[distortion.samples]
    for width, height in np.unique(sizes, axis=0).tolist():
        samples = distortion.samples[(sizes == (width, height)).all(axis=1)]
        like = moved[0].new_empty(0, dtype=torch.float32)
        x, y = centres(0, width, like) / width, centres(0, height, like)[:, None] / height
        ruler = torch.stack(torch.broadcast_tensors(x, y, like.new_ones(1)))
        with torch.autocast(like.device.type, enabled=False):
            bent = distortion.function(samples, ruler.repeat(len(samples), 1, 1, 1))
        for sample, (x, y, present) in zip(samples.tolist(), bent, strict=True):
            picked = _pick(moved[sample], x / present * width, y / present * height)
            moved[sample] = picked.masked_fill(present < 0.5, fill)
    return moved
