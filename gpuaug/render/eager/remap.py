"""A remap by Kornia's `remap`, on any device."""

from collections.abc import Callable

import numpy as np
import torch
from kornia.geometry.transform import remap as sample_at
from torch import Tensor

from gpuaug.plan.remap import COUNT, START, Outside, Remap, taps
from gpuaug.render.eager.coverage import send


def remap(effect: Remap, size: np.ndarray, gather: Callable[..., Tensor]) -> Tensor:
    # Kornia's coordinates need two pixels along each side.
    images = gather(size.max(axis=0).clip(2), "repeat")
    height, width = images.shape[2:]
    places = _shifts(effect, width, height, images)
    places += send(np.stack(np.meshgrid(np.arange(width), np.arange(height))) * 1.0, images)
    length = send(size[:, :, None, None] * 1.0, images)
    if effect.nearest:
        places = places.add_(0.5).floor_()
    if effect.outside >= Outside.MIRROR:
        rim = 0.5 * (effect.outside == Outside.SYMMETRIC)
        half = (length - 1 + 2 * rim).clamp_min(1)
        places = half - rim - ((places + rim) % (2 * half) - half).abs()
    x, y = places.clamp_min(0).minimum(length - 1).unbind(1)
    result = sample_at(
        images, x, y, "nearest" if effect.nearest else "bilinear", "border", align_corners=True
    )
    if effect.outside >= Outside.EDGE:
        return result
    share = torch.minimum(places + 1, length - places).clamp_(0, 1).prod(dim=1, keepdim=True)
    gain = share * share if effect.outside == Outside.DARKENED_FILL else share
    return result * gain + (1 - share) * send(effect.fill_for(images.shape[1])[..., None, None], images)


def _shifts(effect: Remap, width: int, height: int, like: Tensor) -> Tensor:
    """`(N, 2, H, W)`. Not by matrix products, which a GPU may be set to round to ten bits."""
    grids = effect.grids.reshape(2 * len(effect.grids), 1, -1)
    (columns, across), (rows, down) = (
        taps(grids, *each) for each in enumerate(map(np.arange, (width, height)))
    )
    # Blend down, for every column of nodes, and then across.
    count = grids[..., COUNT]
    every_column = np.minimum(np.arange(count.max()), count - 1)[:, None]
    places = send((grids[..., START] + rows * count)[..., None], like) + send(every_column, like)
    blended = (send(effect.nodes, like)[places] * send(down[..., None], like)).sum(dim=0)
    picks = send(columns[:, :, None], like).expand(-1, -1, height, -1)
    shifts = blended.new_zeros(picks.shape[1:])
    for pick, weight in zip(picks, send(across[:, :, None], like), strict=True):
        shifts.addcmul_(blended.gather(2, pick), weight)
    return shifts.unflatten(0, (-1, 2))
