"""torchvision's steps that change what the numbers mean, and its erasing."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch

from gpuaug.errors import ArgumentError
from gpuaug.options import DTYPES
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Range
from gpuaug.transforms._base import RandomTransform, Transform
from gpuaug.transforms._crop import propose_rectangles
from gpuaug.transforms._neighbours import fill_with_noise


class Conversion(Transform):
    def _detail_needed(self, size: np.ndarray) -> None:
        return None


class Normalize(Conversion):
    """`(value - mean) / std` for each channel, on values from 0 to 1. `inplace` is accepted and ignored."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean = arguments.numbers("mean", mean, None)
        self.std = arguments.numbers("std", std, None)
        if 0 in self.std:
            raise ArgumentError(f"std must not hold 0, but is {std!r}")

    def _plan(self, plan: Plan, draws: Draws) -> None:
        mean, std = arguments.rgb(plan, self.mean, "mean"), arguments.rgb(plan, self.std, "std")
        plan.rescale(1 / std, -mean / std)
        plan.convert()
        plan.normalised = plan.normalised | plan.active

    def _dtype_after(self, dtype: torch.dtype | None) -> torch.dtype | None:
        return torch.float32 if dtype == torch.uint8 else dtype


class ToDtype(Conversion):
    """Choose the output's dtype, as torchvision does: without `scale=True`, uint8 gives 0.0 to 255.0."""

    def __init__(self, dtype: torch.dtype, scale: bool = False) -> None:
        super().__init__()
        if dtype not in DTYPES:
            raise ArgumentError(f"dtype must be one of {DTYPES}, not {dtype!r}")
        self.dtype, self.scale = dtype, scale

    def _plan(self, plan: Plan, draws: Draws) -> None:
        to_float = self.dtype.is_floating_point
        if not self.scale:
            gain = plan.white / (1 if to_float else 255)
            with plan.only(gain != 1):
                plan.keeps_unit &= to_float or not plan.active.any()
                plan.rescale(gain[:, None])
                plan.normalised = np.where(plan.active, to_float, plan.normalised)
        plan.convert(to_float)

    def _dtype_after(self, dtype: torch.dtype | None) -> torch.dtype:
        return self.dtype


class ToTensor(ToDtype):
    """float32 from 0 to 1. That is our default, so only chains written for torchvision need this."""

    def __init__(self) -> None:
        super().__init__(torch.float32, scale=True)


class ToImage(Conversion):
    """Does nothing: images are always tensors here. For chains written for torchvision."""

    def _plan(self, plan: Plan, draws: Draws) -> None:
        pass


class RandomErasing(RandomTransform):
    """Cover a random rectangle with `value`, or with normal noise, as torchvision does. Targets stay."""

    def __init__(
        self,
        p: float = 0.5,
        scale: Range = (0.02, 0.33),
        ratio: Range = (0.3, 3.3),
        value: float | Sequence[float] | Literal["random"] = 0.0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        self.scale = arguments.span("scale", scale, 0, 1)
        self.ratio = arguments.span("ratio", ratio, 0, open_ends=True)
        is_noise = isinstance(value, str) and value == "random"
        self.value = "random" if is_noise else arguments.torchvision_fill(value, 'value (unless "random")')

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        tries = propose_rectangles(plan.size, self.scale, self.ratio, draws)[..., ::-1]
        fits = np.all(tries < plan.size[:, None], axis=2)
        size = tries[np.arange(len(plan)), fits.argmax(axis=1)]
        corner = draws.integers(plan.size - size + 1, (2,))
        boxes = np.concatenate([corner, corner + size], axis=1)
        with plan.only(fits.any(axis=1) & size.all(axis=1)):
            if isinstance(self.value, str):
                fill_with_noise(plan, draws, boxes, 1 / plan.white)
            else:
                plan.paint(boxes, arguments.native_fill(plan, self.value, "value"))
