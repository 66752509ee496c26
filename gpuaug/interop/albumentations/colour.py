"""Albumentations' steps that change each pixel's colour.

On uint8 images it takes some of its draws as whole numbers, and so do these.
"""

import functools
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug import transforms as T
from gpuaug.errors import InputError
from gpuaug.interop.albumentations.canvas import fill_colour
from gpuaug.interop.albumentations.step import Choices, PixelStep, between
from gpuaug.interop.translator import Translator, UntranslatableError
from gpuaug.plan.draws import Draws, normal
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Colour
from gpuaug.transforms._arguments import Range

_HUES = 180
"""OpenCV's 8-bit hues in one turn."""


def _line(plan: Plan, gain: Any, offset: Any) -> None:
    plan.recolour(Colour.TWO_LINES, 0, gain, offset, gain, offset)


def needs_rgb(plan: Plan, step: object) -> None:
    if plan.channels != 3:
        found = "are grey" if plan.channels == 1 else f"have {plan.channels} channels"
        raise InputError(f"{type(step).__name__} needs RGB images, but these {found}")


class HueSaturationValue(PixelStep):
    hue_shift_limit: Range
    sat_shift_limit: Range
    val_shift_limit: Range

    _takes_bands = False

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        hue = np.floor(draws.uniform(*self.hue_shift_limit)) / _HUES
        saturation, value = (
            np.trunc(draws.uniform(*ends)) for ends in (self.sat_shift_limit, self.val_shift_limit)
        )
        plan.recolour(Colour.HSV_SHIFT, hue, saturation / 255, value / 255)


class RandomBrightnessContrast(PixelStep):
    brightness_limit: Range
    contrast_limit: Range
    brightness_by_max: bool
    ensure_safe_range: bool

    def _enter(self, step: Any, translator: Translator) -> None:
        super()._enter(step, translator)
        if self.ensure_safe_range and not self.brightness_by_max:
            raise UntranslatableError(step, "has ensure_safe_range=True with brightness_by_max=False")

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        gain, offset = 1 + draws.uniform(*self.contrast_limit), draws.uniform(*self.brightness_limit)
        if not self.brightness_by_max:
            plan.trace.for_one_image = "RandomBrightnessContrast with brightness_by_max=False"
            plan.operate(functools.partial(_brighten_by_mean, np.stack([gain, offset], axis=1)))
            return
        if self.ensure_safe_range:
            offset = offset.clip(np.where(gain > 0, 0, -np.inf), 1)
            gain = np.where(gain > 0, np.minimum(gain, 1 - offset), np.maximum(gain, -offset))
        _line(plan, gain, offset)


def _brighten_by_mean(lines: np.ndarray, samples: np.ndarray, images: Tensor) -> Tensor:
    sent = _cuda.upload(torch.from_numpy(lines[samples]).to(images.dtype), images.device)
    gain, share = sent.T[..., None, None, None]
    return (images * gain + images.mean(dim=(1, 2, 3), keepdim=True) * share).clamp(0, 1)


class RandomGamma(PixelStep):
    gamma_limit: Range

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.recolour(Colour.GAMMA, draws.uniform(*self.gamma_limit) / 100)


class RandomToneCurve(PixelStep):
    scale: float
    per_channel: bool

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        curves = plan.channels if self.per_channel else 1
        low, high = ((middle + self.scale * normal(draws, (curves, 1))).clip(0, 1) for middle in (0.25, 0.75))
        level = np.arange(256) / 255
        bezier = 3 * level * (1 - level) * ((1 - level) * low + level * high) + level**3
        plan.look_up(np.rint(bezier * 255) / 255)


class RGBShift(PixelStep):
    noise_type: str
    spatial_mode: str
    noise_params: dict[str, Any]

    _takes_bands = False
    _derived = ("r_shift_limit", "g_shift_limit", "b_shift_limit", "approximation")
    _choices: ClassVar[Choices] = {"noise_type": ("uniform",), "spatial_mode": ("constant",)}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        shift = np.stack([draws.uniform(*ends) for ends in self.noise_params["ranges"]])
        shift = np.where(plan.is_float, shift, np.trunc(shift * 255) / 255)
        plan.recolour(Colour.LINEAR, 1, 1, 1, *(shift if plan.channels == 3 else shift[[0, 0, 0]]))
        plan.recolour(Colour.GAIN, 1)  # clamps


class _CoarseHueJitter(T.ColorJitter):
    def _amounts(self, plan: Plan, drawn: np.ndarray) -> np.ndarray:
        drawn[:, 3] = np.where(plan.is_float, drawn[:, 3], np.floor(drawn[:, 3] * _HUES) / _HUES)
        return drawn


class ColorJitter(PixelStep):
    brightness: Range
    contrast: Range
    saturation: Range
    hue: Range

    _takes_bands = False
    _derived = ("transforms",)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        _jitter(self.brightness, self.contrast, self.saturation, self.hue)._plan(plan, draws)


_jitter = functools.lru_cache(_CoarseHueJitter)


class ToGray(PixelStep):
    num_output_channels: int
    method: str

    _takes_bands = False
    _choices: ClassVar[Choices] = {"num_output_channels": (1, 3), "method": ("weighted_average", "max")}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        if plan.channels == 1:
            return
        plan.recolour(Colour.HUE_SATURATION if self.method == "max" else Colour.GREY_BLEND, 0, 0)
        if self.num_output_channels == 1:
            if not plan.active.all():
                raise InputError("ToGray(num_output_channels=1) must be given to every sample; pass p=1")
            plan.set_channels(1)


class ChannelShuffle(PixelStep):
    _takes_bands = False

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        if plan.channels == 3:
            plan.recolour(Colour.PICK, *draws.uniform(shape=(3,)).argsort(axis=1).T)


class ChannelDropout(PixelStep):
    channel_drop_range: tuple[int, int]
    fill: float

    _choices: ClassVar[Choices] = {"channel_drop_range": ((1, 1), (1, 2), (2, 2))}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        needs_rgb(plan, self)
        rank = draws.uniform(shape=(3,)).argsort(axis=1).T
        dropped = rank < between(draws, *self.channel_drop_range)
        plan.recolour(Colour.LINEAR, *~dropped, *(dropped * fill_colour(plan, self.fill).T))


class InvertImg(PixelStep):
    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        _line(plan, -1, 1)


class Solarize(PixelStep):
    threshold_range: Range

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        threshold = draws.uniform(*self.threshold_range)
        between_levels = (np.ceil(threshold * 255) - 0.5) / 255
        plan.recolour(Colour.TWO_LINES, np.where(plan.is_float, threshold, between_levels), 1, 0, -1, 1)


class Posterize(PixelStep):
    num_bits: Any
    """A range, or a list with one for each channel."""

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        ranges = self.num_bits if isinstance(self.num_bits, list) else [self.num_bits]
        steps = 2 ** (8 - np.stack([between(draws, *ends) for ends in ranges], axis=1))
        if len(ranges) == 1:
            plan.recolour(Colour.POSTERISE, 256 // steps[:, 0], steps[:, 0] / 255)
        else:
            needs_rgb(plan, self)
            plan.look_up(np.arange(256) // steps[..., None] * steps[..., None] / 255)


class Equalize(PixelStep):
    mode: str
    by_channels: bool
    mask: None

    _derived = ("mask_params",)
    _choices: ClassVar[Choices] = {"mode": ("cv", "pil"), "by_channels": (True,), "mask": (None,)}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.operate(functools.partial(_equalised, self.mode))


def _equalised(mode: str, samples: np.ndarray, images: Tensor) -> Tensor:
    """Neither mode is Pillow's own equalisation: both count a level's pixels as below it."""
    levels = (images * 255).round().clamp(0, 255).long().flatten(2)
    counts = levels.new_zeros(*levels.shape[:2], 256).scatter_add_(2, levels, torch.ones_like(levels))
    below, total = counts.cumsum(dim=2), levels.shape[2]
    if mode == "cv":
        darkest = counts.gather(2, levels.amin(dim=2, keepdim=True))
        spread = total - darkest
        curve = ((below - darkest) * (255 / spread.clamp(min=1))).round()
    else:
        spread = (total - counts.gather(2, levels.amax(dim=2, keepdim=True))) // 255
        curve = (below + spread // 2) // spread.clamp(min=1)
    curve = torch.where(spread > 0, curve.clamp(0, 255), torch.arange(256, device=images.device))
    return (curve / 255).to(images.dtype).gather(2, levels).view(images.shape)
