"""Albumentations' distortions."""

from dataclasses import replace
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np

from gpuaug.errors import InputError
from gpuaug.interop.albumentations.canvas import Border, Bordered, Inter, Resampling, block_masks, fill_colour
from gpuaug.interop.albumentations.step import Choices
from gpuaug.plan import shifts
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.plan.remap import Grid, Outside
from gpuaug.plan.shifts import Blur
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Range
from gpuaug.transforms._distortions import drawn_remap

_OUTSIDE = {
    Border.CONSTANT: Outside.FILL,
    Border.REPLICATE: Outside.EDGE,
    Border.REFLECT: Outside.SYMMETRIC,
    Border.REFLECT_101: Outside.MIRROR,
}


class _Distortion(Bordered, Resampling):
    keypoint_remapping_method: str
    """Either looks for a keypoint among whole pixels. We give the place that both look for."""

    _choices: ClassVar[Choices] = {"interpolation": (0, 1, 3), "border_mode": tuple(map(int, _OUTSIDE))}

    @property
    def _has_border(self) -> bool:
        """Under the other modes masks get no fill, and Albumentations repeats no targets."""
        return self.border_mode == Border.CONSTANT

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        name, outside = type(self).__name__, _OUTSIDE[Border(self.border_mode)]
        remap = drawn_remap(plan, draws, self._shifts, self._detail(plan.size.min(axis=1)))
        # OpenCV takes one number for the first channel alone, and here Albumentations does not repeat it.
        is_red = plan.channels > 1 and not arguments.is_sequence(self.fill) and self.fill != 0
        fill = (self.fill, 0, 0) if is_red else self.fill
        nearest = self.interpolation == Inter.NEAREST
        plan.settle(as_bytes=True)  # as OpenCV would have them, and far quicker to gather
        plan.distort(name, replace(remap, fill=fill_colour(plan, fill), outside=outside, nearest=nearest))
        if self.mask_interpolation != Inter.NEAREST:
            block_masks(plan, f"{name} has mask_interpolation={self.mask_interpolation}")
        if self._has_border and arguments.is_sequence(self.fill_mask):
            block_masks(plan, f"{name} has a fill_mask for each channel")

    def _shifts(self, generator: np.random.Generator, size: np.ndarray) -> list[Grid]:
        raise NotImplementedError

    def _detail(self, side: np.ndarray) -> Any:
        """See `Remap`. `side` is each image's shorter one."""
        raise NotImplementedError


class ElasticTransform(_Distortion):
    alpha: float
    sigma: float
    approximate: bool
    same_dxdy: bool
    noise_distribution: str

    _choices: ClassVar[Choices] = {"noise_distribution": ("gaussian", "uniform")}

    @property
    def _blur(self) -> Blur:
        return Blur(self.sigma, 8 if self.approximate else round(8 * self.sigma + 1) // 2, "repeat")

    def _shifts(self, generator: np.random.Generator, size: np.ndarray) -> list[Grid]:
        count, is_uniform = 1 if self.same_dxdy else 2, self.noise_distribution == "uniform"
        # Normal noise is divided by the largest magnitude among all its pixels, so that is drawn too.
        tail = -np.expm1(np.log(generator.uniform(1e-12, 1)) / (count * size.prod()))
        unit = 3**0.5 if is_uniform else -NormalDist().inv_cdf(tail / 2)
        noise = shifts.blurred_noise(generator, size, self._blur, self._blur, count, is_uniform)
        return [grid.times(self.alpha / unit) for grid in (noise[0], noise[-1])]

    def _detail(self, side: np.ndarray) -> float:
        return self._blur.spacing / 2


class GridDistortion(_Distortion):
    num_steps: int
    distort_limit: Range
    normalized: bool

    def _shifts(self, generator: np.random.Generator, size: np.ndarray) -> list[Grid]:
        if size.min() < self.num_steps:
            raise InputError(f"GridDistortion has num_steps={self.num_steps}, but an image has fewer pixels")
        factors = 1 + generator.uniform(*self.distort_limit, (2, self.num_steps + 1))
        return shifts.along_axes(*map(self._read_from, size.tolist(), factors))

    def _read_from(self, length: int, factors: np.ndarray) -> np.ndarray:
        """A cell's pixels are read from its start to its end, both included. The last has what is left."""
        side = length // self.num_steps
        pixels = (length - side * np.arange(len(factors))).clip(0, side)
        if self.normalized:
            factors = factors * pixels / side
            factors *= length / side / factors.sum()
        borders = np.append(0, side * factors.cumsum())
        cell, place = np.divmod(np.arange(pixels.sum()), side)
        read = borders[cell] + np.diff(borders)[cell] * place / (pixels[cell] - 1).clip(1)
        return np.pad(read, (0, length - len(read)))

    def _detail(self, side: np.ndarray) -> np.ndarray:
        return side / self.num_steps / 16


class OpticalDistortion(_Distortion):
    distort_limit: Range
    mode: str

    _choices: ClassVar[Choices] = {"mode": ("camera", "fisheye")}

    def _shifts(self, generator: np.random.Generator, size: np.ndarray) -> list[Grid]:
        k = generator.uniform(*self.distort_limit)
        if self.mode == "fisheye":
            return shifts.radial(size, size / 2, np.full(2, np.hypot(*size) / 2), k, 0)
        # OpenCV centres the result on the middle pixel, but is told of a centre half a pixel further on.
        grids = shifts.radial(size, (size - 1) / 2, size, k, k)
        return [grid._replace(nodes=grid.nodes + 0.5) for grid in grids]

    def _detail(self, side: np.ndarray) -> np.ndarray:
        return side / shifts.LENS_CELLS
