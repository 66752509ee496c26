"""Transforms of fine detail: blur, sharpness, noise, local contrast and JPEG artefacts. Targets stay."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuaug.errors import ArgumentError
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms import _neighbours as neighbours
from gpuaug.transforms._arguments import Range, Size
from gpuaug.transforms._base import RandomTransform, Transform


class GaussianBlur(Transform):
    """Blur by a Gaussian whose `sigma` is drawn from a range, as torchvision does.

    `kernel_size` is one odd number, or (width, height).
    """

    def __init__(self, kernel_size: Size, sigma: float | Sequence[float] = (0.1, 2.0)) -> None:
        super().__init__()
        sides = list(kernel_size) if arguments.is_sequence(kernel_size) else [kernel_size]  # type: ignore[arg-type]
        if len(sides) not in (1, 2):
            raise ArgumentError(f"kernel_size must be an odd number or (width, height), not {kernel_size!r}")
        self.kernel_size = _odd("kernel_size", sides[0]), _odd("kernel_size", sides[-1])
        self.sigma = arguments.span("sigma", _ends(sigma), 0, open_ends=True)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        sigma = draws.uniform(*self.sigma)
        across, down = (neighbours.gaussian_kernel(side, sigma) for side in self.kernel_size)
        neighbours.convolve_separably(plan, across, down)


class GaussianNoise(Transform):
    """Add normal noise to values from 0 to 1, and with `clip` clamp them there, as torchvision does."""

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True) -> None:
        super().__init__()
        self.mean = arguments.number("mean", mean)
        self.sigma = arguments.number("sigma", sigma, 0)
        self.clip = bool(clip)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        neighbours.add_noise(plan, draws, self.mean, self.sigma, self.clip)


class RandomAdjustSharpness(RandomTransform):
    """As in torchvision, a `sharpness_factor` of 0 blurs slightly, 1 changes nothing, and 2 sharpens."""

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = arguments.number("sharpness_factor", sharpness_factor, 0)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        neighbours.sharpen(plan, self.sharpness_factor)


class RandomMotionBlur(RandomTransform):
    """Average along a straight line through each pixel, as a moving camera does. Nothing shifts.

    Args:
        length: The line's length in pixels, at most 99, or a range of them. 1 changes nothing.
        degrees: Its direction, counter-clockwise from the horizontal: up to this either way, or a range.
        p: Each sample's chance of being blurred.
    """

    def __init__(self, length: float | Range = (3, 9), degrees: float | Range = 90, p: float = 1.0) -> None:
        super().__init__(p)
        self.length = arguments.span("length", _ends(length), 1, 99)
        self.degrees = arguments.span("degrees", degrees, -360, 360, around=0)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        length, angle = draws.uniform(*self.length), np.radians(draws.uniform(*self.degrees))
        reach = math.ceil((self.length[1] - 1) / 2)
        y, x = np.mgrid[-reach : reach + 1, -reach : reach + 1]
        cos, sin, half = (value[:, None, None] for value in (np.cos(angle), np.sin(angle), (length - 1) / 2))
        beyond, beside = (np.abs(x * cos - y * sin) - half).clip(0), x * sin + y * cos
        kernel = (1 - np.hypot(beyond, beside)).clip(0)  # it fades over one pixel's distance from the line
        neighbours.convolve(plan, kernel / kernel.sum(axis=(1, 2), keepdims=True))


class RandomMedianBlur(RandomTransform):
    """Take each channel's median in a square, whose side is `kernel_size` or any odd number in that range."""

    def __init__(self, kernel_size: int | tuple[int, int] = (3, 5), p: float = 1.0) -> None:
        super().__init__(p)
        low, high = _whole_span("kernel_size", kernel_size, 1, neighbours.WIDEST_MEDIAN)
        self.kernel_size = _odd("kernel_size", low), _odd("kernel_size", high)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        neighbours.take_median(plan, neighbours.odd_sides(*self.kernel_size, draws))


class RandomCLAHE(RandomTransform):
    """Raise local contrast by equalising the lightness (CIELAB's L) tile by tile. Colours stay.

    Args:
        clip_limit: Roughly the most by which contrast is multiplied, or a range of such limits.
        grid_size: The number of tiles along each side, or (rows, columns).
        p: Each sample's chance of being equalised.
    """

    _takes_bands = False

    def __init__(self, clip_limit: float | Range = (1, 4), grid_size: Size = 8, p: float = 1.0) -> None:
        super().__init__(p)
        self.clip_limit = arguments.span("clip_limit", _ends(clip_limit), 0, open_ends=True)
        self.grid_size = arguments.size(grid_size, "grid_size")

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        neighbours.equalise_locally(plan, draws.uniform(*self.clip_limit), self.grid_size[::-1])


class RandomJPEG(RandomTransform):
    """Add the artefacts of a JPEG of this `quality`, from 1 to 100, or of any whole one in that range."""

    _takes_bands = False

    def __init__(self, quality: int | tuple[int, int] = (30, 95), p: float = 1.0) -> None:
        super().__init__(p)
        self.quality = _whole_span("quality", quality, 1, 100)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        low, high = self.quality
        neighbours.compress(plan, low + draws.integers(high - low + 1))


def _ends(value: Any) -> Any:
    """A range, for which one number may stand."""
    if not arguments.is_sequence(value):
        return value, value
    return (value[0], value[0]) if len(value) == 1 else value


def _whole_span(name: str, value: Any, low: int, high: int) -> tuple[int, int]:
    first, last = arguments.span(name, _ends(value), low, high)
    if first % 1 or last % 1:
        raise ArgumentError(f"{name} takes whole numbers, not {value!r}")
    return int(first), int(last)


def _odd(name: str, value: Any) -> int:
    if arguments.whole(name, value) % 2 == 0:
        raise ArgumentError(f"{name} must be odd, not {value!r}")
    return int(value)
