"""Smooth distortions, which no matrix can say. Each is a `Remap`, and all targets follow it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuaug.plan import shifts
from gpuaug.plan.draws import PINNED_UNIT, Draws, is_pinned, sample_seeds
from gpuaug.plan.plan import Plan
from gpuaug.plan.remap import Grid, Outside, Remap
from gpuaug.plan.shifts import Blur
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Colour, Fill, Range
from gpuaug.transforms._base import RandomTransform, Transform

Shifts = Callable[[np.random.Generator, np.ndarray], Sequence[Grid]]
"""One sample's dx and dy, from its own generator and its width and height."""

_FINEST_DETAIL = 1.5


def drawn_remap(plan: Plan, draws: Draws, shifts_of: Shifts, detail: np.ndarray | float) -> Remap:
    samples = zip(sample_seeds(draws), plan.size, plan.active, strict=True)
    grids = [shifts_of(np.random.default_rng(seed), size) if on else None for seed, size, on in samples]
    return Remap.of(grids, plan.size, np.full(len(plan), np.maximum(detail, _FINEST_DETAIL)))


class ElasticTransform(Transform):
    """Shift each pixel by noise that is blurred by `sigma` and scaled by `alpha`, as torchvision does."""

    def __init__(
        self,
        alpha: float | Sequence[float] = 50.0,
        sigma: float | Sequence[float] = 5.0,
        interpolation: Any = "bilinear",
        fill: Colour = 0,
    ) -> None:
        super().__init__()
        self.alpha = (arguments.numbers("alpha", alpha, (1, 2)) * 2)[:2]
        self.sigma = (arguments.numbers("sigma", sigma, (1, 2), 0) * 2)[:2]
        self.interpolation = arguments.interpolation(interpolation, ("nearest", "bilinear"))
        self.fill = arguments.torchvision_fill(fill)
        if any(self.sigma):  # torchvision blurs by both, and so refuses a 0 beside another number
            for each in self.sigma:
                arguments.number("sigma", each, 0, open_ends=True)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        shifts_of = self._pinned_shifts if is_pinned(draws) else self._shifts
        remap = drawn_remap(plan, draws, shifts_of, min(self.sigma) / 2)
        fill, nearest = arguments.native_fill(plan, self.fill), self.interpolation == "nearest"
        plan.distort(
            "ElasticTransform", replace(remap, fill=fill, outside=Outside.DARKENED_FILL, nearest=nearest)
        )

    def _shifts(self, generator: np.random.Generator, size: np.ndarray) -> list[Grid]:
        grids = []
        for alpha, own in zip(self.alpha, self.sigma, strict=True):
            across, down = (Blur(sigma, int(8 * own + 1) // 2, "mirror") for sigma in self.sigma)
            (noise,) = shifts.blurred_noise(generator, size, across, down, 1, uniform=True)
            grids.append(noise.times(alpha / 2 / 3**0.5))  # its unit is half a pixel
        return grids

    def _pinned_shifts(self, generator: np.random.Generator, size: np.ndarray) -> list[Grid]:
        """What is left of noise that has one value everywhere."""
        return [Grid(np.full((1, 1), alpha * (PINNED_UNIT - 0.5)), (1, 1)) for alpha in self.alpha]


class _Distortion(RandomTransform):
    def __init__(self, fill: Fill, p: float) -> None:
        super().__init__(p)
        self.fill = arguments.fill(fill)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        remap = for_masks = drawn_remap(plan, draws, self._shifts, self._detail(plan.size.min(axis=1)))
        if isinstance(self.fill, str):
            remap = replace(remap, outside=Outside.EDGE)
        else:
            remap = replace(remap, fill=np.tile(arguments.unit_fill(plan, self.fill), (len(plan), 1)))
        plan.distort(type(self).__name__, remap, for_masks)

    def _shifts(self, generator: np.random.Generator, size: np.ndarray) -> list[Grid]:
        raise NotImplementedError

    def _detail(self, side: np.ndarray) -> np.ndarray:
        """See `Remap`. `side` is each image's shorter one."""
        raise NotImplementedError


class RandomElasticDistortion(_Distortion):
    """Shift the pixels by smooth noise. Lengths are shares of the shorter side, to suit any resolution.

    Args:
        strength: The range of the shifts' standard deviation.
        smoothness: The sigma of the blur that makes the noise smooth. Under about four times the strength,
            the picture folds over in places.
        fill: A level from 0 to 255, three of them, or "edge".
        p: Each sample's chance.
    """

    def __init__(
        self, strength: Range = (0.0, 0.02), smoothness: float = 0.08, fill: Fill = 0, p: float = 1.0
    ) -> None:
        super().__init__(fill, p)
        self.strength = arguments.span("strength", strength, 0, 1)
        self.smoothness = arguments.number("smoothness", smoothness, 0, 1, open_ends=True)

    def _shifts(self, generator: np.random.Generator, size: np.ndarray) -> list[Grid]:
        blur = Blur(sigma := self.smoothness * size.min(), int(4 * sigma) + 1, "more")
        gain = generator.uniform(*self.strength) * size.min() / (blur.weights() ** 2).sum()
        return [
            shifts.blurred_noise(generator, size, blur, blur, 1, uniform=False)[0].times(gain) for _ in "xy"
        ]

    def _detail(self, side: np.ndarray) -> np.ndarray:
        return self.smoothness * side / 4


class RandomGridDistortion(_Distortion):
    """Cut the image into columns and rows, and make each wider or narrower. Together they still fill it.

    Args:
        cells: How many columns, and how many rows.
        stretch: The range of each one's factor, before all are scaled to fit.
        p: Each sample's chance.
    """

    def __init__(self, cells: int = 5, stretch: Range = (0.7, 1.3), p: float = 1.0) -> None:
        super().__init__("edge", p)
        self.cells = arguments.whole("cells", cells)
        self.stretch = arguments.span("stretch", stretch, 0, open_ends=True)

    def _shifts(self, generator: np.random.Generator, size: np.ndarray) -> list[Grid]:
        read = []
        for length in size.tolist():
            borders = np.append(0, generator.uniform(*self.stretch, self.cells).cumsum())
            centres = (np.arange(length) + 0.5) * (borders[-1] / length)
            read.append(np.interp(centres, borders, np.linspace(0, length, self.cells + 1)) - 0.5)
        return shifts.along_axes(*read)

    def _detail(self, side: np.ndarray) -> np.ndarray:
        return side / self.cells / 16


class RandomLensDistortion(_Distortion):
    """Bend the image about its middle, as a lens does.

    Args:
        strength: The range of `k`. A pixel at `r`, which is 1 in a corner, shows what lay `1 + k * r**2`
            times as far out. Above 0 that is a barrel, and below a pincushion.
        fill: A level from 0 to 255, three of them, or "edge".
        p: Each sample's chance.
    """

    def __init__(self, strength: float | Range = (-0.2, 0.2), fill: Fill = 0, p: float = 1.0) -> None:
        super().__init__(fill, p)
        # Under -1/3 the corners would fold over.
        self.strength = arguments.span("strength", strength, -1 / 3, 1, around=0)

    def _shifts(self, generator: np.random.Generator, size: np.ndarray) -> list[Grid]:
        unit = np.full(2, np.hypot(*size) / 2)
        return shifts.radial(size, (size - 1) / 2, unit, generator.uniform(*self.strength), 0)

    def _detail(self, side: np.ndarray) -> np.ndarray:
        return side / shifts.LENS_CELLS
