"""Colour steps through Kornia. Every parameter is a tensor on the device, so none makes the host wait."""

import math

import numpy as np
import torch
from kornia.color import hsv_to_rgb, rgb_to_grayscale, rgb_to_hsv
from kornia.enhance import adjust_gamma
from torch import Tensor

from gpuaug.plan.program import GREY_WEIGHTS, Colour
from gpuaug.render.eager.coverage import send


def recolour(pixels: Tensor, steps: np.ndarray, means: Tensor | None) -> Tensor:
    """Run `(N, S, STEP_WIDTH)` steps on `(N, 3, H, W)` pixels; `means` is each image's mean grey."""
    for step in steps.transpose(1, 0, 2):
        for kind in np.unique(step[:, 0]).astype(int).tolist():
            if kind == Colour.NONE:
                continue
            rows = np.flatnonzero(step[:, 0] == kind)
            values = send(step[rows, 1:, None, None], pixels)
            if len(rows) == len(step):
                pixels = _apply(kind, pixels, values, means)
            else:
                index = send(rows, pixels)
                changed = _apply(kind, pixels[index], values, None if means is None else means[index])
                pixels = pixels.index_copy(0, index, changed)
    return pixels


def _apply(kind: int, pixels: Tensor, values: Tensor, means: Tensor | None) -> Tensor:
    amount = values[:, :1]
    match kind:
        case Colour.LINEAR:
            return torch.addcmul(values[:, 3:], pixels, values[:, :3])
        case Colour.GAIN:
            return (pixels * amount).clamp(0, 1)
        case Colour.HUE_SATURATION:
            # One trip through HSV for both. `hsv_to_rgb` wraps the hue itself.
            hue, saturation, value = rgb_to_hsv(pixels).split(1, dim=1)
            hue, saturation = hue + amount % 1 * (2 * math.pi), (saturation * values[:, 1:2]).clamp(0, 1)
            return hsv_to_rgb(torch.cat([hue, saturation, value], dim=1))
        case Colour.VALUE:
            # Hue and saturation are ratios of R, G and B, so scaling all three changes V alone.
            return pixels * torch.minimum(amount, 1 / pixels.amax(1, keepdim=True).clamp_min(1e-12))
        case Colour.GREY_BLEND:
            grey = rgb_to_grayscale(pixels, send(np.array(GREY_WEIGHTS), pixels))
            return torch.addcmul((1 - amount) * grey, pixels, amount).clamp(0, 1)
        case Colour.CONTRAST:
            assert means is not None
            return torch.addcmul((1 - amount) * means.view(-1, 1, 1, 1), pixels, amount).clamp(0, 1)
        case Colour.GAMMA:
            return adjust_gamma(pixels.clamp(0, 1), amount, torch.ones_like(amount))
    raise AssertionError(f"unknown colour step {kind}")
