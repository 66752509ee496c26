"""Curves that depend on the picture: its mean grey, its range, or its histogram. They stay on the device."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gpuaug import _cuda
from gpuaug.pixels import Pixels
from gpuaug.plan.program import FLAT_RANGE, GREY_WEIGHTS, TO_LEVEL, Colour, Measure
from gpuaug.render.backends import module

_REDUCTIONS: dict[str, Callable[..., Tensor]] = {"mean": torch.mean, "min": torch.amin, "max": torch.amax}


def measure(stage: Measure, pixels: Pixels, dtype: torch.dtype, uses_numba: bool = False) -> Tensor:
    """`(N, 3, 256)`: a curve for each of the stage's images."""
    images = [pixels[number] for number in stage.images.tolist()]
    is_bytes = np.array([image.dtype == torch.uint8 for image in images])
    groups = [rows for rows in (np.flatnonzero(is_bytes), np.flatnonzero(~is_bytes)) if len(rows)]
    curves = torch.cat(
        [_curves(stage.kind, [images[row] for row in rows], dtype, uses_numba) for rows in groups]
    )
    if len(groups) > 1:
        curves = curves.index_select(0, _sent(np.concatenate(groups).argsort(), curves))
    return curves.expand(-1, 3, -1)


def _curves(kind: Colour, images: list[Tensor], dtype: torch.dtype, uses_numba: bool) -> Tensor:
    if kind == Colour.EQUALISE:
        return _equalising(_histograms(images, uses_numba)).to(dtype) / 255
    names = ("mean",) if kind == Colour.CONTRAST else ("min", "max")
    if images[0].dtype == torch.uint8:
        histograms = _histograms(images, uses_numba)
        figures = [_from_histograms(histograms, name, dtype) for name in names]
    elif images[0].is_cpu:
        figures = [torch.stack([_REDUCTIONS[name](image, (1, 2)) for image in images]) for name in names]
    else:
        figures = reduced_together(images, names)
    if kind == Colour.CONTRAST:
        (means,) = figures
        weights = GREY_WEIGHTS if means.shape[1] == 3 else (1.0,)
        grey = torch.stack(
            [mean * weight for mean, weight in zip(means.unbind(1), weights, strict=True)]
        ).sum(0)
        return grey[:, None, None].expand(-1, means.shape[1], 256)
    low, high = figures
    is_flat = high - low < FLAT_RANGE
    gain = 1 / torch.where(is_flat, 1, high - low)
    return pad(torch.stack([gain, torch.where(is_flat, 0, -low * gain)], dim=2), (0, 254))


def reduced_together(images: list[Tensor], names: tuple[str, ...]) -> list[Tensor]:
    """Each named figure as `(N, C)`, by the same few launches for any number of images and sizes."""
    values, areas = _end_to_end(images)
    if (areas == areas[0]).all():
        return [_REDUCTIONS[name](values.view(len(values), len(images), -1), 2).T for name in names]
    lengths = _sent(np.tile(areas, len(values)), values)
    figures = (torch.segment_reduce(values.flatten(), name, lengths=lengths, unsafe=True) for name in names)
    return [figure.view(-1, len(images)).T for figure in figures]


def _histograms(images: list[Tensor], uses_numba: bool) -> Tensor:
    """`(N, C, 256)`."""
    if uses_numba and images[0].dtype == torch.uint8:
        return module("cpu.histograms").histograms(images)
    values, areas = _end_to_end(images)
    if values.is_floating_point():
        values = values.detach().nan_to_num(0).clamp(0, 1) * TO_LEVEL
    starts = torch.arange(0, 256 * len(images), 256, device=values.device)
    bins = values.long() + starts.repeat_interleave(_sent(areas, values), output_size=values.shape[1])
    counts = bins.new_zeros((len(values), 256 * len(images)))
    counts.scatter_add_(1, bins, bins.new_ones(1).expand_as(bins))
    return counts.view(len(values), -1, 256).transpose(0, 1)


def _from_histograms(histograms: Tensor, name: str, dtype: torch.dtype) -> Tensor:
    levels = torch.arange(256, device=histograms.device)
    if name == "mean":
        return (histograms * levels).sum(2).to(dtype) / (255 * histograms.sum(2)).to(dtype)
    present = torch.where(histograms > 0, levels, 255 if name == "min" else 0)
    return _REDUCTIONS[name](present, 2).to(dtype) / 255


def _equalising(histograms: Tensor) -> Tensor:
    """Pillow's and torchvision's levels: the pixels below each, in 255ths of those below the brightest."""
    below = histograms.cumsum(2) - histograms
    step = torch.where(histograms > 0, below, 0).amax(2, keepdim=True) // 255
    spread = ((below + step // 2) // step.clamp_min(1)).clamp_max(255)
    return torch.where(step > 0, spread, torch.arange(256, device=histograms.device))


def _end_to_end(images: list[Tensor]) -> tuple[Tensor, np.ndarray]:
    """`(C, all pixels)`, and how many are each image's."""
    areas = np.array([image.shape[1] * image.shape[2] for image in images])
    if images[0].stride(0) == 1:  # joined as they lie, since `cat` copies strided tensors one by one
        return torch.cat([image.flatten(1).T for image in images]).T, areas
    return torch.cat([image.flatten(1) for image in images], dim=1), areas


def _sent(array: np.ndarray, like: Tensor) -> Tensor:
    return _cuda.upload(torch.from_numpy(array), like.device)
