"""Albumentations' blurs, sharpening, noise, CLAHE and JPEG artefacts."""

from typing import Any, ClassVar

import numpy as np

from gpuaug.interop.albumentations.step import Choices, PixelStep, Step, between
from gpuaug.interop.translator import Translator
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Colour
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms import _neighbours as neighbours
from gpuaug.transforms._arguments import Range
from gpuaug.transforms._neighbours import UNCHANGED


class _Windowed(Step):
    """One that looks at a square, whose side is any odd number in a range."""

    blur_limit: tuple[int, int]

    @property
    def _side_range(self) -> tuple[int, int]:
        low, high = (max(end | 1, 3) for end in self.blur_limit)
        return low, max(low, high)

    def _sides(self, draws: Draws) -> np.ndarray:
        return neighbours.odd_sides(*self._side_range, draws)

    def _offsets(self) -> np.ndarray:
        """From the middle of the widest square."""
        return np.arange(self._side_range[1]) - self._side_range[1] // 2


def _summing_to_one(kernels: np.ndarray) -> np.ndarray:
    return kernels / kernels.sum(axis=(1, 2), keepdims=True)


class Blur(_Windowed):
    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        side = self._sides(draws)[:, None]
        box = (np.abs(self._offsets()) <= side // 2) / side
        neighbours.convolve_separably(plan, box, box)


class MedianBlur(_Windowed, PixelStep):
    def _enter(self, step: Any, translator: Translator) -> None:
        super()._enter(step, translator)
        arguments.span("blur_limit", self.blur_limit, 0, neighbours.WIDEST_MEDIAN)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        neighbours.take_median(plan, self._sides(draws))


class GaussianBlur(PixelStep):
    blur_limit: tuple[int, int]
    sigma_limit: Range

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        sigma, side = draws.uniform(*self.sigma_limit), between(draws, *self.blur_limit)
        side = np.where(side == 0, 2 * (3.5 * sigma).astype(np.int64), side) | 1
        kernel = neighbours.gaussian_kernel(side, sigma)
        neighbours.convolve_separably(plan, kernel, kernel)


class MotionBlur(_Windowed, PixelStep):
    allow_shifted: bool
    angle_range: Range
    direction_range: Range

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        reach, widest = self._sides(draws)[:, None] // 2, self._side_range[1]
        angle, bias = np.radians(draws.uniform(*self.angle_range)), draws.uniform(*self.direction_range)
        shift = draws.uniform(-0.5, 0.5, (2,)) * reach * self.allow_shifted
        # As many points as the side has pixels. A narrower square repeats its last one.
        start, end = reach * (bias[:, None].clip(0) - 1), reach * (1 + bias[:, None].clip(max=0))
        along = np.minimum(start + np.arange(widest) * ((end - start) / (2 * reach)), end)
        x, y = (
            np.rint(reach + share[:, None] * along + moved[:, None]).clip(0, 2 * reach).astype(np.int64)
            for share, moved in zip((np.cos(angle), np.sin(angle)), shift.T, strict=True)
        )
        kernel, margin = np.zeros((len(plan), widest, widest)), widest // 2 - reach
        kernel[np.arange(len(plan))[:, None], y + margin, x + margin] = 1
        neighbours.convolve(plan, _summing_to_one(kernel))


class AdvancedBlur(_Windowed, PixelStep):
    sigma_x_limit: Range
    sigma_y_limit: Range
    rotate_limit: Range
    beta_limit: Range
    noise_limit: Range

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        reach = self._sides(draws)[:, None, None] // 2
        sigma_x, sigma_y, degrees = (
            draws.uniform(*ends, (1, 1))
            for ends in (self.sigma_x_limit, self.sigma_y_limit, self.rotate_limit)
        )
        # Either side of 1 is as likely.
        beta = 1 + (np.where(draws.chance(0.5), *self.beta_limit) - 1) * draws.uniform()
        x, y = np.meshgrid(self._offsets(), self._offsets())
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        along, across = (x * cos + y * sin) / sigma_x.clip(1e-6), (y * cos - x * sin) / sigma_y.clip(1e-6)
        kernel = np.exp(-0.5 * (along**2 + across**2) ** beta[:, None, None])
        kernel *= draws.uniform(*self.noise_limit, x.shape) * (np.maximum(abs(x), abs(y)) <= reach)
        neighbours.convolve(plan, _summing_to_one(kernel))


class Defocus(PixelStep):
    radius: tuple[int, int]
    alias_blur: Range

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        radius, sigma = between(draws, *self.radius), draws.uniform(*self.alias_blur)
        softening = opencv_gaussian(np.where(radius <= 8, 3, 5), sigma)
        # The disc is softened inside a square of its own, and mirrored at that square's rim.
        radius, reach, taps = radius[:, None, None], max(self.radius[1], 8), softening.shape[1]
        rim, offsets = np.maximum(radius, 8), np.arange(-reach, reach + 1)
        read = rim - np.abs(rim - np.abs(offsets[:, None] + np.arange(taps) - taps // 2))
        weights = softening[:, None] * (np.abs(offsets)[:, None] <= rim)
        by_distance = (weights[..., None] * (read[..., None] == np.arange(reach + 1))).sum(axis=2)
        area = (offsets**2 + offsets[:, None] ** 2 <= radius**2).sum(axis=(1, 2), keepdims=True)
        quarter = (offsets[reach:] ** 2 + offsets[reach:, None] ** 2 <= radius**2) / area
        neighbours.convolve(plan, by_distance @ quarter @ by_distance.transpose(0, 2, 1), clamps=True)


# What OpenCV takes for a narrow Gaussian whose sigma is 0.
_FIXED_GAUSSIANS = {3: (1, 2, 1), 5: (1, 4, 6, 4, 1), 7: (2, 7, 14, 18, 14, 7, 2)} | {
    9: (4, 13, 30, 51, 60, 51, 30, 13, 4)
}


def opencv_gaussian(side: np.ndarray, sigma: np.ndarray) -> np.ndarray:
    kernel = neighbours.gaussian_kernel(side, np.where(sigma > 0, sigma, 0.15 * side + 0.35))
    for own, weights in _FIXED_GAUSSIANS.items():
        if (rows := (side == own) & (sigma <= 0)).any():
            kernel[rows] = np.pad(weights, (kernel.shape[1] - own) // 2) / sum(weights)
    return kernel


def _blend_in(plan: Plan, alpha: np.ndarray, kernel: np.ndarray) -> None:
    neighbours.convolve(plan, UNCHANGED + alpha * (kernel - UNCHANGED), clamps=True)


class Sharpen(PixelStep):
    alpha: Range
    lightness: Range
    method: str

    _derived = ("kernel_size", "sigma")  # which only the other method reads
    _choices: ClassVar[Choices] = {"method": ("kernel",)}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        alpha, lightness = (draws.uniform(*ends, (1, 1)) for ends in (self.alpha, self.lightness))
        _blend_in(plan, alpha, (9 + lightness) * UNCHANGED - 1)


class Emboss(PixelStep):
    alpha: Range
    strength: Range

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        alpha, strength = (draws.uniform(*ends, (1, 1)) for ends in (self.alpha, self.strength))
        slope = np.sign(np.add.outer([-1, 0, 1], [-1, 0, 1]))
        _blend_in(plan, alpha, np.diag([-1, 1, 1]) + strength * slope)


class GaussNoise(PixelStep):
    std_range: Range
    mean_range: Range
    per_channel: bool
    noise_scale_factor: float

    _choices: ClassVar[Choices] = {"noise_scale_factor": (1,)}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        sigma, mean = draws.uniform(*self.std_range), draws.uniform(*self.mean_range)
        neighbours.add_noise(plan, draws, mean, sigma, per_channel=self.per_channel)


class MultiplicativeNoise(PixelStep):
    multiplier: Range
    per_channel: bool
    elementwise: bool

    _choices: ClassVar[Choices] = {"elementwise": (False,)}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        gains = draws.uniform(*self.multiplier, (plan.planes,)).T
        if self.per_channel and plan.channels > 1:
            plan.rescale(gains.T)
            plan.recolour(Colour.GAIN, 1)  # clamps
        else:
            plan.recolour(Colour.GAIN, gains[0])


class CLAHE(PixelStep):
    clip_limit: Range
    tile_grid_size: tuple[int, int]

    _takes_bands = False

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        neighbours.equalise_locally(plan, draws.uniform(*self.clip_limit), self.tile_grid_size)


class ImageCompression(PixelStep):
    quality_range: tuple[int, int]
    compression_type: str

    _takes_bands = False
    _choices: ClassVar[Choices] = {"compression_type": ("jpeg",)}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        neighbours.compress(plan, between(draws, *self.quality_range), as_bgr=True)
