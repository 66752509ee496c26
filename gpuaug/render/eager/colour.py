"""Colour steps through Kornia. Every parameter is a tensor on the device, so none makes the host wait."""

import math

import numpy as np
import torch
from kornia.color import hsv_to_rgb, rgb_to_grayscale, rgb_to_hsv
from kornia.enhance import adjust_gamma
from torch import Tensor

from gpuaug.plan.program import CURVE, GREY_CHROMA, GREY_WEIGHTS, TO_LEVEL, Colour
from gpuaug.render.eager.coverage import send


def recolour(pixels: Tensor, steps: np.ndarray, curves: Tensor | None) -> Tensor:
    """Run `(N, S, step_width)` steps on `(N, planes, H, W)` pixels."""
    for step in steps.transpose(1, 0, 2):
        for kind in np.unique(step[:, 0]).astype(int).tolist():
            if kind == Colour.NONE:
                continue
            rows = np.flatnonzero(step[:, 0] == kind)
            values = send(step[rows, 1:, None, None], pixels)
            if len(rows) == len(step):
                pixels = _apply(kind, pixels, values, curves)
            else:
                index = send(rows, pixels)
                changed = _apply(kind, pixels[index], values, curves)
                pixels = pixels.index_copy(0, index, changed)
    return pixels


def _apply(kind: int, pixels: Tensor, values: Tensor, curves: Tensor | None) -> Tensor:
    amount = values[:, :1]
    match kind:
        case Colour.LINEAR:
            planes = pixels.shape[1]
            return torch.addcmul(values[:, planes : 2 * planes], pixels, values[:, :planes])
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
            mean = _own_curves(curves, values)[:, :1, :1, None]
            return torch.addcmul((1 - amount) * mean, pixels, amount).clamp(0, 1)
        case Colour.GAMMA:
            return adjust_gamma(pixels.clamp(0, 1), amount, torch.ones_like(amount))
        case Colour.TWO_LINES:
            below, above = (torch.addcmul(values[:, c + 1, None], pixels, values[:, c, None]) for c in (1, 3))
            return torch.where(pixels < amount, below, above).clamp(0, 1)
        case Colour.POSTERISE:
            return torch.minimum((pixels * amount).floor().clamp_min(0), amount - 1) * values[:, 1:2]
        case Colour.PICK:
            return pixels.gather(1, values[:, :3].long().expand_as(pixels))
        case Colour.HSV_SHIFT:
            hue, saturation, value = rgb_to_hsv(pixels).split(1, dim=1)
            saturation = (saturation + values[:, 1:2] * (saturation * value > GREY_CHROMA)).clamp(0, 1)
            hue, value = hue + amount % 1 * (2 * math.pi), (value + values[:, 2:3]).clamp(0, 1)
            return hsv_to_rgb(torch.cat([hue, saturation, value], dim=1))
        case Colour.STRETCH:
            line = _own_curves(curves, values)[..., None]
            return torch.addcmul(line[:, :, 1:2], pixels, line[:, :, :1]).clamp(0, 1)
        case Colour.LOOK_UP:
            levels = (pixels.detach().nan_to_num(0).clamp(0, 1) * TO_LEVEL).long()
            return _own_curves(curves, values).gather(2, levels.flatten(2)).view(pixels.shape)
    raise AssertionError(f"unknown colour step {kind}")


def _own_curves(curves: Tensor | None, values: Tensor) -> Tensor:
    assert curves is not None
    return curves.index_select(0, values[:, CURVE - 1, 0, 0].long())
