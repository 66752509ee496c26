"""Transforms that decide the size by resampling."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuaug.errors import ArgumentError
from gpuaug.plan import matrices
from gpuaug.plan.draws import Draws, derive_seed
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Colour
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Fill, Range, Size
from gpuaug.transforms._base import Transform
from gpuaug.transforms._crop import crop, propose_rectangles


def resize(plan: Plan, size: Any, interpolation: str = "bilinear", antialias: bool | None = True) -> None:
    filter = arguments.filter_for(interpolation, antialias)
    lag = 0.5 if interpolation == "nearest" else 0.0
    plan.warp(matrices.stretch(size / plan.size), size, filter=filter, lag=lag, clamps_boxes=False)
    if plan.stepwise and interpolation == "bicubic":
        with plan.only(~plan.is_float):  # 8 bits cannot overshoot, though our image between two passes could
            plan.recolour(Colour.GAIN, 1)


def fitted(size: np.ndarray, frame: Any) -> np.ndarray:
    """The largest whole sizes of the same shape that fit in `frame`."""
    return np.rint(size * (frame / size).min(axis=1, keepdims=True)).clip(1).astype(np.int64)


class Resize(Transform):
    """Resize to `(height, width)`, or the shorter side to a number, as torchvision does."""

    def __init__(
        self,
        size: Size | None,
        interpolation: Any = "bilinear",
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        is_pair = arguments.is_sequence(size) and len(size) == 2  # type: ignore[arg-type]
        sides = None if size is None else arguments.size(size)
        self.size = sides if sides is None or is_pair else sides[0]
        self.interpolation = arguments.resize_interpolation(interpolation, antialias)
        if is_pair and max_size is not None:
            raise ArgumentError("max_size needs size to be one number, the shorter side")
        least = 1 if sides is None else sides[0] + 1
        self.max_size = None if max_size is None and sides else arguments.whole("max_size", max_size, least)
        self.antialias = antialias

    def _size_for(self, size: np.ndarray) -> np.ndarray:
        if isinstance(self.size, tuple):
            return np.full(size.shape, self.size[::-1])
        short, long = size.min(axis=1), size.max(axis=1)
        if self.size is not None:
            short, long = np.full(len(size), self.size), self.size * long // short
        if self.max_size is not None:
            capped = (long > self.max_size) | (self.size is None)
            short = np.where(capped, self.max_size * short // long, short).clip(1)
            long = np.where(capped, self.max_size, long)
        sides = np.stack([short, long], axis=1)
        return np.where(size[:, :1] <= size[:, 1:], sides, sides[:, ::-1])

    def _plan(self, plan: Plan, draws: Draws) -> None:
        resize(plan, self._size_for(plan.size), self.interpolation, self.antialias)

    def _detail_needed(self, size: np.ndarray) -> np.ndarray:
        return (self._size_for(size) / size).max(axis=1)


class _RandomSize(Transform):
    """Resizes each image to a size of its own, and keeps its shape."""

    def __init__(self, interpolation: Any, antialias: bool | None) -> None:
        super().__init__()
        self.interpolation = arguments.resize_interpolation(interpolation, antialias)
        self.antialias = antialias

    def _size_for(self, size: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """The new sizes, before they are cut to whole numbers. They grow with `drawn`, from 0 to under 1."""
        raise NotImplementedError

    def _plan(self, plan: Plan, draws: Draws) -> None:
        size = self._size_for(plan.size, draws.uniform()).astype(np.int64).clip(1)
        resize(plan, size, self.interpolation, self.antialias)

    def _detail_needed(self, size: np.ndarray) -> np.ndarray:
        return (self._size_for(size, np.full(len(size), 1 - 1e-9)) / size).max(axis=1)


class ScaleJitter(_RandomSize):
    """Fit the image to `target_size` times a factor in `scale_range`, as torchvision does.

    As in torchvision, `target_size` is `(width, height)`.
    """

    def __init__(
        self,
        target_size: tuple[int, int],
        scale_range: Range = (0.1, 2.0),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        self.target_size = arguments.size(target_size, "target_size")
        self.scale_range = arguments.span("scale_range", scale_range, 0, open_ends=True)

    def _size_for(self, size: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        low, high = self.scale_range
        fit, scale = (self.target_size / size).min(axis=1), low + drawn * (high - low)
        # torchvision's float32 decides on which side of a whole number a size falls.
        return size.astype(np.float32) * (fit.astype(np.float32) * scale.astype(np.float32))[:, None]


class RandomShortestSize(_RandomSize):
    """Resize the shorter side to one of `min_size`, the longer up to `max_size`, as in torchvision."""

    def __init__(
        self,
        min_size: int | Sequence[int],
        max_size: int | None = None,
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__(interpolation, antialias)
        sides: Any = min_size if arguments.is_sequence(min_size) else [min_size]
        if not len(sides):
            raise ArgumentError("min_size must hold at least one size")
        self.min_size = tuple(arguments.whole("min_size", side) for side in sides)
        self.max_size = None if max_size is None else arguments.whole("max_size", max_size)

    def _shorter_side(self, drawn: np.ndarray) -> np.ndarray:
        return np.sort(self.min_size)[(drawn * len(self.min_size)).astype(np.int64)]

    def _size_for(self, size: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        factor = self._shorter_side(drawn) / size.min(axis=1)
        return size * np.minimum(factor, (self.max_size or np.inf) / size.max(axis=1))[:, None]


class RandomResize(_RandomSize):
    """Resize the shorter side to a number from `min_size` to `max_size - 1`, as torchvision does."""

    def __init__(
        self, min_size: int, max_size: int, interpolation: Any = "bilinear", antialias: bool | None = True
    ) -> None:
        super().__init__(interpolation, antialias)
        self.min_size = arguments.whole("min_size", min_size)
        self.max_size = arguments.whole("max_size", max_size, self.min_size + 1)

    def _size_for(self, size: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        shorter = self.min_size + (drawn * (self.max_size - self.min_size)).astype(np.int64)
        return size * shorter[:, None] // size.min(axis=1, keepdims=True)


class RandomResizedCrop(Transform):
    """Crop a share `scale` of the area with an aspect in `ratio`, and resize it, as torchvision does."""

    def __init__(
        self,
        size: Size,
        scale: Range = (0.08, 1.0),
        ratio: Range = (3 / 4, 4 / 3),
        interpolation: Any = "bilinear",
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.size = arguments.size(size)
        self.scale = arguments.span("scale", scale, 0)
        self.ratio = arguments.span("ratio", ratio, 0, open_ends=True)
        self.interpolation = arguments.resize_interpolation(interpolation, antialias)
        self.antialias = antialias

    def _plan(self, plan: Plan, draws: Draws) -> None:
        tries = propose_rectangles(plan.size, self.scale, self.ratio, draws)
        fits = np.all((tries > 0) & (tries <= plan.size[:, None]), axis=2)
        found, central = fits.any(axis=1)[:, None], self._central(plan.size)
        size = np.where(found, tries[np.arange(len(plan)), fits.argmax(axis=1)], central)
        corner = np.where(found, draws.integers(plan.size - size + 1, (2,)), (plan.size - size) // 2)
        crop(plan, corner, size)
        resize(plan, np.array(self.size[::-1]), self.interpolation, self.antialias)

    def _central(self, size: np.ndarray) -> np.ndarray:
        """The largest crop of an allowed aspect, for when no try fits."""
        allowed = size[:, ::-1] * (self.ratio[1], 1 / self.ratio[0])
        return np.minimum(size, np.rint(allowed).clip(1)).astype(np.int64)

    def _detail_needed(self, size: np.ndarray) -> np.ndarray:
        least_area = size.prod(axis=1, keepdims=True) * self.scale[0]
        narrowest = np.sqrt(least_area * (self.ratio[0], 1 / self.ratio[1])).clip(1, self._central(size))
        return (self.size[::-1] / narrowest).max(axis=1)


class Letterbox(Transform):
    """Fit the image inside `size` without changing its shape, centred, and pad the rest with `fill`.

    With `upscale=False`, an image that already fits is only padded. With a `stride`, each side is padded only
    up to the next multiple of it, so the result's size depends on the image's shape.
    """

    def __init__(self, size: Size, fill: Fill = 0, upscale: bool = True, stride: int | None = None) -> None:
        super().__init__()
        self.size = arguments.size(size)
        self.fill = arguments.fill(fill)
        self.upscale = upscale
        self.stride = None if stride is None else arguments.whole("stride", stride)
        if stride and any(side % stride for side in self.size):
            raise ArgumentError(f"size must be a multiple of stride={stride}, not {size!r}")

    def _inner(self, size: np.ndarray) -> np.ndarray:
        inner = fitted(size, self.size[::-1])
        return inner if self.upscale else np.minimum(inner, size)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        inner = self._inner(plan.size)
        frame = self.size[::-1] if self.stride is None else -(-inner // self.stride) * self.stride
        matrix = matrices.stretch(inner / plan.size, (frame - inner) // 2)
        plan.warp(matrix, frame, fill=arguments.unit_fill(plan, self.fill))

    def _detail_needed(self, size: np.ndarray) -> np.ndarray:
        return (self._inner(size) / size).max(axis=1)


class MultiScale(Transform):
    """Resize whole batches to one of `sizes` (numbers or pairs), chosen anew `every` so many batches.

    The choice depends on the epoch and the batch's number alone, so all ranks agree whatever their seeds.
    """

    def __init__(self, sizes: Sequence[Size], every: int = 10) -> None:
        super().__init__()
        if not arguments.is_sequence(sizes) or not len(sizes):
            raise ArgumentError(f"sizes must be a list of at least one size, not {sizes!r}")
        self.sizes = tuple(arguments.size(size, "each of sizes") for size in sizes)
        self.every = arguments.whole("every", every)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        size = self.sizes[derive_seed(plan.epoch, plan.step // self.every) % len(self.sizes)]
        resize(plan, np.array(size[::-1]))

    def _plans_across_batches(self) -> bool:
        return False

    def _detail_needed(self, size: np.ndarray) -> np.ndarray:
        return (np.max(self.sizes, axis=0)[::-1] / size).max(axis=1)
