"""The moves that need a pixel's neighbours, or noise. Each changes the plan's active samples.

A parameter is one value for all, or an array with a row for each sample.
"""

import numpy as np
from numpy.typing import ArrayLike

from gpuaug.errors import InputError
from gpuaug.plan import effects
from gpuaug.plan.draws import Draws, sample_seeds
from gpuaug.plan.plan import Plan

UNCHANGED = np.pad([[1.0]], 1)
"""The 3x3 kernel that does nothing."""

WIDEST_MEDIAN = 31
"""Time and memory grow faster than the square's area."""

_SMOOTH = (1 + 4 * UNCHANGED) / 13


def sharpen(plan: Plan, factor: ArrayLike) -> None:
    """torchvision's and Pillow's sharpness: 0 is a slight blur, 1 changes nothing, and 2 sharpens."""
    kernel = _SMOOTH + _each(plan, factor)[:, None, None] * (UNCHANGED - _SMOOTH)
    plan.operate(effects.Convolution(np.ones((len(plan), 1)), kernel, clamps=True, keeps_rim=True))


def convolve(plan: Plan, kernel: np.ndarray, clamps: bool = False) -> None:
    """Weigh each pixel's neighbours by a kernel of odd height and width, as OpenCV's `filter2D` does."""
    plan.operate(effects.Convolution(np.ones((len(plan), 1)), _each(plan, kernel, 2), clamps))


def convolve_separably(plan: Plan, across: np.ndarray, down: np.ndarray, clamps: bool = False) -> None:
    plan.operate(effects.Convolution(_each(plan, across, 1), _each(plan, down, 1)[..., None], clamps))


def gaussian_kernel(side: ArrayLike, sigma: np.ndarray) -> np.ndarray:
    """`(N, the largest side)`, with zeros beyond each sample's own odd `side`."""
    reach = np.broadcast_to(side, sigma.shape)[:, None] // 2
    offsets = np.arange(-reach.max(), reach.max() + 1)
    weights = np.exp(-0.5 * (offsets / sigma[:, None].clip(1e-3)) ** 2) * (np.abs(offsets) <= reach)
    return weights / weights.sum(axis=1, keepdims=True)


def odd_sides(low: int, high: int, draws: Draws) -> np.ndarray:
    """For each sample, any odd number from `low` to `high`, which are odd."""
    return low + 2 * draws.integers((high - low) // 2 + 1)


def take_median(plan: Plan, side: ArrayLike) -> None:
    with plan.only(_each(plan, side) > 1):
        plan.operate(effects.Median(_each(plan, side).astype(np.int64)))


def equalise_locally(plan: Plan, clip_limit: ArrayLike, grid: tuple[int, int]) -> None:
    """CLAHE on the lightness, over a `grid` of columns and rows."""
    _check_input(plan, "CLAHE")
    plan.operate(effects.Clahe(_each(plan, clip_limit), grid))


def compress(plan: Plan, quality: ArrayLike, as_bgr: bool = False) -> None:
    _check_input(plan, "JPEG compression")
    plan.operate(effects.Jpeg(_each(plan, quality).astype(np.int64), as_bgr))


def add_noise(
    plan: Plan, draws: Draws, mean: ArrayLike, sigma: ArrayLike, clamps: bool = True, per_channel: bool = True
) -> None:
    seeds = np.array(sample_seeds(draws))
    plan.operate(
        effects.Noise(seeds, _each(plan, mean), _each(plan, sigma), clamps, per_channel, plan.planes)
    )


def fill_with_noise(plan: Plan, draws: Draws, boxes: np.ndarray, sigma: ArrayLike = 1.0) -> None:
    """Cover whole xyxy `boxes`, which lie inside the pictures, with normal noise. It costs no pass."""
    size = boxes[:, 2:] - boxes[:, :2]
    patches = effects.NoisePatches(size, np.array(sample_seeds(draws)), _each(plan, sigma), plan.channels)
    with plan.only((size > 0).all(axis=1)):
        plan.cover(boxes[:, :2], patches)


def _each(plan: Plan, value: ArrayLike, axes: int = 0) -> np.ndarray:
    """A row for each sample, of a value with this many axes of its own."""
    shape = np.shape(value)
    return np.broadcast_to(np.asarray(value, np.float64), (len(plan), *shape[len(shape) - axes :]))


def _check_input(plan: Plan, name: str) -> None:
    plan.refuse_bands(name)
    if (plan.normalised & plan.active).any():
        raise InputError(f"{name} needs values from 0 to 1: put it before Normalize")
