"""Fills runs of pixels, which is all that is left of drawing a polygon. One upload, and a few launches."""

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.plan.outlines import Spans


def fill_planes(spans: Spans, size: np.ndarray, device: torch.device) -> Tensor:
    """A plane of the `(K, 2)` size for each object, end to end: bytes that are 1 inside it."""
    area = size.prod(axis=1)
    places, _ = _places(spans, area.cumsum() - area, size[:, 0], device)
    return zeros(int(area.sum()), torch.uint8, device).index_fill_(0, places, 1)


def fill_maps(spans: Spans, sample: np.ndarray, size: np.ndarray, device: torch.device) -> Tensor:
    """An int32 plane of the `(N, 2)` size for each sample, which numbers its objects from 1.

    `sample` is each object's, and ascends. Where objects overlap, the smallest shows.
    """
    area, number = size.prod(axis=1), np.arange(len(sample)) - np.searchsorted(sample, sample) + 1
    pixels = np.bincount(spans.owner, spans.right - spans.left, len(sample))
    depth = np.empty_like(number)
    depth[np.lexsort((-pixels, sample))] = number
    bits = int(number.max(initial=0)).bit_length()
    places, values = _places(
        spans, (area.cumsum() - area)[sample], size[sample, 0], device, depth << bits | number
    )
    maps = zeros(int(area.sum()), torch.int64, device).scatter_reduce_(0, places, values, "amax")
    return maps.bitwise_and_((1 << bits) - 1).int()


def zeros(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.type == "cpu" and count:  # NumPy's take no time or memory where they are never written
        return torch.from_numpy(np.zeros(count * dtype.itemsize, np.uint8)).view(dtype)
    return torch.zeros(count, dtype=dtype, device=device)


def _places(
    spans: Spans,
    offset: np.ndarray,
    width: np.ndarray,
    device: torch.device,
    values: np.ndarray | None = None,
) -> tuple[Tensor, Tensor]:
    """Where each covered pixel lies, and its object's value."""
    length = spans.right - spans.left
    shift = offset[spans.owner] + spans.row * width[spans.owner] + spans.left - (length.cumsum() - length)
    table = np.stack([length, shift, *([] if values is None else [values[spans.owner]])])
    sent, total = _cuda.upload(torch.from_numpy(table), device), int(length.sum())
    by_pixel = sent[1:].index_select(1, torch.repeat_interleave(sent[0], output_size=total))
    return torch.arange(total, device=device).add_(by_pixel[0]), by_pixel[-1]
