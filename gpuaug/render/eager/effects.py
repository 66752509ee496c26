"""The effects as Kornia's functions, on any device. Images of different sizes share one padded batch."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from kornia.augmentation import RandomClahe
from kornia.color import linear_rgb_to_rgb, rgb_to_linear_rgb
from kornia.enhance import jpeg_codec_differentiable
from kornia.filters import filter2d, median_blur
from torch import Tensor

from gpuaug.pixels import Pixels
from gpuaug.plan import effects
from gpuaug.plan.effects import NOISE_BITS, NOISE_FACTORS, TO_XYZ, Effect
from gpuaug.plan.remap import Remap
from gpuaug.render.canvas import Canvas
from gpuaug.render.eager.coverage import send
from gpuaug.render.eager.remap import remap
from gpuaug.render.gather import padded, trimmed

# Pixels worked on at once: a CPU wants temporaries that fit its cache, and a GPU few, large launches.
_CHUNK_PIXELS_CPU, _CHUNK_PIXELS_OTHER = 1 << 18, 1 << 24

Gather = Callable[..., Tensor]
"""`padded`, with its images chosen."""


def apply(
    effect: Effect, images: Pixels, numbers: np.ndarray, dtype: torch.dtype, device: torch.device
) -> Iterator[tuple[np.ndarray, Tensor | Canvas]]:
    """Some rows of `numbers` at a time, with their results."""
    size = images.size(numbers)
    for rows in _calls(effect, size, _CHUNK_PIXELS_CPU if device.type == "cpu" else _CHUNK_PIXELS_OTHER):
        gather = functools.partial(padded, images, numbers[rows], dtype)
        yield rows, trimmed(_FORMS[type(effect)](effect.take(rows), size[rows], gather), size[rows])


def _calls(effect: Effect, size: np.ndarray, budget: int) -> Iterator[np.ndarray]:
    """The rows that can share a call of Kornia's, and whose padded batch keeps to the budget."""
    kinds, copies = np.zeros((len(size), 1), np.int64), np.ones(len(size), np.int64)
    if isinstance(effect, effects.Median):  # which holds all of a pixel's neighbours at once
        kinds, copies = effect.side[:, None], np.maximum(effect.side**2 // 8, 1)
    elif isinstance(effect, effects.Clahe):
        kinds = effect.tile(size)
    for kind in np.unique(kinds, axis=0):
        rows = np.flatnonzero((kinds == kind).all(axis=1))
        rows = rows[size[rows].prod(axis=1).argsort(kind="stable")]
        while len(rows):
            needed = np.maximum.accumulate(size[rows]).prod(axis=1) * copies[rows].cumsum()
            count = max(np.count_nonzero(needed <= budget), 1)
            yield np.sort(rows[:count])
            rows = rows[count:]


def _convolution(effect: effects.Convolution, size: np.ndarray, gather: Gather) -> Tensor:
    (height, width), across = effect.kernel.shape[1:], effect.across
    left, top = width // 2 + across.shape[1] // 2, height // 2
    result = images = gather(size.max(axis=0), "mirror", (left, top))
    for kernel in (across[:, None], effect.kernel):
        if kernel.shape[1:] != (1, 1) or (kernel != 1).any():
            result = filter2d(result.contiguous(), send(kernel, images), padding="valid")
    if effect.keeps_rim:
        x, y = (np.arange(length) for length in size.max(axis=0))
        columns, rows = (x > 0) & (x < size[:, :1] - 1), (y > 0) & (y < size[:, 1:] - 1)
        inside = send(rows[:, None, :, None], images) & send(columns[:, None, None], images)
        result = torch.where(inside, result, images[..., top : top + len(y), left : left + len(x)])
    return result.clamp(0, 1) if effect.clamps else result


def _median(effect: effects.Median, size: np.ndarray, gather: Gather) -> Tensor:
    return median_blur(gather(size.max(axis=0), "repeat").contiguous(), int(effect.side[0]), "replicate")


def _clahe(effect: effects.Clahe, size: np.ndarray, gather: Gather) -> Tensor:
    images = gather(effect.tile(size)[0] * effect.grid, "mirror").nan_to_num(0).clamp(0, 1)
    module = RandomClahe(grid_size=effect.grid[::-1], p=1.0)  # the function takes one limit for a whole batch

    def equalised(values: Tensor) -> Tensor:
        levels = (values.detach() * 255 + 0.5).floor().contiguous()
        return module(levels / 255, {"clip_limit_factor": torch.from_numpy(effect.clip_limit)})

    if images.shape[1] == 1:
        return equalised(images)
    # Kornia's own conversions to CIELAB upload constants, and the host would wait for each.
    xyz = _mixed(rgb_to_linear_rgb(images), TO_XYZ)
    f = torch.where(xyz > 0.008856, xyz.clamp_min(0.008856) ** (1 / 3), 7.787 * xyz + 4 / 29)
    f = f - f[:, 1:2] + (equalised(1.16 * f[:, 1:2] - 0.16) + 0.16) / 1.16
    f = torch.cat([f[:, :2], f[:, 2:].clamp_min(0)], dim=1)
    xyz = torch.where(f > 0.2068966, f**3, (f - 4 / 29) / 7.787)
    return linear_rgb_to_rgb(_mixed(xyz, np.linalg.inv(TO_XYZ))).clamp(0, 1)


def _mixed(images: Tensor, matrix: np.ndarray) -> Tensor:
    """Not a matrix product, which a GPU may be set to round to ten bits."""
    columns = send(matrix.T[:, :, None, None], images)
    return (images[:, :1] * columns[0]).addcmul(images[:, 1:2], columns[1]).addcmul(images[:, 2:], columns[2])


def _jpeg(effect: effects.Jpeg, size: np.ndarray, gather: Gather) -> Tensor:
    images = gather(effect.coded_size(size).max(axis=0), "repeat").nan_to_num(0).clamp(0, 1)
    rgb = (images.flip(1) if effect.as_bgr else images).expand(-1, 3, -1, -1).contiguous()
    # Kornia reads the qualities to check them, so they stay on the host.
    coded = jpeg_codec_differentiable(rgb, torch.from_numpy(effect.quality.astype(np.float32)))
    return coded[:, 1:2] if images.shape[1] == 1 else coded.flip(1) if effect.as_bgr else coded


def _noise(effect: effects.Noise, size: np.ndarray, gather: Gather) -> Tensor:
    images = gather(size.max(axis=0), "repeat")
    columns, rows = effect.keys(*size.max(axis=0))
    rows = np.ascontiguousarray(rows.transpose(0, 2, 1)[:, : images.shape[1] if effect.per_channel else 1])
    bits = (send(rows[..., None], images) ^ send(columns[:, None, None], images)).mul_(NOISE_FACTORS[0])
    bits ^= (bits >> 15) & 0x1FFFF  # torch's shift keeps the sign
    picks = bits.mul_(NOISE_FACTORS[1]) >> (32 - NOISE_BITS)
    shares = picks.to(images.dtype).add_(0.5).mul_(2.0 ** (1 - NOISE_BITS))
    mean, sigma = send(np.stack([effect.mean, effect.sigma * math.sqrt(2)])[..., None, None, None], images)
    result = images + shares.erfinv_().mul_(sigma).add_(mean)
    return result.clamp(0, 1) if effect.clamps else result


_FORMS: dict[type, Callable[[Any, np.ndarray, Gather], Tensor]] = {
    effects.Convolution: _convolution,
    effects.Median: _median,
    effects.Clahe: _clahe,
    effects.Jpeg: _jpeg,
    effects.Noise: _noise,
    Remap: remap,
}
